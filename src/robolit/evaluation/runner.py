"""Runs episodes in worker processes, and answers their looks at the world in batches."""

import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Lock, Thread

import numpy as np

from robolit.errors import RobolitError, UnknownInstruction
from robolit.evaluation import sim_worker
from robolit.evaluation.contract import Benchmark, Episode
from robolit.evaluation.worker import Worker, WorkerCrash, available_cores
from robolit.policy.history import History
from robolit.policy.protocol import EvalPolicy, Query
from robolit.seeds import seed_for

ATTEMPTS = 3  # at an episode whose simulator crashes
MAX_ERRORS_IN_A_ROW = 5
VIDEO_FPS = 5


@dataclass(frozen=True)
class Outcome:
    """How an episode ended. `frames` are RGB bytes of shape (height, width, 3), if it was filmed."""

    episode: Episode
    success: bool | None  # None: the simulator crashed every time, which says nothing of the policy
    steps: int = 0
    seconds: float = 0.0
    error: str | None = None
    frames: list[np.ndarray] = field(default_factory=list)
    refused: bool = False  # The policy would not act on the instruction, which is a failure.


class _Stopped(Exception):
    pass


class _Backlog:
    """Hands out episodes so that workers seldom have to build another scene."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self._by_scene: dict[str, deque[Episode]] = {}
        for episode in episodes:
            self._by_scene.setdefault(episode.scene, deque()).append(episode)
        self._unopened = deque(self._by_scene)
        self._lock = Lock()

    def _fullest(self) -> str:
        return max(self._by_scene, key=lambda scene: len(self._by_scene[scene]))

    def take(self, scene: str | None) -> Episode | None:
        with self._lock:
            if not self._by_scene:
                return None
            if scene is None or scene not in self._by_scene:
                scene = self._unopened.popleft() if self._unopened else self._fullest()
            episode = self._by_scene[scene].popleft()
            if not self._by_scene[scene]:
                del self._by_scene[scene]
            return episode


class _Lane(Thread):
    """Drives one worker. It sends the runner queries, outcomes, and at last None or an exception."""

    def __init__(self, runner: "Runner", slot: int, backlog: _Backlog) -> None:
        super().__init__(daemon=True)
        self.runner, self.slot, self.backlog = runner, slot, backlog
        self.answers: SimpleQueue[np.ndarray | None] = SimpleQueue()
        self._worker, self._stopping, self._lock = Worker(), False, Lock()

    def run(self) -> None:
        try:
            scene = None
            while episode := self.backlog.take(scene):
                scene = episode.scene
                self.runner.events.put(self._attempt(episode))
            self.runner.events.put(None)
        except Exception as error:
            self.runner.events.put(error)

    def _attempt(self, episode: Episode) -> Outcome:
        for _ in range(ATTEMPTS):
            try:
                return self._play(episode)
            except WorkerCrash as crash:
                error = crash.cause
                with self._lock:
                    if self._stopping:
                        raise _Stopped from None
                    self._worker.close()
                    self._worker = Worker()
        return Outcome(episode, None, error=error)

    def _play(self, episode: Episode) -> Outcome:
        benchmark, cameras, started = self.runner.benchmark, self.runner.policy.cameras or (), time.monotonic()
        seed = seed_for(self.runner.seed, *episode.key)
        look: sim_worker.Look | None = self._worker.call(sim_worker.begin, benchmark, episode, seed, cameras)
        taken: list[np.ndarray] = []
        history, pieces = History(self.runner.policy.history), list[np.ndarray]()
        while look and (step := len(taken)) < episode.max_steps:
            query = history(Query(*look, episode.instruction, seed_for(seed, step), self.slot, step))
            if not pieces:
                self.runner.events.put(query)
                if (chunk := self.answers.get()) is None:
                    raise _Stopped
                if not len(chunk):
                    return Outcome(episode, False, step, time.monotonic() - started, refused=True)
                pieces = history.pieces(chunk[: episode.max_steps - step])
            chunk = pieces.pop(0)
            wanted = cameras if step + len(chunk) < episode.max_steps else ()
            states, look = self._worker.call(sim_worker.act, chunk, wanted)
            taken += list(chunk[: len(states)])
        success, seconds, frames = look is None, time.monotonic() - started, []
        if self.runner.wants_video(episode, success):
            every = max(1, benchmark.robot.fps // VIDEO_FPS)
            frames = self._worker.call(sim_worker.film, benchmark, episode, seed, np.stack(taken), every)
        return Outcome(episode, success, len(taken), seconds, frames=frames)

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            self._worker.kill()
        self.answers.put(None)
        self.join()
        self._worker.close()


@dataclass
class Runner:
    """An episode's start and its policy's noise are seeded by its identity: not by its worker, batch or turn."""

    benchmark: Benchmark
    policy: EvalPolicy
    seed: int
    workers: int
    wants_video: Callable[[Episode, bool], bool] = lambda episode, success: False
    events: SimpleQueue[Query | Outcome | Exception | None] = field(init=False)

    def run(self, episodes: Sequence[Episode]) -> Generator[Outcome]:
        """Yields outcomes as episodes end, in no fixed order. Closing it stops the workers."""
        self.events, backlog = SimpleQueue(), _Backlog(episodes)
        lanes = [_Lane(self, slot, backlog) for slot in range(min(self.workers, len(episodes)))]
        for lane in lanes:
            lane.start()
        running, errors_in_a_row, cores = len(lanes), 0, available_cores()
        queries: list[Query] = []
        try:
            while running:
                events = [self.events.get()]
                events += [self.events.get() for _ in range(self.events.qsize())]
                running -= events.count(None)
                for outcome in (event for event in events if isinstance(event, Outcome)):
                    yield outcome
                    errors_in_a_row = errors_in_a_row + 1 if outcome.error else 0
                    if errors_in_a_row == MAX_ERRORS_IN_A_ROW:
                        raise RobolitError(
                            f"The simulator crashed in {errors_in_a_row} episodes in a row: {outcome.error}"
                        )
                for error in (event for event in events if isinstance(event, Exception)):
                    raise error
                queries += [event for event in events if isinstance(event, Query)]
                # While the other simulators fill the cores, waiting for a larger batch costs nothing.
                if queries and running - len(queries) < cores:
                    for query, chunk in zip(queries, self._answers(queries), strict=True):
                        lanes[query.slot].answers.put(chunk)
                    queries = []
        finally:
            for lane in lanes:
                lane.stop()

    def _answers(self, queries: list[Query]) -> list[np.ndarray]:
        """The actions to execute for each query: none, if the policy refuses its instruction."""
        try:
            return [self._executed(chunk) for chunk in self.policy.predict_batch(queries)]
        except UnknownInstruction:
            return [self._answers([query])[0] for query in queries] if queries[1:] else [np.empty(0)]

    def _executed(self, chunk: np.ndarray) -> np.ndarray:
        chunk, size = np.atleast_2d(chunk), len(self.benchmark.robot.action_names)
        steps = 1 if self.policy.has_memory else self.policy.execute_steps
        if chunk.shape[1:] != (size,) or len(chunk) < steps or chunk.dtype.kind not in "fiu":
            raise RobolitError(
                f"The policy gave {chunk.dtype} of shape {chunk.shape}, not at least {steps} actions of {size}."
            )
        if not np.isfinite(chunk[:steps]).all():
            raise RobolitError("The policy gave an action that is not finite.")
        return chunk[:steps].astype(np.float32)
