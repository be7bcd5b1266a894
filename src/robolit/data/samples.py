"""A dataset as training samples: normalised states, action chunks, goals, and a held-out split."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from robolit.data.cameras import find_wrist_cameras
from robolit.data.goals.finding import Goal
from robolit.data.hand.finding import find_hand
from robolit.data.hand.track import Hand
from robolit.data.lerobot.dataset import Dataset
from robolit.data.lerobot.frames import read_frames
from robolit.data.normalization import QuantileNormalizer
from robolit.errors import unknown
from robolit.method import Batch, Observation, goals_ahead


def held_out_episodes(dataset: Dataset, fraction: float) -> list[int]:
    """Positions of whole episodes, spread over the instructions. The run's seed has no say, so runs compare."""
    count = min(max(round(fraction * len(dataset.episodes)), int(fraction > 0)), len(dataset.episodes) - 1)
    by_instruction = defaultdict(list)
    for position in np.random.default_rng(0).permutation(len(dataset.episodes)):
        by_instruction[dataset.instructions[dataset.episodes[position].rows.start]].append(int(position))
    # An instruction's last episode goes last, so that it stays in training if any can.
    ranked = sorted(
        ((rank + 1) / len(group), order, position)
        for order, group in enumerate(by_instruction.values())
        for rank, position in enumerate(group)
    )
    return sorted(position for *_, position in ranked[:count])


class Samples:
    """For every row of a dataset, its normalised state, action, present pose and goal."""

    def __init__(
        self,
        dataset: Dataset,
        horizon: int,
        held_out: float,
        goal: Goal | None = None,
        ranges: tuple[QuantileNormalizer, QuantileNormalizer, QuantileNormalizer | None] | None = None,
        wrist_cameras: tuple[str, ...] = (),
        wrist_mount: tuple[float, ...] = (),
    ) -> None:
        """The goals are taken from `goal` or, without it, from the state. `ranges` are a trained policy's.

        `wrist_cameras` and `wrist_mount` are the user's options of those names.
        """
        self.dataset, self.horizon, self._goal = dataset, horizon, goal
        self._named_wrist_cameras, self.wrist_mount = wrist_cameras, wrist_mount
        for name in set(wrist_cameras) - {*dataset.cameras, "none"}:
            raise unknown("camera", name, [*dataset.cameras, "none"])
        poses, self.units = (goal.channels, goal.units) if goal else (None, None)
        ranges = ranges or (
            QuantileNormalizer.of(dataset.states),
            QuantileNormalizer.of(dataset.actions),
            poses and QuantileNormalizer.of(poses.values),
        )
        self.state_range, self.action_range, self.goal_range = ranges
        self.states = torch.from_numpy(self.state_range.normalize(dataset.states))
        self.actions = torch.from_numpy(self.action_range.normalize(dataset.actions))
        self.goal_names, self.poses = poses.names if poses else [], self.states
        if poses and self.goal_range:
            self.poses = torch.from_numpy(self.goal_range.normalize(poses.values))
        lengths = [len(episode.rows) for episode in dataset.episodes]
        goals, valid = zip(*(goals_ahead(poses, horizon) for poses in self.poses.split(lengths)), strict=True)
        self.goals, self.goal_valid = torch.cat(goals), torch.cat(valid)
        self.last_rows = dataset.last_rows
        self.first_rows = np.repeat([episode.rows.start for episode in dataset.episodes], lengths)
        self.hold_out(held_out_episodes(dataset, held_out))

    @cached_property
    def hand(self) -> Hand | None:
        """The robot's one hand, if its pose is known."""
        return find_hand(self.dataset, self._goal) if self._goal else None

    @cached_property
    def wrist_cameras(self) -> tuple[str, ...]:
        """Those that move with the hand, as the user named them or as their frames show."""
        if self._named_wrist_cameras:
            return tuple(name for name in self.dataset.cameras if name in self._named_wrist_cameras)
        return find_wrist_cameras(self.dataset)

    @cached_property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each channel, in the dataset's units."""
        return self.dataset.actions.min(axis=0), self.dataset.actions.max(axis=0)

    @property
    def held_out_indices(self) -> list[int]:
        """The held-out episodes, as the dataset numbers them."""
        return [self.dataset.episodes[position].index for position in self.held_out_episodes]

    def hold_out(self, positions: list[int]) -> None:
        """Holds out the episodes at these places in the dataset, and no others."""
        lengths = [len(episode.rows) for episode in self.dataset.episodes]
        self.held_out_episodes = positions
        self.is_held_out = np.repeat(np.isin(np.arange(len(lengths)), positions), lengths)

    def chunk_rows(self, rows: np.ndarray) -> np.ndarray:
        """(rows, horizon): those of each one's chunk. An episode's last stands in for those after it."""
        return np.minimum(rows[:, None] + np.arange(self.horizon), self.last_rows[rows, None])

    def past_rows(self, rows: np.ndarray, history: int) -> np.ndarray:
        """(rows, history): those before each, oldest first. An episode's first stands in for those before it."""
        return np.maximum(rows[:, None] + np.arange(-history, 0), self.first_rows[rows, None])

    def frames(self, rows: np.ndarray, history: int = 0) -> dict[str, Tensor]:
        """Decodes each camera's (rows, 3, height, width) bytes at rising `rows`.

        With a `history` they are clips that end at those rows: (rows, history + 1, 3, height, width).
        """
        if history:
            distinct, places = np.unique(np.column_stack([self.past_rows(rows, history), rows]), return_inverse=True)
            return {camera: x[places.reshape(len(rows), -1)] for camera, x in self.frames(distinct).items()}
        dataset, found = self.dataset, {camera: list[Tensor]() for camera in self.dataset.cameras}
        for episode in dataset.episodes:
            if steps := [row - episode.rows.start for row in rows.tolist() if row in episode.rows]:
                for camera, frames in found.items():
                    frames += (x[None] for x in read_frames(dataset, episode, camera, steps))
        # Datasets that were joined may differ in size.
        return {
            camera: torch.cat(
                [interpolate(x, dataset.cameras[camera], mode="bilinear", antialias=True) for x in frames]
            )
            for camera, frames in found.items()
        }

    def batch(self, rows: np.ndarray, device: torch.device, history: int = 0) -> Batch:
        """The samples at these rows of the dataset, each with a `history` of so many steps, and without images."""
        chunk = self.chunk_rows(rows)
        batch = Batch(
            Observation(self.states[rows].to(device), [self.dataset.instructions[row] for row in rows]),
            actions=self.actions[chunk].to(device),
            action_mask=torch.from_numpy(chunk == rows[:, None] + np.arange(self.horizon)).to(device),
            goal=self.goals[rows].to(device),
            goal_valid=self.goal_valid[rows].to(device),
            pose=self.poses[rows].to(device),
        )
        if not history:
            return batch
        past = self.past_rows(rows, history)
        return replace(
            batch,
            observation=replace(batch.observation, past_states=self.states[past].to(device)),
            past_actions=self.actions[past].to(device),
            past_mask=torch.from_numpy(past == rows[:, None] + np.arange(-history, 0)).to(device),
        )
