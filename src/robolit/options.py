"""Options, between their forms: in Python, on a command line, and in a file."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from robolit.errors import RobolitError, unknown
from robolit.storage import read_json

MAX_FILE_BYTES = 2**20
_PLAINLY = {"Input should": "must", "greater than or equal to": "at least", "less than or equal to": "at most"}


@cache
def hints(options: type) -> dict[str, Any]:
    """The type of each field of a dataclass, with its bounds."""
    return get_type_hints(options, include_extras=True)


def convert(label: str, hint: Any, value: Any) -> Any:
    """`value` as the type `hint`. Text is read as that type, so "007" is a number only where one is wanted."""
    if get_origin(hint) is tuple and isinstance(value, str | Path):
        raise RobolitError(f"{label} takes a list, such as [{str(value)!r}].")
    if isinstance(value, bool) and not {bool, Any} & {hint, *get_args(hint)}:
        raise RobolitError(f"{label} cannot be {value}.")
    if isinstance(value, list | tuple) and hint is not Any:
        value = [str(item) if isinstance(item, Path) else item for item in value]
    try:
        return TypeAdapter(hint).validate_python(str(value) if isinstance(value, Path) else value)
    except ValidationError as error:
        first = error.errors()[0]
    if first["type"] == "int_parsing" and isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value):
        return convert(label, hint, float(value))
    cause = re.sub("|".join(_PLAINLY), lambda match: _PLAINLY[match[0]], first["msg"].partition(", unable")[0])
    raise RobolitError(f"{label} {cause}, not {value!r:.80}.")


def converted(options: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Each option as its type in `types`. One that is None is left out, and one that is unknown is refused."""
    for name in options.keys() - types.keys():
        raise unknown("option", name, types)
    return {
        name: convert(f"--{name.replace('_', '-')}", types[name], x) for name, x in options.items() if x is not None
    }


def check_types(options: Any) -> None:
    """What the command line's parser checks, for a dataclass that was filled in from Python."""
    converted(vars(options), hints(type(options)))  # type: ignore[arg-type]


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


def _word(value: Any) -> str:
    if isinstance(value, str | int | float | Path):
        return str(value)
    return f"<{getattr(value, 'name', None) or getattr(value, '__name__', type(value).__name__)}>"  # only in Python


def as_words(options: dict[str, Any]) -> list[str]:
    """The flags that give these options on a command line."""
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{flag}")
        elif isinstance(value, list | tuple):
            words += [f"--{flag}", *map(_word, value)]
        elif value is not None:
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            text = json.dumps(value, default=str) if isinstance(value, dict) else _word(value)
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return words


def _read_yaml(path: Path) -> Any:
    import yaml

    class Loader(yaml.BaseLoader):
        """Leaves every value as text: only its option's type can say whether 007 or 1.10 is a number."""

        def construct_scalar(self, node: Any) -> Any:
            return None if not node.style and node.value in ("", "~", "null") else node.value

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:  # PyYAML would keep the last in silence.
                if (name := str(key.value)) in seen:
                    raise RobolitError(f"{path} sets {key.value} twice; see line {key.start_mark.line + 1}.")
                seen.add(name)
            return super().construct_mapping(node, deep)

    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(path.read_bytes())):
            raise RobolitError(f"{path} uses an alias (*name). Write its value out.")
        return yaml.load(path.read_bytes(), Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise RobolitError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def read_options(path: Path, types: Mapping[str, Any]) -> dict[str, Any]:
    """Options of these `types` from YAML or JSON, whose keys are their names with dashes or underscores."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RobolitError(f"{path} is larger than the 1 MB that a file of options may be.")
    document = read_json(path) if path.suffix.lower() == ".json" else _read_yaml(path)
    if not isinstance(document, dict):
        raise RobolitError(f"{path} must hold options, one on a line, such as `steps: 5000`.")
    options = {}
    for key, value in document.items():
        if (name := str(key).replace("-", "_")) not in types:
            raise unknown(f"key in {path}:", key, types)
        if name in options:
            raise RobolitError(f"{path} sets {name} twice.")
        if value is not None:
            alone = get_origin(types[name]) is tuple and not isinstance(value, list)
            value = convert(f"In {path}, {key}", types[name], [value] if alone else value)
        options[name] = value
    return {name: value for name, value in options.items() if value is not None}
