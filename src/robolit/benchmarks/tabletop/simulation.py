"""An episode on the tabletop, with its shift applied."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import mujoco
import numpy as np

from robolit.benchmarks.corruptions import corrupt
from robolit.benchmarks.shifts import move_camera, relight
from robolit.benchmarks.tabletop import raycast, tasks
from robolit.benchmarks.tabletop.demonstrator import Demonstrator
from robolit.benchmarks.tabletop.layout import draw_layout, draw_start
from robolit.benchmarks.tabletop.textures import USUAL_PAINT, Paint
from robolit.benchmarks.tabletop.world import World
from robolit.evaluation.contract import AXES, Episode

CENTRE = np.array([0, 0, 0.05])
FILM_SIZE = 196


def in_front_camera(points: np.ndarray) -> np.ndarray:
    """Where (points, 3) are seen by the unshifted front camera, as shares of the frame from its top left."""
    task, random = next(iter(tasks.TASKS.values())), np.random.default_rng(0)
    world = World(task, draw_layout(task, random), draw_start(random))
    view, fovy = world.data.camera("front"), world.model.camera("front").fovy[0]
    right, up, back = ((points - view.xpos) @ view.xmat.reshape(3, 3)).T
    return 0.5 + np.column_stack([right, -up]) / (-2 * back[:, None] * np.tan(np.radians(fovy) / 2))


class TabletopSimulation:
    """The tabletop's `Simulation`, drawn at `size` pixels square. A subclass puts another robot at the table."""

    robot = tasks.ROBOT
    world: Any

    def __init__(self, size: int) -> None:
        self.size = size

    def _world(self, episode: Episode, shifts: dict[str, Any], random: np.random.Generator) -> Any:
        task, start = tasks.TASKS[episode.task], draw_start(random, **shifts["robot"])
        return World(task, draw_layout(task, random, **shifts["layout"]), start)

    def demonstrator(self, random: np.random.Generator) -> Callable[[], np.ndarray]:
        """A scripted operator for the episode that has just been reset. Each call gives its next action."""
        return partial(Demonstrator(random).act, self.world)

    def reset(self, episode: Episode, seed: int) -> None:
        """Draws the layout and the start from the seed, and applies the episode's shift."""
        shifts: dict[str, Any] = {axis: {} for axis in AXES} | {episode.axis: episode.details.get("shift", {})}
        self.world = world = self._world(episode, shifts, np.random.default_rng(seed))
        if shifts["camera"]:
            move_camera(world.model.camera(self.robot.cameras[0]), CENTRE, shifts["camera"])
        if shifts["light"]:
            relight(world.model, CENTRE, shifts["light"])
        mujoco.mj_forward(world.model, world.data)
        self._paints = USUAL_PAINT | {part: Paint(**paint) for part, paint in shifts["background"].items()}
        self._noise, self._seed, self._steps = shifts["noise"], seed, 0

    def step(self, action: np.ndarray) -> bool:
        """As `World.step`. Returns whether the task has succeeded."""
        self.world.step(action)
        self._steps += 1
        return self.world.succeeded()

    def state(self) -> np.ndarray:
        """As `World.state`."""
        return self.world.state()

    def _draw(self, camera: str, size: int) -> np.ndarray:
        image = raycast.draw(self.world.model, self.world.data, camera, self.robot.frame_size(size), self._paints)
        if not self._noise:
            return image
        random = np.random.default_rng([self._seed, self._steps, self.robot.cameras.index(camera)])
        return corrupt(image, random=random, **self._noise)

    def images(self, cameras: Iterable[str]) -> dict[str, np.ndarray]:
        """By camera, RGB bytes of shape (height, size, 3)."""
        return {camera: self._draw(camera, self.size) for camera in cameras}

    def video_frame(self) -> np.ndarray:
        """The fixed camera's image, large enough to watch."""
        return self._draw(self.robot.cameras[0], max(self.size, FILM_SIZE))

    def close(self) -> None:
        """There is nothing to free."""
