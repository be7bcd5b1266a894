"""What the episode runner asks of a benchmark. docs/evaluation.md shows how to write one."""

import copy
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from robolit.errors import RobolitError, unknown
from robolit.evaluation.config import SPECIAL_OPTIONS, EvalConfig
from robolit.policy.protocol import EvalPolicy
from robolit.storage import digest

CLEAN = "clean"
AXES = ("camera", "noise", "light", "background", "robot", "layout", "language")
RENDERINGS = ("stock", "draft")
MAX_IMAGE_SIZE = 1024


def check_rendering(render: str, size: int, offered: Sequence[str] = RENDERINGS) -> None:
    """Refuses a rendering that is not offered, or a size in pixels that cannot be filmed."""
    if render not in offered:
        raise unknown("rendering", render, offered)
    if size % 2 or not 32 <= size <= MAX_IMAGE_SIZE:  # Video codecs need even sizes.
        raise RobolitError(f"--size must be an even number from 32 to {MAX_IMAGE_SIZE}, not {size}.")


@dataclass(frozen=True)
class Robot:
    """What a benchmark gives a policy, and takes from it."""

    simulator: str  # as messages name it
    fps: int  # steps a second
    cameras: tuple[str, ...]  # any number; the first is filmed
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    kind: str = "robot"  # a recorded dataset's robot_type
    camera_aliases: dict[str, str] = field(default_factory=dict)  # from what other datasets call them
    aspect: float = 1.0  # of its images: their width over their height

    def frame_size(self, width: int) -> tuple[int, int]:
        """The height and width of images that are `width` pixels wide. Video codecs need both to be even."""
        return 2 * round(width / self.aspect / 2), width

    def require_fit(self, policy: EvalPolicy) -> None:
        """Refuses a policy that was trained for other states or actions, or at another rate."""
        state, action = len(self.state_names), len(self.action_names)
        if (policy.state_size or state, policy.action_size or action) != (state, action):
            raise RobolitError(
                f"This policy reads a state of {policy.state_size or 0} numbers and gives actions of "
                f"{policy.action_size}; {self.simulator} has {state} and {action}. "
                f"Train it on a dataset from {self.simulator}, or choose another --benchmark."
            )
        if policy.fps not in (None, self.fps):
            raise RobolitError(f"This policy was trained at {policy.fps:g} Hz; {self.simulator} runs at {self.fps}.")


@dataclass(frozen=True)
class Selection:
    """Which of a benchmark's episodes to run. None stands for the benchmark's default."""

    suites: Sequence[str]
    task_ids: Sequence[int] | None = None
    axes: Sequence[str] | None = None
    episodes: int | None = None  # of each task, on each axis
    sample: int | None = None

    def tasks[T](self, suite_tasks: Callable[[str], Sequence[T]]) -> Iterator[tuple[int, T]]:
        """The chosen ones among those that `suite_tasks` lists, each with its place in its suite."""
        for suite in dict.fromkeys(self.suites):
            listed = suite_tasks(suite)
            for task_id in dict.fromkeys(self.task_ids or range(len(listed))):
                if not 0 <= task_id < len(listed):
                    raise RobolitError(f"{suite} has the task ids 0 to {len(listed) - 1}, not {task_id}.")
                yield task_id, listed[task_id]

    def chosen_axes(self, offered: Sequence[str]) -> list[str]:
        """The chosen ones, in the order of `offered`."""
        for axis in self.axes or ():
            if axis not in offered:
                raise unknown("axis", axis, offered)
        return [axis for axis in offered if not self.axes or axis in self.axes]


@dataclass(frozen=True)
class Episode:
    """One attempt at a task, on one axis."""

    suite: str
    task: str
    axis: str
    index: int  # among that task's on that axis
    instruction: str
    max_steps: int
    scene: str  # Episodes with the same scene share a simulation.
    details: dict[str, Any] = field(default_factory=dict)  # Whatever else sets it up, as JSON. It is recorded.

    @property
    def key(self) -> tuple[str, str, int]:
        """Pairs episodes across policies."""
        return self.task, self.axis, self.index


@runtime_checkable
class Simulation(Protocol):
    """One scene, in a worker process. A subclass needs only the first four methods."""

    @abstractmethod
    def reset(self, episode: Episode, seed: int) -> None:
        """Starts an episode. What follows must depend on these two alone, not on earlier episodes."""

    @abstractmethod
    def step(self, action: np.ndarray) -> bool:
        """Applies an action of shape (action size,) for 1 / fps seconds. Returns whether the task has succeeded."""

    @abstractmethod
    def state(self) -> np.ndarray:
        """Shape (state size,), in the units of the robot's datasets."""

    @abstractmethod
    def images(self, cameras: Iterable[str]) -> dict[str, np.ndarray]:
        """For each of these cameras, RGB bytes of shape (height, width, 3)."""

    def video_frame(self) -> np.ndarray | None:
        """A picture for videos, or None for the first camera's."""
        return None

    def close(self) -> None:
        """Frees what the simulator holds."""
        return None


class Benchmark(ABC):
    """Tasks in a simulator. A subclass sets `name`, `robot` and `instructions`, and writes `open`.

    It is pickled to the worker processes, so the simulator itself belongs in what `open` returns.
    """

    name: str
    robot: Robot
    instructions: Mapping[str, str]  # by task
    max_steps: int = 300
    axes: tuple[str, ...] = (CLEAN,)
    default_episodes: int = 10  # of each task, on each axis
    max_episodes: int = 10_000
    version: int = 1  # Raise it when episodes change, so that earlier results are not mixed in.
    renderings: tuple[str, ...] = ("default",)
    # Where neither the options nor the policy say otherwise. `configured` sets both.
    render: str = "default"
    size: int = 128  # the images' width, in pixels
    options: tuple[str, ...] = ()  # those of SPECIAL_OPTIONS that it takes
    worker_bytes: int = 3 * 10**9  # the memory that a simulation needs
    shifted: str | None = None  # the benchmark that adds shifts to this one, which a study prefers

    @abstractmethod
    def open(self, episode: Episode) -> Simulation:
        """Builds the simulation of `episode.scene`. Only workers call it."""

    def require_ready(self, config: EvalConfig) -> None:
        """Refuses what is missing whatever the policy, so that a large one is not loaded in vain."""
        return None

    def configured(self, config: EvalConfig, policy: EvalPolicy) -> Self:
        """A copy for one evaluation, with the `size` and `render` of the options, or else of the policy's training."""
        for name in SPECIAL_OPTIONS:
            if name not in self.options and getattr(config, name) != getattr(EvalConfig, name):
                raise RobolitError(f"{self.name} takes no --{name.replace('_', '-')}. Choose another --benchmark.")
        self.robot.require_fit(policy)
        self.require_ready(config)
        trained = policy.origin.get("render", "")
        render = config.render or next(x for x in (trained, self.render, *self.renderings) if x in self.renderings)
        size = config.size if config.size is not None else max(policy.image_size or [self.size])
        check_rendering(render, size, self.renderings)
        vars(settled := copy.copy(self)).update(size=size, render=render)
        return settled

    def protocol(self) -> dict[str, Any]:
        """All that decides a score, as JSON. Results resume and compare only where it is the same."""
        return {
            "benchmark": self.name,
            "simulator": self.simulator(),
            "render": self.render,
            "image_size": self.size,
            "fps": self.robot.fps,
            "prompts": "clean",
        }

    def simulator(self) -> dict[str, Any]:
        """The protocol's part on the simulator: by default its version, its tasks and this object's attributes."""
        own = {name: value for name, value in vars(self).items() if name not in ("size", "render", "robot")}
        try:
            settings = json.loads(json.dumps(own, default=_as_json))
        except (TypeError, ValueError) as error:
            raise RobolitError(f"The settings of {self.name} cannot be stored ({error}). Write simulator().") from None
        tasks = digest([dict(getattr(self, "instructions", {})), self.max_steps])
        return {"version": self.version, "tasks": tasks, "settings": settings}

    def usual_suites(self, trained_instructions: list[str]) -> list[str]:
        """Those to run, without --suites, for a policy that was trained on these instructions."""
        return [self.name]

    def suite_tasks(self, suite: str) -> Sequence[Any]:
        """A suite's tasks, in the order of their ids, as `episode` takes them."""
        if suite != self.name:
            raise unknown("suite", suite, [self.name])
        if not isinstance(getattr(self, "instructions", None), Mapping):
            raise RobolitError(f"The benchmark {self.name} needs `instructions`: a dict with one for each task's name.")
        return list(self.instructions)

    def episode(self, task_id: int, task: Any, axis: str, index: int, seed: int) -> Episode:
        """Episode number `index` of a task on an axis. `seed` is the evaluation's."""
        return Episode(self.name, task, axis, index, self.instructions[task], self.max_steps, scene=task)

    def episodes(self, selection: Selection, seed: int) -> list[Episode]:
        """Every chosen task on every chosen axis, so many times."""
        if (count := selection.episodes or self.default_episodes) > self.max_episodes:
            raise RobolitError(f"A task has {self.max_episodes:,} start states, so --episodes cannot be {count}.")
        return [
            self.episode(task_id, task, axis, index, seed)
            for task_id, task in selection.tasks(self.suite_tasks)
            for axis in selection.chosen_axes(self.axes)
            for index in range(count)
        ]

    def with_goal_of(self, episode: Episode, other: Episode) -> Episode | None:
        """For `robolit inspect`: the first's scene with the other's goal, or None if there is no such thing."""
        return None

    def hand_positions(self, states: np.ndarray) -> np.ndarray:
        """For `robolit inspect`: the hand's (steps, 3) positions in metres, from (steps, state size) states."""
        return states[:, :3]

    def notes(self, axes: Sequence[str]) -> list[str]:
        """What a report must say under scores on these axes."""
        return []


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)
