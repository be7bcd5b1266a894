"""Public copies of LIBERO mislabel their rate and rotation, so they are known by their numbers instead."""

import numpy as np

FPS = 20.0
_FINGER_TRAVEL_METRES = 0.05


def is_libero(states: np.ndarray, actions: np.ndarray) -> bool:
    """Position, an axis-angle of about half a turn and two mirrored fingers, under commands within [-1, 1]."""
    if states.shape[1] != 8 or actions.shape[1] != 7:
        return False
    left, right = states[:, 6], states[:, 7]
    return bool(
        np.abs(actions).max() <= 1.0 + 1e-6
        and np.abs(states[:, 6:]).max() < _FINGER_TRAVEL_METRES
        and np.median(left) > 0 > np.median(right)
        and np.median(np.abs(left + right)) < 0.002
        and abs(np.median(np.linalg.norm(states[:, 3:6], axis=1)) - np.pi) < 0.5
    )


def native_gripper(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Copies made by any4lerobot command 1 to open and 0 to close. The simulator takes -1 and 1."""
    command, opening = actions[:, 6], states[:, 6]
    if set(np.unique(command)) != {0, 1}:
        return actions
    one_opens = opening[command == 1].mean() > opening[command == 0].mean()
    return np.column_stack([actions[:, :6], 1 - 2 * command if one_opens else 2 * command - 1])
