"""Options, between their forms: in Python, on a command line, and in a file."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from robolit.errors import RobolitError, unknown
from robolit.storage import read_json

MAX_FILE_BYTES = 2**20


def check_types(options: Any) -> None:
    """What the command line's parser checks, for a dataclass that was filled in from Python."""
    for name, hint in get_type_hints(type(options)).items():
        value = getattr(options, name)
        if get_origin(hint) is tuple and isinstance(value, str | Path):
            raise RobolitError(f"{name} takes a list, such as [{str(value)!r}].")
        for literal in (part for part in (hint, *get_args(hint)) if get_origin(part) is Literal):
            if value not in (*get_args(literal), getattr(type(options), name)) and type(value) not in get_args(hint):
                raise unknown(name, value, get_args(literal))


def listed(*items: str | Path | Sequence[str | Path]) -> list[str | Path]:
    """Paths that were given one by one, in lists, or both."""
    return [path for item in items for path in ([item] if isinstance(item, str | Path) else item)]


def shard_of[T](items: list[T], shard: str | None) -> list[T]:
    """A run of neighbours, since those share the most work."""
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or not int(match[1]) < int(match[2]) <= len(items):
        raise RobolitError(f"--shard is i/n, with i from 0 to n - 1 and n at most {len(items)}, not {shard}.")
    index, count = int(match[1]), int(match[2])
    return items[index * len(items) // count : (index + 1) * len(items) // count]


def as_words(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{flag}")
        elif isinstance(value, list | tuple):
            words += [f"--{flag}", *map(str, value)]
        elif value is not None:
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            text = json.dumps(value, default=str) if isinstance(value, dict) else str(value)
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return words


def _read_yaml(path: Path) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:  # PyYAML would keep the last in silence.
                if (name := str(key.value).replace("-", "_")) in seen:
                    raise RobolitError(f"{path} sets {key.value} twice; see line {key.start_mark.line + 1}.")
                seen.add(name)
            return super().construct_mapping(node, deep)

    # PyYAML reads 1e-4 as text, 010 as eight, and 1:30 as ninety.
    Loader.yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if not tag.endswith((":int", ":float", ":timestamp"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    Loader.add_implicit_resolver("!whole", re.compile(r"[-+]?\d+(_\d+)*$"), list("-+0123456789"))
    Loader.add_implicit_resolver("!real", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), list("-+.0123456789"))
    Loader.add_constructor("!whole", lambda _, node: int(node.value))
    Loader.add_constructor("!real", lambda _, node: float(node.value))
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(path.read_bytes())):
            raise RobolitError(f"{path} uses an alias (*name). Write its value out.")
        return yaml.load(path.read_bytes(), Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise RobolitError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def read_options(path: Path, known: Collection[str]) -> dict[str, Any]:
    """From YAML or JSON, whose keys are the options' names with dashes or underscores."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RobolitError(f"{path} is larger than the 1 MB that a file of options may be.")
    document = read_json(path) if path.suffix.lower() == ".json" else _read_yaml(path)
    if not isinstance(document, dict):
        raise RobolitError(f"{path} must hold options, one on a line, such as `steps: 5000`.")
    options = {}
    for key, value in document.items():
        if (name := str(key).replace("-", "_")) not in known:
            raise unknown(f"key in {path}:", key, known)
        options[name] = value
    return options
