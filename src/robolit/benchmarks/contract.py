"""What the episode runner asks of a benchmark and of a policy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from robolit.errors import RobolitError, unknown

CLEAN = "clean"
AXES = ("camera", "noise", "light", "background", "robot", "layout", "language")
RENDERINGS = ("stock", "draft")
MAX_IMAGE_SIZE = 1024


def check_rendering(render: str, size: int) -> None:
    if render not in RENDERINGS:
        raise unknown("rendering", render, RENDERINGS)
    if size % 2 or not 32 <= size <= MAX_IMAGE_SIZE:  # Video codecs need even sizes.
        raise RobolitError(f"--size must be an even number from 32 to {MAX_IMAGE_SIZE}, not {size}.")


@dataclass(frozen=True)
class Episode:
    suite: str
    task: str
    axis: str
    index: int
    instruction: str
    max_steps: int
    # Episodes with the same scene can share a simulator.
    scene: str
    # Whatever else the benchmark needs to set it up, as JSON. It is recorded with the result.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, int]:
        """Pairs episodes across policies."""
        return self.task, self.axis, self.index


class Simulation(Protocol):
    def reset(self, episode: Episode, seed: int) -> None:
        """What follows must depend on these two alone, not on earlier episodes."""

    def step(self, action: np.ndarray) -> bool:
        """Returns whether the task is done."""

    def state(self) -> np.ndarray: ...

    def images(self, cameras: Iterable[str]) -> dict[str, np.ndarray]: ...

    def close(self) -> None: ...


class Benchmark(Protocol):
    """It is pickled to the workers, and only they call `open`."""

    action_size: ClassVar[int]
    fps: ClassVar[int]
    video_camera: ClassVar[str]

    def open(self, episode: Episode) -> Simulation: ...


@dataclass(frozen=True)
class Query:
    """One look at the world, in the robot's units."""

    images: Mapping[str, ArrayLike | None]
    state: ArrayLike
    instruction: str
    seed: int | None = None  # for the policy's sampling noise
    # For a policy with a memory: which of the episodes in progress this is, and how far it has come.
    slot: int = 0
    step: int = 0


@dataclass(frozen=True)
class Actor:
    """A policy, as the runner drives it."""

    predict: Callable[[Sequence[Query]], Iterable[np.ndarray]]  # a chunk of actions for each query
    cameras: tuple[str, ...]
    execute_steps: int  # of each chunk, before the next look
