"""What the subcommands share: parsing options and printing a result."""

import json
import sys
from collections.abc import Mapping
from dataclasses import MISSING, fields
from inspect import getdoc
from typing import Annotated, Any, NotRequired, TypedDict, get_args

import tyro
from docstring_parser import parse_from_object

from robolit.errors import RobolitError
from robolit.options import hints, read_options
from robolit.text import printable_lines

Json = Annotated[bool, tyro.conf.arg(help="Print the result as one JSON document.")]
REQUIRED, ONLY_AS_FLAGS = "required", ("config", "json", "dry_run")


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
# On a command line a part is its name, and a mapping is JSON.
_TYPED_AS = {Any: str, tuple[Any, ...]: tuple[str, ...], dict[str, Any]: JsonObject}


def _flags(options: type) -> dict[str, tuple[Any, bool]]:
    """For each field of a dataclass, its type with its help, and whether it is required."""
    owners = (owner for owner in reversed(options.__mro__) if owner is not object)
    docs = {x.arg_name: x.description for owner in owners for x in parse_from_object(owner).params if x.description}
    flags = {}
    for field in fields(options):
        hint, text, default = hints(options)[field.name], docs.get(field.name), field.default
        choices = [choice for choice in get_args(hint) if choice is not type(None)]
        hint = choices[0] if len(choices) == 1 and type(None) in get_args(hint) else hint
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else "on" if default is True else default
        if text and "Default:" not in text and all(shown is not x for x in (None, MISSING, False)) and shown != "":
            text += f" Default: {shown}."
        described = tyro.conf.arg(help=text and " ".join(text.split()), help_behavior_hint="")
        flags[field.name] = Annotated[_TYPED_AS.get(hint, hint), described], default is field.default_factory is MISSING
    return flags


def given_options(
    command: str, summary: str, groups: Mapping[str, type], arguments: list[str], *without: str
) -> dict[str, Any]:
    """The options that were typed, over those in their --config file, and no others.

    Args:
        command: Its name.
        summary: What it does, for --help.
        groups: By its title in --help, each dataclass of options. An earlier one hides a later one's namesakes.
        arguments: The words after the command.
        without: Options to leave out.
    """
    grouped: dict[str, dict[str, Any]] = {REQUIRED: {}}
    types: dict[str, Any] = {}
    for title, options in groups.items():
        for name, (hint, required) in _flags(options).items():
            if name not in (*types, *without):
                positional = required and tyro.conf.Positional in get_args(hint)
                grouped.setdefault(REQUIRED if required else title, {})[name] = (
                    hint if positional else NotRequired[hint]
                )
                types[name] = hints(options)[name]
    nested = {title: TypedDict(title, members) for title, members in grouped.items() if members}  # type: ignore
    parsed = tyro.cli(
        TypedDict("Options", nested),  # type: ignore
        prog=f"robolit {command}",
        description=summary,
        args=arguments,
        config=(tyro.conf.OmitArgPrefixes,),
    )
    given = {name: value for group in parsed.values() for name, value in group.items()}
    if path := given.pop("config", None):
        given = read_options(path.expanduser(), {k: x for k, x in types.items() if k not in ONLY_AS_FLAGS}) | given
    for name in grouped[REQUIRED]:
        if name not in given and not (name == "out" and given.get("dry_run")):
            raise RobolitError(f"--{name.replace('_', '-')} is required. `robolit {command} --help` lists the options.")
    return given


def parse[T](options: type[T], command: str, arguments: list[str]) -> T:
    """A command's options, from one dataclass whose docstring says what the command does."""
    return options(**given_options(command, getdoc(options) or "", {"other": options}, arguments))


def report(document: Any, text: str, as_json: bool) -> None:
    """Prints a command's result, as text or as one JSON document."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    print(json.dumps(document, indent=2, default=str) if as_json else printable_lines(text))
