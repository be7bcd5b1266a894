"""`robolit data replay`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

import robolit
from robolit.cli.common import Json, parse, report


@dataclass
class Options:
    """Replay LIBERO's demonstrations in the simulator into a LeRobot dataset, dropping those that fail."""

    files: tyro.conf.Positional[list[Path]]
    """LIBERO's <task>_demo.hdf5 files."""
    out: Path
    """The new dataset's folder. Giving the same options again resumes."""
    size: int = 128
    """The images' height and width."""
    render: Literal["stock", "draft"] = "stock"
    """draft drops shadows and thins the meshes, which is far quicker without a GPU."""
    episodes: int | None = None
    """Replay only the first N demonstrations of each file."""
    workers: int | None = None
    """Simulator processes. Default: one for each core and 3 GB of free memory, up to 8."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs the command on the words that follow its name."""
    options = vars(parse(Options, "data replay", arguments))
    as_json = options.pop("json")
    result = robolit.replay(**options)
    text = f"Kept {result['kept']} replays in {options['out']}; dropped {result['dropped']} that failed."
    report(result, text, as_json)
