"""Finds a dataset's hand, and the pairs of frames that show how its camera is mounted."""

import numpy as np
import torch

from robolit.data.cameras import small_frames
from robolit.data.goals.finding import Goal
from robolit.data.hand.joints import JointCommands
from robolit.data.hand.mount import SIDE, FramePairs
from robolit.data.hand.track import Hand, PoseChannels, closed_in, find_moves, holding_in
from robolit.data.lerobot.dataset import Dataset
from robolit.data.motion import followers
from robolit.data.units import GRIPPER
from robolit.errors import RobolitError

PAIR_SECONDS, PAIR_EPISODES, PAIRS_PER_EPISODE, MIN_PAIRS = 0.2, 45, 4, 9


def find_hand(dataset: Dataset, goal: Goal) -> Hand | None:
    """None unless the goal is the pose of exactly one arm."""
    try:
        (pose,) = goal.poses()
    except (RobolitError, ValueError):  # The state may serve as a goal without saying what form its rotation has.
        return None
    position, last_rows = pose.position.astype(float), dataset.last_rows
    rotation = np.tile(np.eye(3), (len(position), 1, 1)) if pose.rotation is None else pose.rotation.as_matrix()
    opening = goal.grippers.values if goal.grippers else position[:, :0]
    commands = [
        values for name, values in zip(dataset.action_names, dataset.actions.T, strict=True) if GRIPPER.search(name)
    ]
    grippers = [*commands, *opening.T]
    closed = closed_in(grippers[0], position, last_rows) if grippers else np.zeros(len(position), bool)
    if pose.chain and (joints := JointCommands.of(dataset, pose.chain)):
        for name, command, column in zip(dataset.action_names, dataset.actions.T, followers(dataset), strict=True):
            if GRIPPER.search(name) and column is not None:
                closed = holding_in(command, dataset.states[:, column], last_rows)
        return Hand(position, rotation, opening, closed, last_rows, None, None, joints)

    channels = None
    if pose.stored is not None:  # By their values, since names may repeat.
        same = [[i for i, x in enumerate(dataset.states.T) if np.array_equal(x, own)] for own in pose.stored.T]
        columns: list[int] = []
        for found in same:
            columns += [column for column in found if column not in columns][:1]
        if len(columns) == len(same):
            channels = PoseChannels(tuple(columns[:3]), tuple(columns[3:]), pose.form, pose.degrees)
    moves = find_moves(position, rotation, dataset.actions, last_rows, dataset.fps)
    return Hand(position, rotation, opening, closed, last_rows, channels, moves)


def frame_pairs(dataset: Dataset, hand: Hand, camera: str) -> FramePairs | None:
    """From all over the dataset, on the way to a grasp. None if there are too few to fit a mount to."""
    gap, rows, frames = max(1, round(PAIR_SECONDS * dataset.fps)), [], []
    usable = hand.reaching & (np.arange(len(hand.closed)) + gap < hand.next_grasps)
    episodes = dataset.episodes[:: len(dataset.episodes) // PAIR_EPISODES + 1]
    for episode in episodes:
        if len(steps := np.flatnonzero(usable[episode.rows.start : episode.rows.stop])):
            count = PAIRS_PER_EPISODE * PAIR_EPISODES // len(episodes)
            firsts = np.unique(steps[((np.arange(count) + 0.5) / count * len(steps)).astype(int)])
            distinct, places = np.unique([firsts, firsts + gap], return_inverse=True)
            frames.append(small_frames(dataset, episode, camera, distinct.tolist(), SIDE)[torch.from_numpy(places)])
            rows.append(episode.rows.start + distinct[places])
    if sum(pairs.shape[1] for pairs in rows) < MIN_PAIRS:
        return None
    both = np.hstack(rows)
    position, rotation = (torch.from_numpy(x[both]).float() for x in (hand.position, hand.rotation))
    # Most of the view is the table, which lies at about the height of the low grasps.
    table = float(np.quantile(hand.position[hand.next_grasps[both[0]], 2], 0.2))
    height, width = dataset.cameras[camera]
    return FramePairs(torch.cat(frames, dim=1), position, rotation, torch.full((both.shape[1],), table), width / height)
