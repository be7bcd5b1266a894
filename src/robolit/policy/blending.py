"""Joins each chunk of target positions smoothly to what is left of the one before."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from robolit.policy.protocol import Query

FADE_SECONDS = 0.4


class Blender:
    """For one episode. Two chunks disagree a little about the same moment, and an arm would jerk at the change.

    Args:
        positions: For each channel of the action, whether it is a target position. Speeds, moves and a gripper's
            switch pass as they are.
        fps: The control rate, in Hz.
    """

    def __init__(self, positions: Sequence[bool], fps: float) -> None:
        self._positions, self._fade = np.array(positions, bool), max(1, round(FADE_SECONDS * fps))
        self._last: np.ndarray | None = None
        self._last_step = 0

    def __call__(self, chunk: np.ndarray, step: int) -> np.ndarray:
        """The (..., steps, action size) `chunk`, whose first action is for `step`, faded in from the last one."""
        if self._last is not None and step > self._last_step:
            left = self._last[..., step - self._last_step :, :]
            count = min(left.shape[-2], chunk.shape[-2], self._fade)
            share = np.arange(1, count + 1)[:, None] / (count + 1)
            old = self._positions * (1 - share**2 * (3 - 2 * share))  # It leaves and arrives with no jump in speed.
            chunk = chunk.copy()
            chunk[..., :count, :] += (old * (left[..., :count, :] - chunk[..., :count, :])).astype(chunk.dtype)
        self._last, self._last_step = chunk, step
        return chunk


class Ensembler(Blender):
    """ACT's temporal ensembling: a step's action is a mean over all chunks, the i-th weighing exp(-coefficient * i)."""

    def __init__(self, coefficient: float) -> None:
        super().__init__([], 1)
        self._coefficient, self._counts = coefficient, np.zeros(0, int)

    def __call__(self, chunk: np.ndarray, step: int) -> np.ndarray:
        counts, chunk = np.zeros(chunk.shape[-2], int), chunk.copy()
        if self._last is not None and step > self._last_step:
            left = slice(step - self._last_step, step - self._last_step + len(counts))
            count = len(earlier := self._counts[left])
            weights = np.exp(-self._coefficient * np.arange(earlier.max(initial=0) + 1))
            old = 1 - (weights / weights.cumsum())[earlier, None]
            chunk[..., :count, :] += (old * (self._last[..., left, :] - chunk[..., :count, :])).astype(chunk.dtype)
            counts[:count] = earlier
        self._last, self._last_step, self._counts = chunk, step, counts + 1
        return chunk


def blended(
    predict_batch: Callable[[Sequence[Query]], Iterable[np.ndarray]], make: Callable[[], Blender]
) -> Callable[[Sequence[Query]], list[np.ndarray]]:
    """`predict_batch`, with a blender for each episode in progress."""
    blenders: dict[int, Blender] = {}

    def predict(queries: Sequence[Query]) -> list[np.ndarray]:
        blenders.update({query.slot: make() for query in queries if not query.step or query.slot not in blenders})
        return [blenders[query.slot](x, query.step) for query, x in zip(queries, predict_batch(queries), strict=True)]

    return predict
