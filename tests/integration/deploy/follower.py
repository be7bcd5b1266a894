"""A position-controlled LeRobot robot that goes most of the way to each target, and falls when its torque is cut."""

from dataclasses import dataclass

import numpy as np
from lerobot.robots import Robot, RobotConfig

JOINTS = ["lift.pos", "gripper.pos", "wheel.vel"]
EVENTS = []  # each action sent, as a list, and then "held" or "fell"


@RobotConfig.register_subclass("test_limp")
@dataclass(kw_only=True)
class LimpConfig(RobotConfig):
    use_degrees: bool = True
    camera_fails: bool = False  # as soon as the wheel turns


@RobotConfig.register_subclass("test_follower")
@dataclass(kw_only=True)
class FollowerConfig(LimpConfig):
    disable_torque_on_disconnect: bool = True


class Follower(Robot):
    name, is_calibrated, is_connected = "follower", True, False
    calibrate = configure = None
    action_features = dict.fromkeys(reversed(JOINTS), float)
    observation_features = action_features | {"front": (32, 32, 3)}

    def __init__(self, config):
        super().__init__(config)
        self.config, self.state = config, np.array([-20.0, 0, 0])

    def connect(self, calibrate=True):
        self.is_connected = True

    def get_observation(self):
        if self.config.camera_fails and EVENTS and EVENTS[-1][2] > 0:
            raise TimeoutError("The camera gave no frame.")
        return dict(zip(JOINTS, self.state, strict=True)) | {"front": np.zeros((32, 32, 3), "uint8")}

    def send_action(self, action):
        EVENTS.append([action[name] for name in JOINTS])
        self.state += 0.8 * (EVENTS[-1] - self.state)
        return action

    def disconnect(self):
        self.is_connected = False
        EVENTS.append("fell" if getattr(self.config, "disable_torque_on_disconnect", True) else "held")


Limp = Follower
