"""One LIBERO task in the simulator: LeRobot's frames and states, without the work that nobody reads."""

import copy
import logging
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from robolit.benchmarks.libero.tasks import CAMERAS, FPS, SETTLING_STEPS, Task
from robolit.benchmarks.opengl import mujoco
from robolit.benchmarks.rendering import Cameras
from robolit.errors import RobolitError

STAND_STILL = np.array([0, 0, 0, 0, 0, 0, -1.0])
STATE_SENSORS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")


def import_libero(assets: Path) -> Any:
    logging.getLogger("robosuite_logs").disabled = True
    with warnings.catch_warnings(action="ignore"):
        import libero.libero

        # LIBERO has no setting for this: it reads its own folder, or goes to the Hub.
        libero.libero._assets_path_cache = str(assets)
        from libero.libero.envs import env_wrapper
    return env_wrapper


def _axis_angle(quaternion: np.ndarray) -> np.ndarray:
    """Not folded into [0, pi]: the gripper points down, so folding would put a jump into most episodes."""
    quaternion = quaternion.astype(np.float32)
    cosine = np.clip(quaternion[3], -1, 1)
    sine = np.sqrt(1 - cosine * cosine)
    return quaternion[:3] * (2 * np.arccos(cosine) / sine if sine > 1e-10 else 0)


class Scene:
    def __init__(self, task: Task, assets: Path, size: int, draft: bool) -> None:
        self._wrapper = import_libero(assets).ControlEnv(
            str(task.definition),
            use_camera_obs=False,
            has_offscreen_renderer=False,
            hard_reset=False,
            control_freq=FPS,
        )
        from robosuite.utils.observables import Observable, sensor

        self._env = self._wrapper.env
        self.model, self.data = self._env.sim.model._model, self._env.sim.data._data
        options = mujoco.MjvOption()
        options.geomgroup[0] = 0  # Collision shapes.
        self._cameras = Cameras(self.model, CAMERAS.values(), size, draft, options)

        @sensor(modality="image")
        def capture(_: dict[str, Any]) -> float:
            self._cameras.capture(self.data)
            return 0.0

        for name in self._env.observation_names - set(STATE_SENSORS):
            self._env.modify_observable(name, "enabled", False)
        # robosuite samples a substep before the step ends. A sensor on its timer sees what its cameras would.
        self._env.add_observable(Observable("capture", capture, sampling_rate=FPS))

    def reset(self, start: np.ndarray, seed: int) -> None:
        """The seed places the fixtures, which a start state leaves out."""
        if len(start) != (size := 1 + self.model.nq + self.model.nv):
            raise RobolitError(f"A start state of this task has {size} numbers, not {len(start)}.")
        (robot,) = self._env.robots
        # A soft reset keeps the fingers' last target, which would tie an episode to the one before.
        robot.gripper.current_action = np.zeros(robot.gripper.dof)
        self._wrapper.seed(seed)
        self._wrapper.reset()
        self._wrapper.set_init_state(start)
        # `step` has already computed all that the controller reads.
        robot.controller.sim = copy.copy(self._env.sim)
        robot.controller.sim.forward = lambda: None
        for _ in range(SETTLING_STEPS):
            self.step(STAND_STILL)

    def step(self, action: np.ndarray) -> bool:
        """robosuite's step, bit for bit, with one pass of the dynamics a substep where it makes three."""
        for substep in range(int(self._env.control_timestep / self._env.model_timestep)):
            mujoco.mj_step1(self.model, self.data)
            self._env._pre_action(action, policy_step=substep == 0)
            mujoco.mj_step2(self.model, self.data)
            self._env._update_observables()
        self._env._post_process()
        return bool(self._env._check_success())

    def state(self) -> np.ndarray:
        position, quaternion, fingers = (self._env._observables[name].obs for name in STATE_SENSORS)
        return np.concatenate([position, _axis_angle(quaternion), fingers]).astype(np.float32)

    def images(self, cameras: Iterable[str]) -> dict[str, np.ndarray]:
        """Turned by 180 degrees, as in LeRobot and the Hub's datasets."""
        return {name: self._cameras.draw(CAMERAS[name])[::-1, ::-1].copy() for name in cameras}

    def close(self) -> None:
        self._cameras.close()
        self._wrapper.close()
