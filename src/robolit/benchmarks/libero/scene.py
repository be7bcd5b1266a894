"""One LIBERO task in the simulator: LeRobot's frames and states, without the work that nobody reads."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from robolit.benchmarks.libero.control import HeldAction
from robolit.benchmarks.libero.tasks import CAMERAS, FPS, SETTLING_STEPS
from robolit.benchmarks.opengl import mujoco
from robolit.benchmarks.rendering import Cameras
from robolit.errors import RobolitError

STAND_STILL = np.array([0, 0, 0, 0, 0, 0, -1.0])
STATE_SENSORS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")


def _axis_angle(quaternion: np.ndarray) -> np.ndarray:
    """Not folded into [0, pi]: the gripper points down, so folding would put a jump into most episodes."""
    quaternion = quaternion.astype(np.float32)
    cosine = np.clip(quaternion[3], -1, 1)
    sine = np.sqrt(1 - cosine * cosine)
    return quaternion[:3] * (2 * np.arccos(cosine) / sine if sine > 1e-10 else 0)


class Scene:
    """The scene of a BDDL file, drawn at `size` pixels square."""

    def __init__(self, libero: Any, definition: Path, size: int, draft: bool) -> None:
        """`libero` is the module that `loading` gives."""
        from robosuite.utils.observables import Observable, sensor

        self._wrapper = libero.ControlEnv(
            str(definition), use_camera_obs=False, has_offscreen_renderer=False, hard_reset=False, control_freq=FPS
        )
        self.env = self._wrapper.env
        (self.robot,) = self.env.robots
        self.model, self.data = self.env.sim.model._model, self.env.sim.data._data
        options = mujoco.MjvOption()
        options.geomgroup[0] = 0  # Collision shapes.
        self.cameras = Cameras(self.model, CAMERAS.values(), size, draft, options)
        self._held = HeldAction(self.robot, self.model, self.data)
        self.steps = 0

        @sensor(modality="image")
        def capture(_: dict[str, Any]) -> float:
            self.cameras.capture(self.data)
            return 0.0

        for name in self.env.observation_names - set(STATE_SENSORS):
            self.env.modify_observable(name, "enabled", False)
        # robosuite samples a substep before the step ends. A sensor on its timer sees what its cameras would.
        self.env.add_observable(Observable("capture", capture, sampling_rate=FPS))

    def start(self, state: np.ndarray, seed: int) -> None:
        """Starts from a flattened simulator state, and lets it settle."""
        self.place_fixtures(seed)
        self.set_state(state)
        self.settle()

    def place_fixtures(self, seed: int) -> None:
        """A soft reset. A start state leaves the fixtures out, so the seed decides where they stand."""
        # The reset keeps the fingers' last target, which would tie an episode to the one before.
        self.robot.gripper.current_action = np.zeros(self.robot.gripper.dof)
        self._wrapper.seed(seed)
        self._wrapper.reset()

    def set_state(self, state: np.ndarray) -> None:
        """From a flattened simulator state: the time, the positions and the velocities."""
        if len(state) != (size := 1 + self.model.nq + self.model.nv):
            raise RobolitError(f"A start state of this task has {size} numbers, not {len(state)}.")
        self._wrapper.set_init_state(state)

    def settle(self) -> None:
        """Stands still for the protocol's first steps, which do not count."""
        # `step` has already computed all that the controller reads.
        self.robot.controller.sim = copy.copy(self.env.sim)
        self.robot.controller.sim.forward = lambda: None
        for _ in range(SETTLING_STEPS):
            self.step(STAND_STILL)
        self.steps = 0

    def step(self, action: np.ndarray) -> bool:
        """robosuite's step, bit for bit, with one pass of the dynamics a substep where it makes three."""
        for substep in range(int(self.env.control_timestep / self.env.model_timestep)):
            mujoco.mj_step1(self.model, self.data)
            if substep:
                self._held.apply(action)
            else:
                self.env._pre_action(action, policy_step=True)
            mujoco.mj_step2(self.model, self.data)
            self.env._update_observables()
        if self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise FloatingPointError("The simulation diverged.")  # MuJoCo would reset itself and go on.
        self.env._post_process()
        self.steps += 1
        return bool(self.env._check_success())

    def touches(self, root_body: str) -> bool:
        """Whether that body, or one that hangs from it, is in contact with any other thing."""
        roots = self.model.body_rootid[self.model.geom_bodyid[self.data.contact.geom]]
        return bool(((roots == self.model.body(root_body).id).sum(axis=1) == 1).any())

    def state(self) -> np.ndarray:
        """Shape (8,): the hand's position in metres, its axis-angle in radians, and both fingers in metres."""
        position, quaternion, fingers = (self.env._observables[name].obs for name in STATE_SENSORS)
        return np.concatenate([position, _axis_angle(quaternion), fingers]).astype(np.float32)

    def draw(self, camera: str) -> np.ndarray:
        """RGB bytes of shape (size, size, 3), not yet turned."""
        return self.cameras.draw(CAMERAS[camera])

    def images(self, cameras: Iterable[str]) -> dict[str, np.ndarray]:
        """Turned by 180 degrees, as in LeRobot and the Hub's datasets."""
        return {name: self.draw(name)[::-1, ::-1].copy() for name in cameras}

    def video_frame(self) -> np.ndarray:
        """The front camera's image."""
        return self.images(["image"])["image"]

    def close(self) -> None:
        """Frees the simulator and its OpenGL buffers."""
        self.cameras.close()
        self._wrapper.close()
