import argparse
import pkgutil
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, make_dataclass
from importlib import import_module
from typing import Any

import tyro

import robolit
from robolit.cli.common import Json, parse, report
from robolit.deploy.config import TrialConfig
from robolit.errors import RobolitError


@dataclass(frozen=True, kw_only=True)
class Options(TrialConfig):
    """Compare policies on a robot, blind and in pairs.

    Name the robot as for lerobot-record: --robot.type=so101_follower --robot.port=... --robot.cameras=...
    """

    runs: tyro.conf.Positional[list[str]]
    """Two or more runs, checkpoint folders of ours or of LeRobot's, or Hub ids."""
    json: Json = False


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Ours, and LeRobot's."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in {word.split("=")[0] for word in arguments if word.startswith("--robot.")}:
        finder.add_argument(flag, dest=flag)
    theirs, ours = finder.parse_known_args(arguments)
    return ours, [f"{flag}={value}" for flag, value in vars(theirs).items()]


def _robot(arguments: list[str]) -> Any:
    if not any(word.startswith("--robot.type=") for word in arguments):
        raise RobolitError("Name the robot, such as --robot.type=so101_follower, or --robot.type=tabletop to rehearse.")
    import draccus
    from lerobot import cameras, robots
    from lerobot.utils.import_utils import register_third_party_plugins

    register_third_party_plugins()
    for package in (cameras, robots):  # A type is known once its module is imported.
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            with suppress(ImportError):  # Some need their maker's library.
                import_module(module.name)
    try:
        holder = make_dataclass("Robot", [("robot", robots.RobotConfig)])
        return draccus.parse(holder, args=arguments, prog="robolit trial").robot
    except (draccus.utils.DraccusException, ValueError) as error:
        raise RobolitError(f"LeRobot cannot read the --robot options: {error}") from None


def main(arguments: list[str]) -> None:
    """Runs `robolit trial`. The `--robot.*` options go to LeRobot's parser."""
    ours, theirs = _split(arguments)
    options = asdict(parse(Options, "trial", ours))
    as_json = options.pop("json")
    out = robolit.trial(robot=_robot(theirs), **options)
    report(
        {"results": str(out)},
        f"The trial is complete. See who won:\n  robolit compare {shlex.quote(str(out))}",
        as_json,
    )
