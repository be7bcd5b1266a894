"""A LeRobot robot under a policy: held to what the demonstrations did, and never let go of."""

import copy
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from robolit.data.limits import Limits
from robolit.errors import RobolitError

TORQUE = "disable_torque_on_disconnect"
HOMING_SECONDS = 3


def keep_torque(config: Any) -> bool:
    """Sets a robot's configuration, and its arms', to keep torque on disconnecting. False if it has no such choice."""
    if hasattr(config, TORQUE):
        setattr(config, TORQUE, False)
    inner = [keep_torque(part) for field in fields(config) if is_dataclass(part := getattr(config, field.name))]
    return hasattr(config, TORQUE) or any(inner)


def channels(names: Iterable[str], offered: Collection[str], kind: str) -> list[str]:
    """The robot's key for each of a dataset's channels. They are matched by name, never by position."""
    keys = []
    for name in names:
        matching = [key for key in (name, f"{name}.pos", f"{name}.vel") if key in offered]
        if name not in offered and len(matching) != 1:
            raise RobolitError(f"The policy's {kind} has {name}, but the robot's has: {', '.join(offered)}.")
        keys.append(matching[0])
    return keys


def limited(limits: Limits, wanted: np.ndarray, previous: np.ndarray, measured: np.ndarray, scale: float) -> np.ndarray:
    """`previous` and `measured` are NaN where unknown. The bound on one step comes last, so that it always holds."""
    action = np.clip(wanted, limits.low, limits.high)
    for centre, reach in ((measured, limits.lead), (previous, limits.step)):
        allowed = scale * np.array(reach, dtype=float)
        action = np.fmin(np.fmax(action, centre - allowed), centre + allowed)
    return action


class Arm:
    """Any LeRobot robot, with one arm or more. Its actions are arrays in the order of `names`."""

    def __init__(self, config: Any, names: Sequence[str], fps: float) -> None:
        from lerobot.robots import make_robot_from_config

        self._keeps_torque = keep_torque(config := copy.deepcopy(config))
        try:
            self.robot = robot = make_robot_from_config(config)
        except (ValueError, ImportError) as error:
            raise RobolitError(f"LeRobot could not make the robot: {error}") from None
        self._keys = channels(names, robot.action_features, "action")
        if spare := [key for key in robot.action_features if key not in self._keys]:
            raise RobolitError(f"The robot also takes {', '.join(spare)}, which the policy does not command.")
        self._is_position = np.array([key.endswith(".pos") and key in robot.observation_features for key in self._keys])
        self._is_speed = np.array([key.endswith(".vel") for key in self._keys])
        if not (robot.supports_command_hold or (self._is_position | self._is_speed).all()):
            raise RobolitError(f"{config.type} cannot be held still: it needs .pos or .vel actions, or a hold().")
        self.period, self._due = 1 / fps, 0.0
        self._sent = self._measured = np.full(len(names), np.nan)

    def observe(self) -> dict[str, Any]:
        observation = self.robot.get_observation()
        measured = np.array([observation.get(key, np.nan) for key in self._keys], dtype=float)
        if not np.isfinite(measured[self._is_position]).all():
            raise RobolitError(f"The robot reports a position that is not finite: {measured.tolist()}.")
        self._measured = np.where(self._is_position, measured, np.nan)
        return observation

    def _send(self, action: np.ndarray) -> None:
        self.robot.send_action(dict(zip(self._keys, action.tolist(), strict=True)))
        self._sent = action

    def move(self, wanted: np.ndarray, limits: Limits, scale: float = 1.0) -> bool:
        """One step, from where `observe` last found the robot. Returns whether the limits changed it."""
        previous = np.where(np.isnan(self._sent), self._measured, self._sent)
        self._send(action := limited(limits, wanted, previous, self._measured, scale))
        self._due = max(self._due, time.monotonic() - self.period / 2) + self.period
        time.sleep(max(self._due - time.monotonic(), 0))
        return not np.allclose(action, wanted)

    def go_home(self, limits: Limits) -> None:
        """Slowly, in a straight line of the joints, to where the demonstrations began."""
        if not self._is_position.any():
            return
        self.observe()
        start = np.where(self._is_position, np.where(np.isnan(self._sent), self._measured, self._sent), 0)
        home = np.array(limits.start, dtype=float)
        home = np.where(self._is_position & ~np.isnan(home), home, start)
        steps = np.divide(2 * abs(home - start), limits.step, out=np.zeros_like(home), where=np.array(limits.step) > 0)
        count = max(steps.max(), HOMING_SECONDS / self.period if self.period else 1)
        # It may begin outside the demonstrations' range, and must not be snatched into it.
        limits = replace(limits, low=np.minimum(start, home).tolist(), high=np.maximum(start, home).tolist())
        for waypoint in np.linspace(start, home, int(np.ceil(count)) + 1)[1:]:
            self.move(waypoint, limits)
            self.observe()

    def wait(self) -> None:
        """While a policy thinks, a speed would carry the robot further than one step."""
        if self.period and self._is_speed.any():
            self.hold()

    def hold(self) -> None:
        """Each position keeps its last target, as a grasp needs, and each speed becomes zero."""
        if self.robot.supports_command_hold:
            self.robot.hold()
        elif not np.isnan(self._sent).any():
            self._send(np.where(self._is_speed, 0, self._sent))
        self._sent = np.where(self._is_position, self._sent, np.nan if self.robot.supports_command_hold else 0)

    @contextmanager
    def connected(self, confirm: Callable[[str], None]) -> Iterator[None]:
        """However the block ends, the robot stops. It is disconnected only when that cannot make it fall."""
        confirm("Connecting can switch torque off for a moment, and the arm then goes to its start. Let it rest.")
        self.robot.connect(calibrate=False)  # A new calibration would change what the policy's numbers mean.
        try:
            if not self.robot.is_calibrated:
                raise RobolitError("The robot's motors do not match its calibration file. Run `lerobot-calibrate`.")
            yield
        finally:
            try:
                self.hold()
            finally:
                while not self._keeps_torque:
                    try:
                        confirm("The arm is holding its pose. It may go limp when disconnected: support it.")
                        break
                    except KeyboardInterrupt:  # A second Ctrl-C must not drop it.
                        continue
                self.robot.disconnect()
