"""Our runs in LeRobot's rollout command and policy server."""

import json
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.inference import ExecutionMode, FeatureSpec, ObservationSnapshot
from lerobot.policies import RTCConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins

import robolit
from robolit import RobolitError
from robolit.benchmarks.tabletop.robot import TabletopRobot
from robolit.deploy.safety import Guard
from robolit.policy.run import find_checkpoint
from robolit.policy.trained import TrainedPolicy
from tests.integration.deploy.test_server import IMAGES, STATE
from tests.integration.plugin.test_lerobot import as_batch

register_third_party_plugins()


def test_real_time_chunking_follows_the_last_chunk_and_cameras_can_be_absent(toy_run):
    folder = find_checkpoint(toy_run).folder
    policy = get_policy_class("lit").from_pretrained(folder, limit_scale=float("inf"))
    before, after = make_pre_post_processors(policy.config, folder)
    batch = before(as_batch({"front": IMAGES["front"]}, np.float32(STATE), "lift it"))
    with pytest.raises(RobolitError, match="absent_cameras"):
        policy.predict_action_chunk(batch)
    policy.config.absent_cameras, policy.config.rtc_config = ["wrist"], RTCConfig(execution_horizon=3)
    torch.manual_seed(0)
    free = policy.predict_action_chunk(batch)
    wanted = robolit.load(toy_run).predict(IMAGES | {"wrist": None}, STATE, "lift it", seed=0)
    np.testing.assert_allclose(after(free)[0], wanted, atol=1e-4)
    torch.manual_seed(0)
    guided = policy.predict_action_chunk(batch, inference_delay=2, prev_chunk_left_over=free[:, :3] + 0.5)
    assert (guided - free)[0, :2].min() > 0.1 and (guided - free)[0, 3].abs().max() < 0.1


def test_only_the_user_can_trust_code_or_lift_the_limits(toy_run, tmp_path, monkeypatch):
    folder, trusted, load = shutil.copytree(find_checkpoint(toy_run).folder, tmp_path / "policy"), [], robolit.load
    monkeypatch.setattr(
        "lerobot_policy_lit.modeling_lit.TrainedPolicy",
        lambda *given: trusted.append(given[2]) or TrainedPolicy(*given),
    )
    stored = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(stored | {"trust_code": True, "limit_scale": 1e9}))
    overstep = []
    for flags in ([], ["--policy.trust_code=true", "--policy.limit_scale=inf"]):
        monkeypatch.setattr("sys.argv", ["lerobot-rollout", *flags])
        config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[x.replace("policy.", "") for x in flags])
        policy = get_policy_class("lit").from_pretrained(folder, config=config)
        before, after = make_pre_post_processors(config, folder)
        torch.manual_seed(0)
        actions = [after(policy.select_action(before(as_batch(IMAGES, np.float32(STATE), "lift")))) for _ in range(4)]
        overstep.append((np.abs(np.diff(torch.cat(actions), axis=0)) - load(folder).limits.step).max())
    assert trusted == [False, True] and overstep[0] < 1e-4 < overstep[1]


@pytest.mark.parametrize(
    "inference", [["--inference.type=sync"], ["--inference.type=rtc", "--inference.rtc.execution_horizon=3"]]
)
def test_lerobot_rollout_drives_a_robot(tabletop_runs, inference, monkeypatch, tmp_path):
    from lerobot.scripts import lerobot_rollout

    sent, send = [], TabletopRobot.send_action
    monkeypatch.setattr(TabletopRobot, "send_action", lambda robot, action: sent.append(action) or send(robot, action))
    robot = ["--robot.type=tabletop", f"--robot.calibration_dir={tmp_path}", "--fps=10", "--duration=3"]
    policy = [f"--policy.path={find_checkpoint(tabletop_runs[1]).folder}", "--device=cpu", "--task=lift it"]
    monkeypatch.setattr("sys.argv", ["lerobot-rollout", "--play_sounds=false", *robot, *policy, *inference])
    monkeypatch.setattr("signal.signal", lambda *_: None)  # It would keep pytest's Ctrl-C.
    lerobot_rollout.main()
    assert len({action["dx.vel"] for action in sent if "dx.vel" in action}) > 1


@pytest.mark.parametrize("mode", ["chunk", "rtc_guided"])
def test_lerobots_client_gets_the_actions_of_predict_from_lerobots_server(toy_run, mode):
    from lerobot.inference import ChunkRequest, RemoteInferenceConfig
    from lerobot.policies.rtc.action_queue import QueueSnapshot
    from lerobot.remote_inference.client import RemoteClient
    from lerobot.remote_inference.configs import ExecutionConfig, ModelConfig, ServerConfig
    from lerobot.remote_inference.deployment import load_deployment
    from lerobot.remote_inference.server import PolicyServer, SessionWorker
    from lerobot.transport import ZenohConfig, ZenohTransport

    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"tcp/127.0.0.1:{free.getsockname()[1]}"
    seen = {f"observation.images.{name}": x for name, x in IMAGES.items()} | {"observation.state": np.float32(STATE)}
    features = [
        FeatureSpec(key, x.shape, x.dtype.name, kind="rgb" if x.ndim == 3 else "tensor", semantics="toy")
        for key, x in seen.items()
    ]
    action, names = FeatureSpec("action", (3,), "float32", semantics="toy"), {"deployment": "toy", "semantics": "toy"}
    config = ServerConfig(
        model=ModelConfig(str(find_checkpoint(toy_run).folder), device="cpu", tf32=None),
        execution=ExecutionConfig([mode], 10, RTCConfig(execution_horizon=3)),
        zenoh=ZenohConfig(listen_endpoints=[endpoint]),
        features=features,
        action_feature=action,
        **names,
    )
    with pytest.raises(SystemExit, match="action_fps=10"):
        load_deployment(replace(config, execution=replace(config.execution, action_fps=30)))
    runner, identity = load_deployment(config)
    server = PolicyServer(SessionWorker(runner, artifact_identity=identity, **names), ZenohTransport(config.zenoh))
    policy = robolit.load(toy_run)
    wanted = Guard.of(policy).chunk(policy.predict(IMAGES, STATE, "lift it", seed=5), STATE)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.serve)
        try:
            client = RemoteClient.connect(RemoteInferenceConfig(endpoint=endpoint, mode=mode, **names))
            client.admit(
                features=tuple(features), action_feature=action, semantics="toy", action_interval=0.1, mode=mode
            )
            observation = ObservationSnapshot(
                seen, time.monotonic(), "lift it", observation_id="first", action_cursor=0
            )
            nothing_queued = QueueSnapshot(0, 0, 0, None, None, ())
            torch.manual_seed(5)
            chunk = client.infer(ChunkRequest(observation, nothing_queued, "first", 0, ExecutionMode(mode), 0, 0))
            client.close()
        finally:
            server.stop()
    np.testing.assert_allclose(chunk.canonical_actions, wanted[: 2 if mode == "chunk" else 4], atol=1e-4)
