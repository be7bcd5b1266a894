"""The torques of robosuite's arm controller between two actions, bit for bit, without its bookkeeping.

Its own route looks up names and builds Jacobians anew 25 times a step, which takes longer than the physics.
"""

from typing import Any

import numpy as np

from robolit.benchmarks.opengl import mujoco


class HeldAction:
    """Sets the motors' torques in the substeps during which an action is held."""

    def __init__(self, robot: Any, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        from robosuite.utils import control_utils

        self._formulas, self._robot, self._model, self._data = control_utils, robot, model, data
        controller = robot.controller
        self._site = model.site(controller.eef_name).id
        self._positions, self._speeds = np.array(controller.qpos_index), np.array(controller.qvel_index)
        self._jacobian, self._inertia = np.zeros((6, model.nv)), np.zeros((model.nv, model.nv))
        self._motors, self._limits = np.array(robot._ref_joint_actuator_indexes), robot.torque_limits
        self._fingers = np.array([model.actuator(name).id for name in robot.gripper.actuators])
        low, high = model.actuator_ctrlrange[self._fingers].T
        self._finger_middle, self._finger_reach = 0.5 * (high + low), 0.5 * (high - low)

    def _torques(self) -> np.ndarray:
        data, formulas, goal = self._data, self._formulas, self._robot.controller
        moving, turning = self._jacobian[:3], self._jacobian[3:]
        mujoco.mj_jacSite(self._model, data, moving, turning, self._site)
        mujoco.mj_fullM(self._model, self._inertia, data.qM)
        turn = formulas.orientation_error(goal.goal_ori, data.site_xmat[self._site].reshape(3, 3))
        force = (goal.goal_pos - data.site_xpos[self._site]) * goal.kp[:3] - moving.dot(data.qvel) * goal.kd[:3]
        torque = turn * goal.kp[3:] - turning.dot(data.qvel) * goal.kd[3:]

        # The arrays' layouts are robosuite's, since they decide the order in which BLAS adds.
        whole, moving, turning = (x[:, self._speeds] for x in (self._jacobian, moving, turning))
        inertia = self._inertia[self._speeds][:, self._speeds]
        _, for_force, for_torque, nullspace = formulas.opspace_matrices(inertia, whole, moving, turning)
        wrench = np.concatenate([for_force.dot(force), for_torque.dot(torque)])
        joints, speeds = data.qpos[self._positions], data.qvel[self._speeds]
        posture = formulas.nullspace_torques(inertia, nullspace, goal.initial_joint, joints, speeds, 10)
        return whole.T.dot(wrench) + data.qfrc_bias[self._speeds] + posture

    def apply(self, action: np.ndarray) -> None:
        """For a substep after the first, in which robosuite's controller took its goal from `action`."""
        self._data.ctrl[self._motors] = np.minimum(np.maximum(self._torques(), self._limits[0]), self._limits[1])
        closing = self._robot.gripper.format_action(action[6:])
        self._data.ctrl[self._fingers] = self._finger_middle + self._finger_reach * closing
