"""`robolit data collect`."""

from dataclasses import dataclass
from pathlib import Path

import robolit
from robolit.cli.common import Json, parse, report


@dataclass
class Options:
    """Record scripted demonstrations on a built-in benchmark as a LeRobot dataset."""

    out: Path
    """The new dataset's folder. Giving the same options again resumes."""
    benchmark: str = "tabletop"
    """tabletop or so101."""
    episodes: int | None = None
    """Over all of its tasks. Default: 360 on the tabletop, and 50 on so101."""
    seed: int = 0
    """Seeds the scenes and the demonstrator."""
    size: int | None = None
    """The images' width. Default: 98 on the tabletop, and 128 on so101."""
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
