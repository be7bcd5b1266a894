"""What the subcommands share: parsing options and printing a result."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import tyro

from robolit.errors import RobolitError
from robolit.options import as_words, read_options

Json = Annotated[bool, tyro.conf.FlagCreatePairsOff, tyro.conf.arg(help="Print the result as one JSON document.")]


def _json_object(words: list[str]) -> dict[str, Any]:
    if not isinstance(value := json.loads(words[0]), dict):
        raise ValueError("expected a JSON object, such as '{\"latents\": 16}'")
    return value


JsonObject = Annotated[
    dict[str, Any],
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="JSON",
        instance_from_str=_json_object,
        is_instance=lambda value: isinstance(value, dict),
        str_from_instance=lambda value: [json.dumps(value)],
    ),
]


Config = Annotated[Path | None, tyro.conf.arg(help="A YAML or JSON file of these options. Flags take precedence.")]


def flags_in(arguments: list[str]) -> set[str]:
    return {word[2:].split("=")[0].replace("-", "_").removeprefix("no_") for word in arguments if word[:2] == "--"}


def typed(parsed: object, options: Any, flags: set[str]) -> dict[str, Any]:
    """Only the fields of `options` that were typed, so that a preset can set the others."""
    return {field.name: getattr(parsed, field.name) for field in fields(options) if field.name in flags}


def with_config(options: Any, arguments: list[str], *more: str) -> list[str]:
    """The arguments, followed by the options in their --config file that they do not set themselves."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path)
    if (path := finder.parse_known_args(arguments)[0].config) is None:
        return arguments
    known = [field.name for field in fields(options) if field.name not in ("config", "json", "dry_run")]
    stored = read_options(path.expanduser(), [*known, *more])
    for name, value in stored.items():
        if isinstance(value, bool) != isinstance(getattr(options, name, None), bool) and value is not None:
            raise RobolitError(f"In {path}, {name} cannot be {json.dumps(value, default=str)}.")
    return arguments + as_words({name: value for name, value in stored.items() if name not in flags_in(arguments)})


def parse[T](options: Callable[..., T], command: str, arguments: list[str]) -> T:
    return tyro.cli(options, prog=f"robolit {command}", args=arguments)


def report(document: Any, text: str, as_json: bool) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    print(json.dumps(document, indent=2, default=str) if as_json else text)
