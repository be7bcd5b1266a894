"""The arm's physics: its real joints under position servos, with boxes for its parts."""

import mujoco
import numpy as np

from robolit.benchmarks.so101.scene import BASE, FPS, LIMITS, PLATE_RADIUS, TASK, THINGS, Layout
from robolit.benchmarks.tabletop.world import body, is_placed
from robolit.data.goals.so101 import JOINTS

SUBSTEPS = 10
TICK = 2 * np.pi / 4095  # of the encoders, in radians

# In each link's own frame. Only the two fingers touch anything.
PARTS = {
    "shoulder_pan": '<geom size="0.026 0.022 0.032" pos="-0.018 0 -0.035"/>',
    "shoulder_lift": '<geom size="0.066 0.014 0.022" pos="-0.056 -0.008 0.018"/>',
    "elbow_flex": '<geom size="0.074 0.013 0.02" pos="-0.067 0.003 0.018"/>',
    "wrist_flex": '<geom size="0.014 0.034 0.02" pos="0 -0.028 0.018" rgba="0.15 0.15 0.16 1"/>',
    "wrist_roll": """
      <geom size="0.028 0.022 0.018" pos="0 0 -0.02" mass="0.06"/>
      <geom name="left" class="finger" size="0.005 0.009 0.034" pos="-0.013 0 -0.07"/>
      <site name="grasp" pos="0.013 0 -0.094"/>
      <camera name="wrist" pos="0.004 0.06 -0.025" xyaxes="1 0 0 0 0.866 -0.5" fovy="70"/>""",
    "gripper": '<geom name="right" class="finger" size="0.005 0.036 0.009" pos="-0.007 -0.045 0.0188"/>',
}
# The servos' gain and torque are near a Feetech STS3215's, so the arm lags and sags as a real one does.
SCENE = """
<mujoco>
  <compiler angle="radian" eulerseq="XYZ"/>
  <option timestep="{timestep}" integrator="implicitfast" cone="elliptic" impratio="10">
    <flag multiccd="enable"/>
  </option>
  <default>
    <geom solref="0.01 1" condim="6" friction="1 0.005 0.002"/>
    <default class="arm">
      <geom type="box" rgba="0.78 0.8 0.84 1" contype="0" conaffinity="0" mass="0.1"/>
      <joint armature="0.028" damping="0.6"/>
      <position kp="18" forcerange="-2.9 2.9"/>
      <default class="finger">
        <geom rgba="0.55 0.58 0.65 1" contype="2" conaffinity="1" friction="1.5 0.02" mass="0.015"/>
      </default>
    </default>
  </default>
  <worldbody>
    <light pos="0.25 0.3 1.6" diffuse="0.62 0.62 0.62" specular="0.12 0.12 0.12" ambient="0.42 0.42 0.42"/>
    <camera name="top" pos="0.25 0 0.52" xyaxes="0 1 0 -0.9 0 0.436" fovy="45"/>
    <geom name="surface" type="box" size="0.36 0.45 0.02" pos="0 0 -0.02" group="1"/>
    <geom name="room" type="plane" size="0 0 1" pos="0 0 -0.5" group="1"/>
    <body name="base" pos="{base}" childclass="arm">
      <geom size="0.04 0.045 0.03" pos="0.015 0 0.03"/>
      {arm}
    </body>
    {things}
  </worldbody>
  <actuator>{servos}</actuator>
</mujoco>
"""


def _numbers(values: tuple[float, ...] | np.ndarray) -> str:
    return " ".join(map(str, values))


def _arm() -> str:
    links = (
        f'<body name="{name}" pos="{_numbers(joint.place)}" euler="{_numbers(joint.angles)}">'
        f'<joint name="{name}" range="{_numbers(joint.limits)}"/>{PARTS[name]}'
        for name, joint in JOINTS.items()
    )
    return "".join(links) + "</body>" * len(JOINTS)


def in_lerobots_units(angles: np.ndarray) -> np.ndarray:
    """Six angles in radians as the encoders give them: in degrees, but the gripper from 0, shut, to 100."""
    ticks = np.round(angles / TICK) * TICK
    return np.append(np.degrees(ticks[:5]), 100 * (ticks[5] - LIMITS[0, 5]) / np.ptp(LIMITS[:, 5])).astype(np.float32)


class World:
    """One episode's model and state, from a layout and the six joints' angles in radians."""

    def __init__(self, layout: Layout, start: np.ndarray) -> None:
        things = "".join(body(name, THINGS[name], pose) for name, pose in layout.items())
        servos = "".join(f'<position class="arm" joint="{name}"/>' for name in JOINTS)
        parts = {"base": _numbers(BASE), "arm": _arm(), "things": things, "servos": servos}
        self.model = mujoco.MjModel.from_xml_string(SCENE.format(timestep=1 / FPS / SUBSTEPS, **parts))
        self.model.actuator_forcerange[5] /= 2  # LeRobot halves the gripper's torque.
        self.data = mujoco.MjData(self.model)
        self.data.qpos[:6] = self.data.ctrl[:] = start
        mujoco.mj_forward(self.model, self.data)

    def state(self) -> np.ndarray:
        """Shape (6,): the joints' positions, as `in_lerobots_units` gives them."""
        return in_lerobots_units(self.data.qpos[:6])

    def step(self, action: np.ndarray) -> None:
        """Sends the six servos their targets, in the state's units, and lets one period pass."""
        targets = np.append(np.radians(action[:5]), LIMITS[0, 5] + action[5] / 100 * np.ptp(LIMITS[:, 5]))
        self.data.ctrl[:] = targets.clip(*LIMITS)
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        mujoco.mj_forward(self.model, self.data)

    def succeeded(self) -> bool:
        """The block rests on the plate, its centre within the rim, and the fingers have let go."""
        return is_placed(self.model, self.data, TASK, PLATE_RADIUS)
