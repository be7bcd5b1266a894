"""What the subcommands share: parsing options and printing a result."""

import json
import sys
from collections.abc import Callable
from typing import Annotated, Any

import tyro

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


def parse[T](options: Callable[..., T], command: str, arguments: list[str]) -> T:
    return tyro.cli(options, prog=f"robolit {command}", args=arguments)


def report(document: Any, text: str, as_json: bool) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    print(json.dumps(document, indent=2, default=str) if as_json else text)
