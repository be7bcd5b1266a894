"""How far and how fast the demonstrations ever moved, so that a policy on a robot can be held to that."""

from dataclasses import dataclass

import numpy as np

from robolit.data.lerobot.dataset import Dataset


@dataclass(frozen=True)
class Limits:
    """For each channel of the action. Where the state has no channel of its name, `lead` and `start` are None."""

    names: list[str]
    low: list[float]
    high: list[float]
    step: list[float]  # the largest change from one action to the next
    lead: list[float | None]  # the largest gap between a command and the state
    start: list[float | None]  # the state that episodes typically begin in

    @classmethod
    def of(cls, dataset: Dataset) -> "Limits":
        actions, firsts = dataset.actions, [episode.rows.start for episode in dataset.episodes]
        changes = np.abs(np.diff(actions, axis=0, prepend=actions[:1]))
        changes[firsts] = 0  # Nothing moved from one episode to the next.
        states = dict(zip(dataset.state_names, dataset.states.T, strict=True))
        own = [(states.get(name), commands) for name, commands in zip(dataset.action_names, actions.T, strict=True)]
        return cls(
            names=dataset.action_names,
            low=actions.min(axis=0).tolist(),
            high=actions.max(axis=0).tolist(),
            step=changes.max(axis=0).tolist(),
            lead=[None if state is None else float(np.abs(commands - state).max()) for state, commands in own],
            start=[None if state is None else float(np.median(state[firsts])) for state, _ in own],
        )
