"""The tabletop's physics."""

import mujoco
import numpy as np

from robolit.benchmarks.tabletop.layout import Layout
from robolit.benchmarks.tabletop.tasks import FPS, PLATE_RADIUS, PLATES, THINGS, Task, Thing

SUBSTEPS = 25
FULL_STEP = np.array([0.04, 0.04, 0.04, 0.25])  # what an action of 1 asks for: metres, and radians of yaw
LOWEST, HIGHEST = np.array([-0.28, -0.33, 0.012, -1.6]), np.array([0.28, 0.33, 0.34, 1.6])
FINGER_TRAVEL = 0.045

# Without several contacts and rolling friction, a can would rock on a plate for ever.
# The hand's origin is between its fingertips. Cameras see the geom groups 0 and 1; only 0 casts a shadow.
SCENE = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="{timestep}" integrator="implicitfast" cone="elliptic" impratio="10">
    <flag multiccd="enable"/>
  </option>
  <default>
    <geom solref="0.01 1" condim="6" friction="1 0.005 0.002"/>
    <default class="hand">
      <geom type="box" rgba="0.72 0.74 0.78 1" contype="2" conaffinity="1" mass="0.1"/>
      <joint armature="0.1"/>
      <position kp="4000" dampratio="1" forcerange="-40 40"/>
      <default class="finger">
        <geom size="0.011 0.004 0.035" rgba="0.55 0.58 0.65 1" friction="1.5 0.02" mass="0.03"/>
        <joint type="slide" range="0 {travel}"/>
        <position kp="300" forcerange="-6 6"/>
      </default>
    </default>
  </default>
  <worldbody>
    <light pos="0.25 0.3 1.6" diffuse="0.62 0.62 0.62" specular="0.12 0.12 0.12" ambient="0.42 0.42 0.42"/>
    <camera name="front" pos="0.46 0 0.6" xyaxes="0 1 0 -0.77 0 0.638" fovy="40"/>
    <geom name="surface" type="box" size="0.36 0.45 0.02" pos="0 0 -0.02" group="1"/>
    <geom name="room" type="plane" size="0 0 1" pos="0 0 -0.5" group="1"/>
    <body name="hand" childclass="hand" gravcomp="1">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <joint name="yaw" axis="0 0 1"/>
      <camera name="wrist" pos="0.05 0 0.085" xyaxes="0 1 0 -0.966 0 0.259" fovy="100"/>
      <geom size="0.014 0.054 0.01" pos="0 0 0.072"/>
      <geom type="cylinder" size="0.014 0.06" pos="0 0 0.14" contype="0" conaffinity="0"/>
      <body name="left" gravcomp="1">
        <joint name="left" class="finger" axis="0 1 0"/>
        <geom name="left" class="finger" pos="0 0.004 0.027"/>
      </body>
      <body name="right" gravcomp="1">
        <joint name="right" class="finger" axis="0 -1 0"/>
        <geom name="right" class="finger" pos="0 -0.004 0.027"/>
      </body>
    </body>
    {things}
  </worldbody>
  <equality><joint joint1="left" joint2="right" solref="0.01 1"/></equality>
  <actuator>
    <position class="hand" joint="x"/><position class="hand" joint="y"/><position class="hand" joint="z"/>
    <position class="hand" joint="yaw"/>
    <position class="finger" joint="left"/><position class="finger" joint="right"/>
  </actuator>
</mujoco>
"""


def body(name: str, thing: Thing, pose: np.ndarray) -> str:
    """A thing as MuJoCo's XML, standing on the table at an x, a y and a yaw. Plates are fixed there."""
    x, y, yaw = pose
    size, colour = (" ".join(map(str, numbers)) for numbers in (thing.size, thing.colour))
    return (
        f'<body name="{name}" pos="{x} {y} {thing.size[-1]}" euler="0 0 {yaw}">{"<freejoint/>" * (name not in PLATES)}'
        f'<geom name="{name}" type="{thing.shape}" size="{size}" rgba="{colour} 1" mass="0.05"/></body>'
    )


def _touching(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> set[str]:
    pairs = data.contact.geom
    return {model.geom(other).name for other in pairs[pairs[:, ::-1] == model.geom(name).id]}


def is_placed(model: mujoco.MjModel, data: mujoco.MjData, task: Task, radius: float) -> bool:
    """Whether the task's object rests on its plate, within `radius` metres of the middle, and no finger touches it."""
    offset, touching = data.body(task.item).xpos - data.body(task.plate).xpos, _touching(model, data, task.item)
    at_rest = np.linalg.norm(data.body(task.item).cvel[3:]) < 0.05
    return bool(
        np.hypot(*offset[:2]) < radius and task.plate in touching and at_rest and not touching & {"left", "right"}
    )


class World:
    """One episode's model and state. It compiles in milliseconds, so no episode inherits anything."""

    def __init__(self, task: Task, layout: Layout, start: np.ndarray) -> None:
        things = "".join(body(name, THINGS[name], pose) for name, pose in layout.items())
        scene = SCENE.format(timestep=1 / FPS / SUBSTEPS, travel=FINGER_TRAVEL, things=things)
        self.task, self.model = task, mujoco.MjModel.from_xml_string(scene)
        self.data = mujoco.MjData(self.model)
        self.data.qpos[:6] = self.data.ctrl[:] = [*start, FINGER_TRAVEL, FINGER_TRAVEL]
        mujoco.mj_forward(self.model, self.data)

    def state(self) -> np.ndarray:
        """Shape (5,): the hand's position in metres, its yaw in radians, and the fingers' opening in metres."""
        return np.append(self.data.qpos[:4], self.data.qpos[4:6].sum()).astype(np.float32)

    def position(self, name: str) -> np.ndarray:
        """A thing's centre, of shape (3,), in metres."""
        return self.data.body(name).xpos

    def touching(self) -> set[str]:
        """The names of what the task's object touches."""
        return _touching(self.model, self.data, self.task.item)

    def step(self, action: np.ndarray) -> None:
        """Moves by a share of FULL_STEP, each from -1 to 1. A positive fifth number closes the fingers."""
        action, held = np.clip(action, -1, 1), self.data.ctrl[:4].copy()
        # From the last target, so that it does not drift; but never far into an obstacle.
        held = held.clip(self.data.qpos[:4] - FULL_STEP / 2, self.data.qpos[:4] + FULL_STEP / 2)
        target = (held + action[:4] * FULL_STEP).clip(LOWEST, HIGHEST)
        self.data.ctrl[4:] = FINGER_TRAVEL * (action[4] <= 0)
        for waypoint in np.linspace(held, target, SUBSTEPS + 1)[1:]:
            self.data.ctrl[:4] = waypoint
            mujoco.mj_step(self.model, self.data)
        mujoco.mj_forward(self.model, self.data)

    def succeeded(self) -> bool:
        """The object rests on the plate, its centre within the rim, and the fingers have let go."""
        return is_placed(self.model, self.data, self.task, PLATE_RADIUS)
