"""`robolit eval`."""

import shlex
from dataclasses import asdict, dataclass, field

import tyro

import robolit
from robolit.cli.common import Json, JsonObject, parse, report
from robolit.errors import RobolitError
from robolit.evaluation.config import EvalConfig


@dataclass(frozen=True, kw_only=True)
class Options(EvalConfig):
    """Measure a policy's success in a simulator. The same command again resumes."""

    policy: tyro.conf.Positional[str]
    """A run, or any LeRobot checkpoint: a folder or a Hub id."""
    cameras: JsonObject = field(default_factory=dict)
    """For cameras of unusual names, the benchmark's name for each, such as '{"front": "image", "hand": "image2"}'."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs the command on the words that follow its name."""
    options = asdict(parse(Options, "eval", arguments))
    as_json = options.pop("json")
    result = robolit.evaluate(**options, command=shlex.join(["robolit", "eval", *arguments]))
    comparison = robolit.compare(result.out / "episodes.jsonl") if result.episodes else ""
    text = f"{comparison}\n\nThe episodes are in {result.out}"
    report(asdict(result) | {"success_rate": result.success_rate}, text, as_json)
    if result.errors:
        raise RobolitError(f"The simulator crashed in {result.errors} episodes. The same command tries them again.")
