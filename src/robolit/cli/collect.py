"""`robolit data collect`."""

from dataclasses import dataclass
from pathlib import Path

import robolit
from robolit.cli.common import Json, parse, report
from robolit.evaluation.config import TABLETOP_DEMONSTRATIONS


@dataclass
class Options:
    """Record scripted demonstrations on the tabletop as a LeRobot dataset."""

    out: Path
    """The new dataset's folder. Giving the same options again resumes."""
    episodes: int = TABLETOP_DEMONSTRATIONS
    """Over all nine tasks."""
    seed: int = 0
    """Seeds the scenes and the demonstrator."""
    size: int = 98
    """The images' height and width."""
    workers: int | None = None
    """Simulator processes. Default: one for each core and 1 GB of free memory, up to 8."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs the command on the words that follow its name."""
    options = vars(parse(Options, "data collect", arguments))
    as_json = options.pop("json")
    result = robolit.collect(**options)
    text = f"Kept {result['kept']} demonstrations in {options['out']}; dropped {result['dropped']} that failed."
    report(result, text, as_json)
