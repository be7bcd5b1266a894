"""The SO-101's kinematics, with each joint's zero in the middle of its range, as LeRobot calibrates it.

The dimensions are those of The Robot Studio's design (SO-ARM100, Apache-2.0). The SO-100 has the same links.
"""

from math import pi
from typing import NamedTuple


class Joint(NamedTuple):
    """A joint that turns about its own z.

    Attributes:
        place: Its origin in the frame of the link before it, in metres.
        angles: Its rotation there, in radians about the fixed x, y and z.
        limits: Its least and greatest angle, in radians.
    """

    place: tuple[float, float, float]
    angles: tuple[float, float, float]
    limits: tuple[float, float] = (0.0, 0.0)


JOINTS = {
    "shoulder_pan": Joint((0.0388353, 0, 0.0624), (pi, 0, -pi), (-1.91986, 1.91986)),
    "shoulder_lift": Joint((-0.0303992, -0.0182778, -0.0542), (-pi / 2, -pi / 2, 0), (-1.74533, 1.74533)),
    "elbow_flex": Joint((-0.11257, -0.028, 0), (0, 0, pi / 2), (-1.69, 1.69)),
    "wrist_flex": Joint((-0.1349, 0.0052, 0), (0, 0, -pi / 2), (-1.65806, 1.65806)),
    "wrist_roll": Joint((0, -0.0611, 0.0181), (pi / 2, 0.0486795, pi), (-2.74385, 2.84121)),
    "gripper": Joint((0.0202, 0.0188, -0.0234), (pi / 2, 0, 0), (-0.174533, 1.74533)),
}
# The fixed finger's tip, on the link that wrist_roll turns.
TIP = Joint((-0.0079, -0.000218121, -0.0981274), (0, pi, 0))
