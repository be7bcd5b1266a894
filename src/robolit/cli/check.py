"""`robolit data check`."""

from dataclasses import asdict, dataclass
from typing import Any

import tyro

import robolit
from robolit.cli.common import Json, parse, report
from robolit.data.config import DataOptions
from robolit.errors import RobolitError
from robolit.text import printable


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    """Say what a dataset holds, what would go wrong in training on it, and the command to train."""

    data: tyro.conf.Positional[list[str]]
    """LeRobot datasets, v2.0 to v3.0: folders or Hub ids."""
    horizon: int | None = None
    """Actions in a chunk. Default: one second's."""
    json: Json = False


def _text(found: dict[str, Any]) -> str:
    lines = []
    if "episodes" in found:
        first, *others = found["instructions"]
        facts = {
            "episodes": f"{found['episodes']:,}, of {found['frames']:,} frames ({', '.join(found['formats'])})",
            "rate": f"{found['fps']:g} Hz",
            "cameras": ", ".join(f"{name} ({x[0]} by {x[1]})" for name, x in found["cameras"].items()) or "none",
            "state": ", ".join(found["state"]),
            "action": ", ".join(found["action"]),
            "instruction": repr(first) + f" and {len(others):,} more" * bool(others),
            "goal": found["goal"] or "not settled",
        }
        lines += [*(f"{name:<13}{value}" for name, value in facts.items()), ""]
    lines += [f"Warning: {line}" for line in found["warnings"]] + [f"Error: {line}" for line in found["errors"]]
    lines += ["", "It can be trained on:", f"  {found['command']}"] if found["trainable"] else []
    return "\n".join(map(printable, lines)).replace("\n\n\n", "\n\n")


def main(arguments: list[str]) -> None:
    """Prints the report, and raises a RobolitError if the dataset cannot be trained on."""
    options = asdict(parse(Options, "data check", arguments))
    as_json = options.pop("json")
    found = robolit.check(**options)
    report(found, _text(found), as_json)
    if not found["trainable"]:
        raise RobolitError("It cannot be trained on as it is: the report lists why.")
