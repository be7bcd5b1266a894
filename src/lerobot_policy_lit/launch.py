"""What the LeRobot command that loads a policy has been told by its user."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path

from lerobot.configs.parser import parse_arg

from lerobot_policy_lit.configuration_lit import LitConfig
from robolit.deploy.safety import Guard
from robolit.errors import RobolitError
from robolit.progress import note
from robolit.storage import read_json

LIMIT_SCALE = "ROBOLIT_LIMIT_SCALE"  # LeRobot's policy server passes no options to a policy.


def consent(config: LitConfig, folders: Iterable[Path]) -> tuple[bool, float]:
    """Whether outside code is trusted, and the scale of the limits, as the user set them.

    LeRobot lays the user's options over a checkpoint's config.json. So a value that one of the `folders` holds counts
    only if the command line sets it too.
    """
    for path in {folder / "config.json" for folder in folders}:
        for name in {"trust_code", "limit_scale"} & read_json(path).keys():
            if parse_arg(f"policy.{name}") is None and getattr(config, name) != getattr(LitConfig, name):
                note(f"{name} in {path} is ignored. Only you can set it, with --policy.{name}.")
                setattr(config, name, getattr(LitConfig, name))
    try:
        scale = float(os.environ.get(LIMIT_SCALE, 1)) if config.limit_scale is None else config.limit_scale
    except ValueError:
        raise RobolitError(f"{LIMIT_SCALE} must be a number, or inf.") from None
    return config.trust_code or config.trust_remote_code, scale


def require_fitting_launch(guard: Guard) -> None:
    """Stops `lerobot-rollout` or LeRobot's policy server, if it is set up for another rate or other units.

    Both load the policy before any robot is connected, but tell it neither. Their settled configuration is read from
    the calls that led here: the command line would miss what came from a file or from Python.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("lerobot."):
            continue
        for value in list(frame.f_locals.values()):
            kinds = {kind.__name__ for kind in type(value).__mro__}
            try:
                if "RolloutConfig" in kinds:
                    guard.require_rate(value.fps, "--fps")
                    guard.require_robot(value.robot)
                elif "ServerConfig" in kinds:
                    guard.require_rate(value.execution.action_fps, "execution.action_fps")
            except RobolitError as error:
                raise SystemExit(str(error)) from None
