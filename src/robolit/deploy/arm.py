"""A LeRobot robot under a policy: held to what the demonstrations did, and never let go of."""

import copy
import inspect
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from robolit.data.limits import Limits
from robolit.deploy.safety import limited, parts_of
from robolit.errors import RobolitError
from robolit.progress import note

TORQUE = "disable_torque_on_disconnect"
HOMING_SECONDS = 3
STOP_SIGNALS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")]


def keep_torque(config: Any) -> bool:
    """Sets a robot's configuration, and its arms', to keep torque on disconnecting. False if it has no such choice."""
    parts = [part for part in parts_of(config) if hasattr(part, TORQUE)]
    for part in parts:
        setattr(part, TORQUE, False)
    return bool(parts)


def channels(names: Iterable[str], offered: Collection[str], kind: str) -> list[str]:
    """The robot's key for each of a dataset's channels. They are matched by name, never by position."""
    keys = []
    for name in names:
        matching = [key for key in (name, f"{name}.pos", f"{name}.vel") if key in offered]
        if name not in offered and len(matching) != 1:
            raise RobolitError(f"The policy's {kind} has {name}, but the robot's has: {', '.join(offered)}.")
        keys.append(matching[0])
    return keys


class _Signals:
    """Every signal that would end the process interrupts it as Ctrl-C does, but only until the robot is stopping."""

    def __init__(self) -> None:
        self.stopping, self.later = False, list[int]()

    def _handle(self, number: int, _: Any) -> None:
        if self.stopping:
            self.later.append(number)
        else:
            self.stopping = True
            raise KeyboardInterrupt

    def __enter__(self) -> "_Signals":
        allowed = threading.current_thread() is threading.main_thread()
        self.before = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS if allowed}
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self.before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _await_support(confirm: Callable[[str], None], signals: _Signals) -> None:
    """Returns when the arm may go limp. Ending the process would drop it too, so with nobody to ask, it waits."""
    message = "The arm is holding its pose. It may go limp when disconnected: support it."
    while True:
        try:
            return confirm(message)
        except KeyboardInterrupt:  # A second Ctrl-C must not drop it.
            continue
        except (RobolitError, OSError):  # The terminal is gone.
            if not signals.before:
                raise
            break
    signals.later.clear()
    with suppress(OSError):
        note(f"{message} Then run `kill {os.getpid()}`.")
    while signal.SIGTERM not in signals.later:
        time.sleep(0.1)


class Arm:
    """Any LeRobot robot, with one arm or more. Its actions are arrays in the order of `names`."""

    def __init__(self, config: Any, names: Sequence[str], fps: float) -> None:
        """Makes the robot of a `RobotConfig`, to be moved at `fps` Hz. It is not connected yet."""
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
        """The robot's channels and images, by its own keys."""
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
        """However the block ends, also by a signal, the robot stops. It is disconnected only when it cannot fall."""
        confirm("Connecting can switch torque off for a moment, and the arm then goes to its start. Let it rest.")
        # A new calibration would change what the policy's numbers mean. A remote robot's client has no such choice.
        takes = inspect.signature(self.robot.connect).parameters
        options = {"calibrate": False} if takes else {}
        with _Signals() as signals:
            self.robot.connect(**options)
            try:
                if not self.robot.is_calibrated:
                    raise RobolitError("The robot's motors do not match its calibration file. Run `lerobot-calibrate`.")
                yield
            finally:
                signals.stopping = True
                try:
                    self.hold()
                finally:
                    if not self._keeps_torque:
                        _await_support(confirm, signals)
                    self.robot.disconnect()
