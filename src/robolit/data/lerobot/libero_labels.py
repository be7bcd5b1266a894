"""Public copies of LIBERO mislabel their rate and rotation, so they are known by their numbers instead."""

import numpy as np

FPS = 20.0
_LABELLED_FPS = (10, 20, 30)  # The true rate, and the defaults of the converters.
_FINGER_TRAVEL_METRES = 0.05
_MAX_METRES_PER_COMMAND = 0.1  # LIBERO's hand moves 0.012 m for a command of 1.
_MAX_START_X_METRES = 0.15  # Its origin is mid-table, ahead of the hand. A real arm's is its base, behind it.


def is_libero(states: np.ndarray, actions: np.ndarray, fps: float, first_rows: list[int]) -> bool:
    """Whether the numbers are LIBERO's own, and not only in its layout, which real robots borrow.

    The layout is position, an axis-angle of about half a turn and two mirrored fingers, under commands within
    [-1, 1]. LIBERO's own are its world frame, and commands that are not in metres.

    Args:
        states: (frames, state size).
        actions: (frames, action size).
        fps: The rate that the dataset claims.
        first_rows: The row at which each episode starts.
    """
    if states.shape[1] != 8 or actions.shape[1] != 7 or fps not in _LABELLED_FPS:
        return False
    moves = np.abs(np.diff(states[:, :3], axis=0, prepend=states[:1, :3]))
    moves[first_rows] = 0
    left, right = states[:, 6], states[:, 7]
    return bool(
        np.abs(actions).max() <= 1.0 + 1e-6
        and np.abs(states[:, 6:]).max() < _FINGER_TRAVEL_METRES
        and np.median(left) > 0 > np.median(right)
        and np.median(np.abs(left + right)) < 0.002
        and abs(np.median(np.linalg.norm(states[:, 3:6], axis=1)) - np.pi) < 0.5
        and moves.sum() < _MAX_METRES_PER_COMMAND * np.abs(actions[:, :3]).sum()
        and np.median(states[first_rows, 0]) < _MAX_START_X_METRES
    )


def native_gripper(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The (frames, 7) actions with the gripper as the simulator takes it: -1 to open and 1 to close.

    Copies made by any4lerobot command 1 to open and 0 to close.
    """
    command, opening = actions[:, 6], states[:, 6]
    if set(np.unique(command)) != {0, 1}:
        return actions
    one_opens = opening[command == 1].mean() > opening[command == 0].mean()
    return np.column_stack([actions[:, :6], 1 - 2 * command if one_opens else 2 * command - 1])
