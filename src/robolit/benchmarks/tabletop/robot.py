"""The tabletop behind LeRobot's robot interface, as `--robot.type=tabletop`: a rehearsal without hardware."""

from typing import Any

import numpy as np
from lerobot.robots import Robot, RobotConfig

from robolit.benchmarks.tabletop import tasks
from robolit.errors import unknown
from robolit.evaluation.contract import AXES, CLEAN

# LeRobot's rollout keeps only channels with these endings.
STATE = [f"{name}.pos" for name in tasks.STATE_NAMES]
ACTION = [f"{name}.vel" for name in tasks.ACTION_NAMES]
TASKS = {task.instruction: task for task in tasks.TASKS.values()}
SHIFTS = {axis: axis for axis in (CLEAN, *AXES) if axis != "language"} | {"distractors": "layout"}
LEVEL = 3


class TabletopRobot(Robot):
    """Time passes only when an action is sent."""

    config_class = RobotConfig
    name = "tabletop"
    supports_command_hold = True
    is_calibrated = True
    is_connected = False
    action_features = dict.fromkeys(ACTION, float)
    observation_features = dict.fromkeys(STATE, float) | dict.fromkeys(tasks.CAMERAS, (*[tasks.IMAGE_SIZE] * 2, 3))

    def __init__(self, config: Any) -> None:
        """`config` is a `lerobot_policy_lit.TabletopRobotConfig`."""
        from robolit.benchmarks.tabletop.simulation import TabletopSimulation

        super().__init__(config)
        self.config, self._simulation, self.succeeded = config, TabletopSimulation(tasks.IMAGE_SIZE), False

    def arrange(self, instruction: str, condition: str, scene: int) -> None:
        """What a person does between attempts."""
        from robolit.benchmarks.tabletop.shifts import make_episode

        for kind, name, offered in (("tabletop task", instruction, TASKS), ("tabletop condition", condition, SHIFTS)):
            if name not in offered:
                raise unknown(kind, name, offered)
        random = np.random.default_rng([self.config.seed, scene])
        episode = make_episode(TASKS[instruction], SHIFTS[condition], scene, LEVEL, random)
        self._simulation.reset(episode, int(random.integers(2**32)))
        self.succeeded = False

    def connect(self, calibrate: bool = True) -> None:
        """Sets up a first scene."""
        self.arrange(next(iter(TASKS)), CLEAN, 0)
        self.is_connected = True

    def get_observation(self) -> dict[str, Any]:
        """Each channel of the state, and each camera's RGB bytes (height, width, 3)."""
        state = dict(zip(STATE, self._simulation.state().tolist(), strict=True))
        return state | self._simulation.images(tasks.CAMERAS)

    def send_action(self, action: dict[str, Any]) -> dict[str, Any]:
        """One step of the simulation, with each channel from -1 to 1."""
        if action.keys() <= set(STATE):  # As it ends, LeRobot's rollout asks for the first pose again.
            return {}
        self.succeeded = self._simulation.step(np.array([action[name] for name in ACTION]))
        return action

    def disconnect(self) -> None:
        """Nothing can fall."""
        self.is_connected = False

    def hold(self) -> None:
        """It never moves by itself."""

    def calibrate(self) -> None:
        """It has no motors to calibrate."""

    def configure(self) -> None:
        """Nor any to configure."""
