"""The runner's side inside a worker: one open simulation, kept for as long as episodes share its scene."""

import gc
from dataclasses import dataclass

import numpy as np

from robolit.errors import RobolitError
from robolit.evaluation.contract import Benchmark, Episode, Robot, Simulation

type Look = tuple[dict[str, np.ndarray], np.ndarray]  # images and state


@dataclass
class _Open:
    scene: str
    robot: Robot
    simulation: Simulation

    def step(self, action: np.ndarray) -> bool:
        # A Gymnasium step's tuple, or a reward, would count as a success.
        if not isinstance(done := self.simulation.step(action), bool | np.bool_):
            raise RobolitError(f"step() must return True for success, or False; not a {type(done).__name__}.")
        return bool(done)

    def look(self, cameras: tuple[str, ...]) -> Look:
        images, state = self.simulation.images(cameras), np.asarray(self.simulation.state())
        if state.shape != (size := (len(self.robot.state_names),)):
            raise RobolitError(f"state() must have the shape {size}, as the robot's state_names do; not {state.shape}.")
        for name in cameras:
            image = np.asarray(images.get(name) if isinstance(images, dict) else None)
            if image.dtype != np.uint8 or image.shape[2:] != (3,):
                raise RobolitError(f"images() must give a dict in which {name} is uint8 of shape (height, width, 3).")
        return images, state

    def frames(self) -> list[np.ndarray]:
        """One for a video, or none without a camera."""
        frame, first = self.simulation.video_frame(), self.robot.cameras[:1]
        # Copies, since a simulator may draw into one buffer.
        return [np.array(x) for x in ([frame] if frame is not None else map(self.look(first)[0].get, first))]


_open: list[_Open] = []


def begin(benchmark: Benchmark, episode: Episode, seed: int, cameras: tuple[str, ...]) -> Look:
    """Starts an episode, and returns what these cameras and the state first show."""
    if _open and _open[0].scene != episode.scene:
        _open.pop().simulation.close()
        gc.collect()  # A simulator is a cycle of references around hundreds of megabytes.
    if not _open:
        if not isinstance(simulation := benchmark.open(episode), Simulation):
            raise RobolitError(f"open() of {benchmark.name} must return a Simulation, not {simulation!r}.")
        _open.append(_Open(episode.scene, benchmark.robot, simulation))
    _open[0].simulation.reset(episode, seed)
    return _open[0].look(cameras)


def act(actions: np.ndarray, cameras: tuple[str, ...]) -> tuple[list[np.ndarray], Look | None]:
    """Takes (steps, action size) actions. Returns the state after each, and the next look or None on success."""
    states = []
    for action in actions:
        done = _open[0].step(action)
        states.append(np.array(_open[0].simulation.state()))
        if done:
            return states, None
    return states, _open[0].look(cameras)


def film(benchmark: Benchmark, episode: Episode, seed: int, actions: np.ndarray, every: int) -> list[np.ndarray]:
    """Plays an episode again from its actions, so that only the few that are filmed pay for the frames."""
    begin(benchmark, episode, seed, ())
    frames = _open[0].frames()
    for taken, action in enumerate(actions, start=1):
        _open[0].step(action)
        if taken % every == 0 or taken == len(actions):
            frames += _open[0].frames()
    return frames
