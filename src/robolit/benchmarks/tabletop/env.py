"""The tabletop as a Gymnasium environment. Its observations have the keys that LeRobot's environments use."""

import string
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from robolit.benchmarks.shifts import LEVELS
from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.shifts import make_episode
from robolit.benchmarks.tabletop.simulation import TabletopSimulation
from robolit.errors import RobolitError, unknown
from robolit.evaluation.contract import AXES, CLEAN, check_rendering


class TabletopEnv(gymnasium.Env):
    """A `task` or `level` of None is drawn anew at each reset. The reward is 1 for success, which ends the episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": tasks.FPS}

    def __init__(
        self,
        task: str | None = None,
        axis: str = CLEAN,
        level: int | None = None,
        size: int = tasks.IMAGE_SIZE,
        render_mode: str | None = None,
    ) -> None:
        choices: dict[str, Any] = {"task": (task, [None, *tasks.TASKS]), "axis": (axis, [CLEAN, *AXES])}
        for kind, (given, offered) in (choices | {"level": (level, [None, *range(1, LEVELS + 1)])}).items():
            if given not in offered:
                raise unknown(kind, given, offered)
        check_rendering(tasks.RENDER, size, [tasks.RENDER])
        self._tasks, self._axis, self._level = [task] if task else list(tasks.TASKS), axis, level
        self.render_mode, self.simulation = render_mode, TabletopSimulation(size)
        self.action_space = spaces.Box(-1, 1, (len(tasks.ACTION_NAMES),), np.float32)
        image = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = spaces.Dict(
            pixels=spaces.Dict(dict.fromkeys(tasks.CAMERAS, image)),
            agent_pos=spaces.Box(-np.pi, np.pi, (len(tasks.STATE_NAMES),), np.float32),
            instruction=spaces.Text(256, charset=string.ascii_lowercase + " ,-"),
        )

    def _observe(self) -> dict[str, Any]:
        return {
            "pixels": self.simulation.images(tasks.CAMERAS),
            "agent_pos": self.simulation.state(),
            "instruction": self._episode.instruction,
        }

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode. The info names its task and its shift."""
        super().reset(seed=seed)
        random = self.np_random
        task, level = tasks.TASKS[random.choice(self._tasks)], self._level or int(random.integers(1, LEVELS + 1))
        self._episode, self._steps = make_episode(task, self._axis, 0, level, random), 0
        self.simulation.reset(self._episode, int(random.integers(2**32)))
        return self._observe(), {"task": task.name, "is_success": False} | self._episode.details

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Takes an action of shape (5,), each number from -1 to 1."""
        if np.shape(action) != self.action_space.shape or not np.isfinite(action).all():
            raise RobolitError(f"An action is five finite numbers ({', '.join(tasks.ACTION_NAMES)}), not {action!r}.")
        success = self.simulation.step(action)
        self._steps += 1
        return self._observe(), float(success), success, self._steps >= tasks.MAX_STEPS, {"is_success": success}

    def render(self) -> Any:
        """The front camera's image, if there is a render mode."""
        return self.simulation.video_frame() if self.render_mode else None
