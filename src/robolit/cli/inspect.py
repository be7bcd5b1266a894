from dataclasses import dataclass
from pathlib import Path

import tyro

import robolit
from robolit.cli.common import Json, given_options, report
from robolit.data.config import DataOptions

SUMMARY = "See what a policy looks at and depends on, without a robot. The dataset is read as its training read it."


@dataclass(frozen=True, kw_only=True)
class Options:
    """What is inspected, and how closely."""

    runs: tyro.conf.Positional[list[str]]
    """One run or LeRobot checkpoint, or up to four to set side by side."""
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
    device: str | None = None
    """Default: a GPU if there is one."""
    trust_code: bool = False
    """Let a run import the outside code that it names."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs `robolit inspect`."""
    options = given_options("inspect", SUMMARY, {"inspect": Options, "data": DataOptions}, arguments)
    options.setdefault("out", Options.out)
    as_json = options.pop("json", False)
    inspection = robolit.inspect(options.pop("runs"), **options)
    report(inspection.document, f"{inspection}\n\nThe report is {options['out']}", as_json)
