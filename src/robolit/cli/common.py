"""What the subcommands share: parsing options and printing a result."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import tyro

Json = Annotated[bool, tyro.conf.FlagCreatePairsOff, tyro.conf.arg(help="Print the result as one JSON document.")]


def parse[T](options: Callable[..., T], command: str, arguments: list[str], **more: Any) -> T:
    return tyro.cli(options, prog=f"robolit {command}", args=arguments, **more)


def report(document: Any, text: str, as_json: bool) -> None:
    print(json.dumps(document, indent=2, default=str) if as_json else text)
