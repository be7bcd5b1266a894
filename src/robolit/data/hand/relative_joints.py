"""Joint targets as offsets from where the joints are."""

from dataclasses import dataclass

import numpy as np

from robolit.data.hand.action_map import ActionMap
from robolit.data.hand.joints import JointCommands
from robolit.data.samples import Samples

MIN_SPREAD = 0.05  # of an offset, as a share of the target's. A joint that barely moves is not blown up.


@dataclass(frozen=True)
class RelativeJoints:
    """Offsets are scaled to the mean and the spread that the targets had, which is what a host expects of actions.

    Attributes:
        commands: The channels of an action that are a joint's target.
        columns: Where the state holds each of those joints.
        gains: Each offset, in the robot's units, for a normalised action of 1.
        zeros: And for one of 0.
    """

    commands: tuple[int, ...]
    columns: tuple[int, ...]
    gains: tuple[float, ...]
    zeros: tuple[float, ...]

    @classmethod
    def of(cls, samples: Samples, joints: JointCommands, rows: np.ndarray) -> "RelativeJoints":
        """Fitted to the chunks that begin at these rows."""
        commands, columns, dataset = joints.commands, joints.chain.columns, samples.dataset
        chunks = samples.chunk_rows(rows)
        offsets = dataset.actions[chunks][..., commands].astype(float) - dataset.states[rows, None][..., columns]
        targets = samples.action_range.normalize(dataset.actions[rows])[:, commands]
        units = np.subtract(samples.action_range.high, samples.action_range.low)[[*commands]] / 2
        gains = np.maximum(offsets.std(axis=(0, 1)) / targets.std(axis=0).clip(MIN_SPREAD), MIN_SPREAD * units)
        zeros = offsets.mean(axis=(0, 1)) - gains * targets.mean(axis=0)
        return cls(commands, columns, *(tuple(float(f"{x:.6g}") for x in part) for part in (gains, zeros)))

    def to_targets(self, states: np.ndarray, low: list[float], high: list[float]) -> ActionMap:
        """From offsets to targets, at (n, state size) states in the robot's units, for the actions' range."""
        middle, half = (x[[*self.commands]] / 2 for x in (np.add(high, low), np.subtract(high, low)))
        matrices, shifts = np.tile(np.eye(len(low)), (len(states), 1, 1)), np.zeros((len(states), len(low)))
        matrices[:, self.commands, self.commands] = self.gains / half
        shifts[:, self.commands] = (states[:, self.columns] + self.zeros - middle) / half
        return ActionMap(matrices, shifts)
