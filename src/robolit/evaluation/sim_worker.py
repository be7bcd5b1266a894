"""The runner's side inside a worker: one open simulation, kept for as long as episodes share its scene."""

import gc
from dataclasses import dataclass

import numpy as np

from robolit.evaluation.contract import Benchmark, Episode, Simulation

type Look = tuple[dict[str, np.ndarray], np.ndarray]  # images and state


@dataclass
class _Open:
    scene: str
    simulation: Simulation


_open: list[_Open] = []


def _reset(benchmark: Benchmark, episode: Episode, seed: int) -> Simulation:
    if _open and _open[0].scene != episode.scene:
        _open.pop().simulation.close()
        gc.collect()  # A simulator is a cycle of references around hundreds of megabytes.
    if not _open:
        _open.append(_Open(episode.scene, benchmark.open(episode)))
    _open[0].simulation.reset(episode, seed)
    return _open[0].simulation


def begin(benchmark: Benchmark, episode: Episode, seed: int, cameras: tuple[str, ...]) -> Look:
    simulation = _reset(benchmark, episode, seed)
    return simulation.images(cameras), simulation.state()


def act(actions: np.ndarray, cameras: tuple[str, ...]) -> tuple[int, Look | None]:
    """Returns the steps taken and the next look, or no look once the task is done."""
    simulation = _open[0].simulation
    for taken, action in enumerate(actions, start=1):
        if simulation.step(action):
            return taken, None
    return len(actions), (simulation.images(cameras), simulation.state())


def trace(actions: np.ndarray, cameras: tuple[str, ...]) -> tuple[list[np.ndarray], Look | None]:
    """As `act`, with the state after each step."""
    simulation, states = _open[0].simulation, []
    for action in actions:
        done = simulation.step(action)
        states.append(simulation.state())
        if done:
            return states, None
    return states, (simulation.images(cameras), simulation.state())


def film(benchmark: Benchmark, episode: Episode, seed: int, actions: np.ndarray, every: int) -> list[np.ndarray]:
    """Plays an episode again from its actions, so that only the few that are filmed pay for the frames."""
    simulation = _reset(benchmark, episode, seed)
    frames = [simulation.video_frame()]
    for taken, action in enumerate(actions, start=1):
        simulation.step(action)
        if taken % every == 0 or taken == len(actions):
            frames.append(simulation.video_frame())
    return frames
