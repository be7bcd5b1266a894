"""What stands between a policy and a robot, in a trial, in `serve` and under LeRobot alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robolit.data.limits import Limits
from robolit.data.units import ONE_TURN, REACH, in_degree_ticks, is_joint, joint_columns
from robolit.errors import RobolitError, require_at_least
from robolit.policy.acting import ActingPolicy
from robolit.policy.trained import TrainedPolicy
from robolit.progress import note


def limited(limits: Limits, wanted: np.ndarray, previous: np.ndarray, measured: np.ndarray, scale: float) -> np.ndarray:
    """The action nearest to `wanted` that keeps to the limits. All are (..., action size), in the dataset's units.

    Args:
        limits: Those of the demonstrations.
        wanted: The policy's action.
        previous: The action before it, or NaN where that is unknown.
        measured: The position that follows each channel, or NaN where there is none.
        scale: Multiplies the step and the lead. Infinity lifts every limit.
    """
    if scale == math.inf:
        return wanted
    action, step = np.clip(wanted, limits.low, limits.high), np.array(limits.step)
    # Where the recorded command is the state itself, the lead is zero, and the robot could never move.
    lead = np.maximum(np.array(limits.lead, dtype=float), step)
    for centre, reach in ((measured, lead), (previous, step)):  # The step comes last, so that it always holds.
        action = np.fmin(np.fmax(action, centre - scale * reach), centre + scale * reach)
    return action


def parts_of(robot: Any) -> Iterator[Any]:
    """A LeRobot `RobotConfig`, and the configurations inside it, such as each arm's."""
    yield robot
    for field in fields(robot):
        if is_dataclass(part := getattr(robot, field.name)):
            yield from parts_of(part)


def _units_of(part: Any) -> set[str]:
    if part.use_degrees:
        return {"degrees"}
    if not (module := type(part).__module__).startswith("lerobot."):
        return {"normalized", "radians"}
    return {"radians" if "yam" in module else "normalized"}


@dataclass(frozen=True)
class Guard:
    """Holds a policy to what its demonstrations did, and refuses a robot of other units or another rate."""

    limits: Limits
    state_names: Sequence[str]
    fps: float
    scale: float

    @classmethod
    def of(cls, policy: ActingPolicy, scale: float = 1.0) -> "Guard":
        """`scale` multiplies the limits on a step and on the lead. Infinity lifts every limit."""
        require_at_least(0.01, limit_scale=scale)
        trained = policy.config
        if not (limits := trained.limits if isinstance(policy, TrainedPolicy) else policy.limits):
            note("This run records no limits of motion, so its actions are only kept near their range. Retrain it.")
            low, high = trained.action_range.restore(np.array([[-2.0], [2.0]])).tolist()
            unknown: list[float | None] = [None] * len(low)
            limits = Limits([""] * len(low), low, high, np.subtract(high, low).tolist(), unknown, unknown)
        if limits.follows is None:
            motors = {name: x for x, name in enumerate(trained.state_names) if is_joint(name) or name.endswith(".pos")}
            limits = replace(limits, follows=[motors.get(name) for name in limits.names])
        if scale == math.inf:
            note("The limits of motion are lifted.")
        return cls(limits, trained.state_names, trained.fps, scale)

    def require_rate(self, fps: float, flag: str) -> None:
        """Raises unless `fps`, which the option `flag` sets, is the policy's rate in Hz."""
        if not math.isclose(fps, self.fps, rel_tol=0.01):
            raise RobolitError(
                f"The policy was trained at {self.fps:g} Hz, and would be run at {fps:g}. Set {flag}={self.fps:g}."
            )

    def require_robot(self, robot: Any) -> None:
        """Raises if a LeRobot `RobotConfig` says that its joints are in other units than the policy's."""
        for part in (part for part in parts_of(robot) if hasattr(part, "use_degrees")):
            if (ours := self.limits.units) and not _units_of(part) & set(ours):
                raise RobolitError(
                    f"The policy's joints are in {' or '.join(ours)}, but with use_degrees={part.use_degrees} the "
                    f"robot's are in {' or '.join(sorted(_units_of(part)))}. Set the robot up as it was for recording."
                )

    def require_state(self, state: ArrayLike) -> None:
        """Raises if a robot's first reading, of shape (state size,), cannot be in the policy's units."""
        state, units = np.asarray(state, dtype=float), self.limits.units
        joints = state[columns := joint_columns(self.state_names)]
        if not units or not joints.any():  # Servers warm a policy up on zeros.
            return
        ranges = zip(self.limits.follows or [], self.limits.low, self.limits.high, strict=True)
        never_small = any(column in columns and max(low, -high) > 2 * ONE_TURN for column, low, high in ranges)
        if np.abs(joints).max() > max(REACH.get(name, math.inf) for name in units):
            seems = f"reach {np.abs(joints).max():.4g}"
        elif "radians" not in units and np.abs(joints).max() < ONE_TURN and never_small:
            seems = "look like radians, or are far from every demonstration"
        elif (
            units == ["normalized"] and len(set(joints) - {0, 100, -100}) > 3 and in_degree_ticks(2 * np.r_[0, joints])
        ):
            seems = "are whole ticks of degrees"
        else:
            return
        raise RobolitError(
            f"The policy's joints are in {' or '.join(units)}, but the robot's {seems}: {joints.round(3).tolist()}. "
            "Set the robot up as it was for recording, and check its use_degrees."
        )

    def measured(self, state: ArrayLike) -> np.ndarray:
        """From (..., state size), the position that follows each channel of the action, or NaN for none."""
        state = np.asarray(state, dtype=float)
        padded = np.concatenate([state, np.full((*state.shape[:-1], 1), np.nan)], axis=-1)
        return padded[..., [-1 if column is None else column for column in self.limits.follows or []]]

    def action(self, wanted: np.ndarray, state: ArrayLike, previous: np.ndarray | None) -> np.ndarray:
        """One action (..., action size), for a caller who sees the state at every step. `previous` is None at first."""
        measured = self.measured(state)
        return limited(self.limits, wanted, measured if previous is None else previous, measured, self.scale)

    def chunk(self, wanted: np.ndarray, state: ArrayLike, under_way: np.ndarray | None = None) -> np.ndarray:
        """A chunk (..., steps, action size) that starts within the lead of `state`, and goes on step by step.

        `under_way` are its first actions, if the robot is already executing them from the chunk before.
        """
        chunk, measured = wanted.astype(float), self.measured(state)
        unknown, first = np.full_like(measured, np.nan), 0
        if under_way is not None and self.scale < math.inf:
            chunk[..., : (first := under_way.shape[-2]), :] = under_way
        for step in range(first, chunk.shape[-2]):
            centres = (chunk[..., step - 1, :], unknown) if step else (unknown, measured)
            chunk[..., step, :] = limited(self.limits, chunk[..., step, :], *centres, self.scale)
        return chunk.astype(wanted.dtype)
