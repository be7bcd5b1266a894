"""Several datasets of one robot, as one."""

from dataclasses import replace

import numpy as np

from robolit.data.lerobot.dataset import Channels, Dataset, Episode
from robolit.errors import RobolitError
from robolit.storage import digest


def _in_order(names: list[str], wanted: list[str]) -> list[int] | None:
    if names == wanted:
        return list(range(len(names)))
    return [names.index(name) for name in wanted] if sorted(names) == sorted(set(wanted)) else None


def _require_alike(first: Dataset, other: Dataset) -> None:
    def shapes(dataset: Dataset) -> dict[str, float]:
        return {name: round(width / height, 2) for name, (height, width) in dataset.cameras.items()}

    pairs = {
        "frame rate": (first.fps, other.fps),
        "cameras, or their proportions (choose with --cameras)": (shapes(first), shapes(other)),
        "simulator": (first.origin, other.origin),
    }
    for part, ours, theirs in (
        ("state", first.state_names, other.state_names),
        ("action", first.action_names, other.action_names),
    ):
        pairs |= {} if _in_order(theirs, ours) else {f"{part}'s channels": (ours, theirs)}
    for what, (one, another) in pairs.items():
        if one != another:
            raise RobolitError(f"{first.root} and {other.root} differ in their {what}: {one} and {another}.")


def join(datasets: list[Dataset]) -> Dataset:
    """Puts datasets of one robot end to end. Channels are matched by name, and episodes are numbered anew from 0.

    A single dataset is returned as it is.

    Raises:
        RobolitError: If they differ in rate, channels, cameras or simulator, or one is named twice.
    """
    first, *others = datasets
    if not others:
        return first
    if len({dataset.fingerprint for dataset in datasets}) < len(datasets):
        raise RobolitError("The same dataset is named twice, so its held-out episodes would be trained on.")
    for other in others:
        _require_alike(first, other)
    episodes, rows = list[Episode](), 0
    for episode in (episode for dataset in datasets for episode in dataset.episodes):
        episodes.append(replace(episode, index=len(episodes), rows=range(rows, rows := rows + len(episode.rows))))

    def stacked(names: list[str], parts: list[Channels]) -> np.ndarray:
        return np.vstack([part.values[:, _in_order(part.names, names)] for part in parts])

    shared = {
        key: Channels(names, stacked(names, [dataset.features[key] for dataset in datasets]))
        for key, (names, _) in first.features.items()
        if all(key in other.features and _in_order(other.features[key].names, names) for other in others)
    }
    return replace(
        first,
        episodes=episodes,
        features=shared,
        states=stacked(first.state_names, [Channels(x.state_names, x.states) for x in datasets]),
        actions=stacked(first.action_names, [Channels(x.action_names, x.actions) for x in datasets]),
        timestamps=None,
        sizes_vary=any(other.cameras != first.cameras for other in others),
        instructions=[text for dataset in datasets for text in dataset.instructions],
        fingerprint=digest([dataset.fingerprint for dataset in datasets]),
    )
