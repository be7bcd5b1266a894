from dataclasses import dataclass
from pathlib import Path

import tyro

import robolit
from robolit.cli.common import Json, parse, report


@dataclass
class Options:
    """Upload a run's policy to the Hugging Face Hub, with a model card."""

    run: tyro.conf.Positional[Path]
    """A run, or a checkpoint's folder."""
    repository: tyro.conf.Positional[str]
    """As USER/NAME."""
    checkpoint: int | None = None
    """The step of the run's checkpoint. Default: the latest."""
    public: bool = False
    """Let anyone see it. Otherwise the repository must be private."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs `robolit push`."""
    options = vars(parse(Options, "push", arguments))
    as_json = options.pop("json")
    url = robolit.push(**options)
    report({"url": url}, f"The policy is at {url}", as_json)
