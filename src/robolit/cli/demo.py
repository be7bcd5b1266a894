from dataclasses import dataclass
from pathlib import Path

import robolit
from robolit.cli.common import Json, parse, report
from robolit.evaluation.config import TABLETOP_DEMONSTRATIONS


@dataclass
class Options:
    """Train a standard policy and LIT on the tabletop, and see how each fares when the scene changes."""

    out: Path = Path("demo")
    """Where the data, runs and report go. The same command again resumes."""
    seed: int = 0
    """Seeds the demonstrations, the training and the evaluation."""
    steps: int | None = None
    """Each policy's training budget. Default: the host's."""
    episodes: int = TABLETOP_DEMONSTRATIONS
    """Demonstrations to collect. For every ten, each policy is scored on one episode of each axis."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs `robolit demo`."""
    options = vars(parse(Options, "demo", arguments))
    as_json = options.pop("json")
    result = robolit.demo(**options)
    document = result.comparison.document | {"report": result.report, "picture": result.picture}
    report(document, f"{result.comparison}\n\nThe report, with videos, is {result.report}", as_json)
