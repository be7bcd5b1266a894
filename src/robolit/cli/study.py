from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Suppress

import robolit
from robolit.cli.common import flags_in, parse, report, typed, with_config
from robolit.cli.train import TrainingOptions
from robolit.workflows.study_config import StudyConfig


@dataclass(frozen=True, kw_only=True)
class Options(StudyConfig, TrainingOptions):
    """Train and score recipes over several seeds at one budget, and compare them. The same command again resumes."""

    out: Path
    """Where the runs, the results and the report go."""
    recipe: Suppress[str] = ""
    seed: Suppress[int] = 0
    from_stage1: Suppress[None] = None


def main(arguments: list[str]) -> None:
    flags = flags_in(arguments := with_config(Options, arguments)) - {"config", "json"}
    parsed = parse(Options, "study", arguments)
    result = robolit.study(**typed(parsed, Options, flags))
    document = result.comparison.document | {"report": result.report, "missing": result.missing}
    report(document, f"{result.comparison}\n\nThe report is {result.report}", parsed.json)
