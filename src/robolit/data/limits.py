"""How far and how fast the demonstrations moved, so that a policy on a robot can be held to that."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from robolit.data.lerobot.dataset import Dataset
from robolit.data.motion import Motion, followers, motions
from robolit.data.units import joint_columns, joint_units

SETTLING_SECONDS = 2  # that a motor may take to reach a target that has jumped


def _lead(command: Motion, state: Motion, fps: float) -> float:
    gaps = np.abs(command.values - state.values)
    disturbed = maximum_filter1d(command.jumps | state.jumps, 2 * round(SETTLING_SECONDS * fps) + 1)
    if disturbed.all():
        return float(2 * np.median(gaps))
    # As an episode begins, the follower may still be far from its leader.
    return float(min(gaps[~disturbed].max(), 2 * np.percentile(gaps[~disturbed], 99)))


@dataclass(frozen=True)
class Limits:
    """For each channel of the action, in the dataset's units. Glitches and jumps do not count."""

    names: list[str]
    low: list[float]
    high: list[float]
    step: list[float]
    """The largest change from one action to the next."""
    lead: list[float | None]
    """The largest gap between a target position and the state. None for a speed or a relative move."""
    start: list[float | None]
    """The position that episodes typically begin in. None where `lead` is."""
    follows: list[int | None] | None = None
    """The column of the state that follows each target position. None if the run did not record it."""
    units: list[str] | None = None
    """Those that the joints can be in: one, or several if nothing told them apart. None if it is not known."""

    @classmethod
    def of(cls, dataset: Dataset, units: list[str] | None = None) -> "Limits":
        """Measures a dataset. `units` are its `Goal.units`; by default, those that its numbers show."""
        (states, actions), follows = motions(dataset), followers(dataset)
        firsts = [episode.rows.start for episode in dataset.episodes]
        pairs = [(action, None if x is None else states[x]) for action, x in zip(actions, follows, strict=True)]
        return cls(
            names=dataset.action_names,
            low=[float(action.values[~action.glitches].min()) for action in actions],
            high=[float(action.values[~action.glitches].max()) for action in actions],
            # Targets that are waypoints only ever jump. They may move as fast as the robot did.
            step=[action.step or (state.step if state else 0.0) for action, state in pairs],
            lead=[_lead(action, state, dataset.fps) if state else None for action, state in pairs],
            start=[float(np.median(state.values[firsts])) if state else None for _, state in pairs],
            follows=follows,
            units=units or joint_units(dataset, joint_columns(dataset.state_names), None) or None,
        )
