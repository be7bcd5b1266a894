"""What the episode runner asks of a benchmark."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from robolit.errors import RobolitError, unknown
from robolit.policy.protocol import EvalPolicy

CLEAN = "clean"
AXES = ("camera", "noise", "light", "background", "robot", "layout", "language")
RENDERINGS = ("stock", "draft")
MAX_IMAGE_SIZE = 1024


def check_rendering(render: str, size: int, offered: Sequence[str] = RENDERINGS) -> None:
    if render not in offered:
        raise unknown("rendering", render, offered)
    if size % 2 or not 32 <= size <= MAX_IMAGE_SIZE:  # Video codecs need even sizes.
        raise RobolitError(f"--size must be an even number from 32 to {MAX_IMAGE_SIZE}, not {size}.")


@dataclass(frozen=True)
class Robot:
    """What a benchmark gives a policy, and takes from it."""

    simulator: str  # as messages name it
    kind: str
    fps: int
    cameras: tuple[str, str]  # the front one, and the one at the wrist
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    camera_aliases: dict[str, str] = field(default_factory=dict)  # what other datasets call them

    def require_fit(self, policy: EvalPolicy) -> None:
        """Refuses a policy that was trained for other states or actions, or at another rate."""
        state, action = len(self.state_names), len(self.action_names)
        if (policy.state_size or state, policy.action_size or action) != (state, action):
            raise RobolitError(
                f"This policy reads a state of {policy.state_size or 0} numbers and gives actions of "
                f"{policy.action_size}; {self.simulator} has {state} and {action}. "
                f"Train it on a dataset from {self.simulator}."
            )
        if policy.fps not in (None, self.fps):
            raise RobolitError(f"This policy was trained at {policy.fps:g} Hz; {self.simulator} runs at {self.fps}.")


@dataclass(frozen=True)
class Selection:
    """Which of a benchmark's episodes to run."""

    suites: Sequence[str]
    task_ids: Sequence[int] | None = None
    axes: Sequence[str] | None = None
    episodes: int | None = None  # of each task, on each axis
    sample: int | None = None

    def tasks[T](self, suite_tasks: Callable[[str], Sequence[T]]) -> Iterator[tuple[int, T]]:
        for suite in dict.fromkeys(self.suites):
            listed = suite_tasks(suite)
            for task_id in dict.fromkeys(self.task_ids or range(len(listed))):
                if not 0 <= task_id < len(listed):
                    raise RobolitError(f"{suite} has the task ids 0 to {len(listed) - 1}, not {task_id}.")
                yield task_id, listed[task_id]

    def chosen_axes(self, offered: Sequence[str]) -> list[str]:
        for axis in self.axes or ():
            if axis not in offered:
                raise unknown("axis", axis, offered)
        return [axis for axis in offered if not self.axes or axis in self.axes]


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

    def video_frame(self) -> np.ndarray: ...

    def close(self) -> None: ...


class Benchmark(Protocol):
    """It is pickled to the workers, and only they call `open`."""

    robot: ClassVar[Robot]

    def open(self, episode: Episode) -> Simulation: ...
