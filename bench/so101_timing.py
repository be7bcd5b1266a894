"""On an SO-101's 640 x 480 frames: a chunk's time beside ACT's, and the gaps between a trial's commands.

OMP_NUM_THREADS=1 python bench/so101_timing.py RUN

ACT is LeRobot's, at its default size and with random weights. For the gaps, each chunk is made to take 0.3 s.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.modeling_act import ACTConfig, ACTPolicy
from lerobot.robots import Robot, RobotConfig

import robolit
from robolit.deploy.arm import Arm
from robolit.deploy.controller import Controller, Pace
from robolit.policy.protocol import Query

TURNS, THINKING_SECONDS, TRIAL_SECONDS = 10, 0.3, 20
policy = robolit.load(sys.argv[1], device="cpu")
names, fps, task = policy.limits.names, policy.config.fps, policy.config.instructions[0]
state, sent_at = np.float32(policy.limits.start), []
images = {name: np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype="uint8") for name in policy.cameras}


def chunk_times():
    """ACT is spared the conversion and the normalising of its frames, which ours is not."""
    batch = {f"observation.images.{name}": torch.tensor(x).permute(2, 0, 1)[None] / 255 for name, x in images.items()}
    inputs = dict.fromkeys(batch, PolicyFeature(FeatureType.VISUAL, (3, 480, 640)))
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, state.shape)
    outputs = {"action": PolicyFeature(FeatureType.ACTION, state.shape)}
    config = ACTConfig(input_features=inputs, output_features=outputs, device="cpu", pretrained_backbone_weights=None)
    act, batch = ACTPolicy(config).eval(), batch | {"observation.state": torch.tensor(state)[None]}
    calls = {"ACT": lambda: act.predict_action_chunk(batch), "ours": lambda: policy.predict(images, state, task)}
    seconds = {name: [] for name in calls}
    for _ in range(TURNS):
        for name, call in calls.items():
            start = time.process_time()
            call()
            seconds[name].append(time.process_time() - start)
    theirs, ours = map(statistics.median, seconds.values())
    print(f"A chunk: ACT {1e3 * theirs:.0f} ms, ours {1e3 * ours:.1f} ms, which is {ours / theirs:.3f} of it")


@RobotConfig.register_subclass("stopwatch")
@dataclass(kw_only=True)
class StopwatchConfig(RobotConfig):
    pass


class Stopwatch(Robot):
    """A robot that is always where it was last sent, and notes when that was."""

    name, is_calibrated, is_connected = "stopwatch", True, True
    calibrate = configure = connect = disconnect = None
    action_features = observation_features = dict.fromkeys(names, float)

    def get_observation(self):
        return dict(zip(names, state, strict=True))

    def send_action(self, action):
        sent_at.append(time.monotonic())
        state[:] = [action[name] for name in names]


def gaps():
    quick, arm = policy.predict_batch, Arm(StopwatchConfig(), names, fps)

    def slow(queries):
        end, chunks = time.monotonic() + THINKING_SECONDS, quick(queries)
        time.sleep(max(end - time.monotonic(), 0))
        return chunks

    policy.predict_batch = slow
    with ThreadPoolExecutor(1) as thinker:
        controller = Controller(policy, arm, Pace.of([policy], 1.2 * THINKING_SECONDS), thinker)  # as a trial sets it
        for _ in range(round(TRIAL_SECONDS * fps)):
            arm.move(controller(Query(images, list(arm.observe().values()), task)), policy.limits)
    periods = np.diff(sent_at) * fps
    print(f"Between {len(sent_at)} commands: median {np.median(periods):.2f} periods, longest {periods.max():.2f}")


chunk_times()
gaps()
