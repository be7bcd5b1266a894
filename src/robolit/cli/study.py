from dataclasses import dataclass
from pathlib import Path

import robolit
from robolit.cli.common import given_options, report
from robolit.cli.train import GROUPS
from robolit.workflows.study_config import SET_BY_THE_STUDY, StudyConfig

SUMMARY = "Train and score recipes over several seeds at one budget, and compare them. The same command again resumes."


@dataclass(frozen=True, kw_only=True)
class Options(StudyConfig):
    """A study's own options. The rest are those of training."""

    out: Path
    """Where the runs, the results and the report go."""
    augmentation: str = "none"
    """For the recipes that name none: none, mild, strong, or package.module:object."""


def main(arguments: list[str]) -> None:
    """Runs `robolit study`."""
    groups = {"study": Options} | GROUPS
    options = given_options("study", SUMMARY, groups, arguments, *SET_BY_THE_STUDY, "dry_run", "devices")
    as_json = options.pop("json", False)
    result = robolit.study(**options)
    document = result.comparison.document | {"report": result.report, "missing": result.missing}
    report(document, f"{result.comparison}\n\nThe report is {result.report}", as_json)
