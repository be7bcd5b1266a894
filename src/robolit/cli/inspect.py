from dataclasses import dataclass, field
from pathlib import Path

import tyro

import robolit
from robolit.cli.common import Json, JsonObject, flags_in, parse, report
from robolit.data.config import DataOptions


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    """See what a policy looks at and depends on, without a robot. The dataset is read as its training read it."""

    runs: tyro.conf.Positional[list[str]]
    """One run, or up to four to set side by side."""
    data: list[str]
    """The datasets that it was trained on, or others of the same robot."""
    out: Path = Path("inspection.html")
    """The report or, as .json, its figures."""
    samples: int = 48
    """Held-out frames to measure on."""
    scenes: int = 3
    """For a run trained in a simulator, scenes to play under every edit."""
    other_instruction: str | None = None
    """What to tell it instead. Default: the dataset's next instruction."""
    joints: JsonObject = field(default_factory=dict)
    """Where names differ, the URDF's joint for each channel."""
    device: str | None = None
    """Default: a GPU if there is one."""
    json: Json = False


def main(arguments: list[str]) -> None:
    options, typed = parse(Options, "inspect", arguments), flags_in(arguments) - {"json", "out"}
    # Only those that were typed, so that the run's own can stand for the others.
    given = {name: value for name, value in vars(options).items() if name in typed}
    inspection = robolit.inspect(options.runs, out=options.out, **given)
    report(inspection.document, f"{inspection}\n\nThe report is {options.out}", options.json)
