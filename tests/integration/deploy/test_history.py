"""A history of frames, and ACT's ensembling, on every way to a robot. Each is held to LeRobot's own rollout."""

import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins
from websockets.sync.client import connect

import robolit
from robolit import RobolitError
from robolit.deploy import openpi
from robolit.deploy.controller import Controller, Pace
from robolit.evaluation.config import EvalConfig
from robolit.policy.history import History
from robolit.policy.protocol import Query
from robolit.policy.run import find_checkpoint
from robolit.workflows.eval_policies import as_eval_policy
from tests.integration.deploy.test_server import client
from tests.integration.hosts.test_visuomotor import POLICIES, SIZE, TASK, save_lerobot_policy, write_data
from tests.integration.plugin.test_lerobot import as_batch

SEED, RANDOM = 5, np.random.default_rng(0)
LOOKS = [
    (
        {name: RANDOM.integers(256, size=(*SIZE, 3), dtype="uint8") for name in ("front", "wrist")},
        RANDOM.normal(3, 0.1, 4).astype("float32"),
    )
    for _ in range(8)
]
STEPWISE = {
    "history": POLICIES["diffusion-unusual"],  # Three frames, and a sampler that only its first noise decides.
    "ensembling": ("act", {"chunk_size": 4, "n_action_steps": 1, "temporal_ensemble_coeff": 0.3}),
}


def rollout(policy, before, after):
    policy.eval().reset()
    for look in LOOKS:
        torch.manual_seed(SEED)
        yield after(policy.select_action(before(as_batch(*look, TASK))))[0].numpy()


@pytest.fixture(scope="module", params=STEPWISE)
def case(request, tmp_path_factory):
    """A baseline that has learned next to nothing since its checkpoint, and the actions that LeRobot gives for that."""
    root = tmp_path_factory.mktemp("history")
    expected = np.stack(list(rollout(*save_lerobot_policy(root / "mine/pretrained_model", *STEPWISE[request.param]))))
    options = {"recipe": "baseline", "size": "tiny", "steps": 1, "batch_size": 2, "lr": 1e-12, "train_backbone": False}
    run = robolit.train(write_data(root / "data"), root / "run", start_from=str(root / "mine"), **options).run
    return run, pytest.approx(expected, abs=1e-4)


def test_predict_gives_an_action_at_each_step_and_forgets_what_it_refused(case):
    run, expected = case
    (policy := robolit.load(run)).warm_up()
    for _ in range(2):
        actions = []
        for images, state in LOOKS:
            with pytest.raises(RobolitError, match="not finite"):
                policy.predict(images, state * np.nan, TASK)
            actions += list(policy.predict(images, state, TASK, SEED))
        assert np.stack(actions) == expected
        policy.reset()
    assert policy.predict(images | {"front": None}, state, TASK).shape == policy.predict(images, state, TASK).shape


def test_serve_keeps_each_clients_own(case):
    run, expected = case
    requests = [{"images": images, "state": state, "prompt": TASK, "seed": SEED} for images, state in LOOKS]
    with robolit.serve(run, port=0, limit_scale=math.inf) as server, client(server) as ask, client(server) as other:
        assert np.vstack([(ask(x), other(y))[0] for x, y in zip(requests, requests[::-1], strict=True)]) == expected
        assert np.vstack([ask(x | {"step": step}) for step, x in enumerate(requests)]) == expected
        with connect(server.url, proxy=None) as socket:
            assert openpi.unpack(socket.recv())["execute_steps"] == 1


def test_a_trials_controller_keeps_it_though_the_camera_reuses_its_frame(case):
    run, expected = case
    policy, buffers, actions = robolit.load(run), {name: x.copy() for name, x in LOOKS[0][0].items()}, []
    with ThreadPoolExecutor(1) as thinker:
        controller = Controller(policy, SimpleNamespace(wait=lambda: None), Pace.of([policy], 0), thinker)
        for images, state in LOOKS:
            for name, image in images.items():
                buffers[name][:] = image
            actions.append(controller(Query(buffers, state, TASK, SEED)))
    assert np.stack(actions) == expected


def test_eval_asks_for_it_under_the_benchmarks_camera_names(case, tmp_path):
    run, expected = case
    policy = as_eval_policy(run, EvalConfig(tmp_path)).with_cameras({"front": "FRONT", "wrist": "WRIST"})
    history, every = History(policy.history), policy.execute_steps
    queries = [
        history(Query({name.upper(): x for name, x in images.items()}, state, TASK, SEED, step=step))
        for step, (images, state) in enumerate(LOOKS)
    ]
    assert np.vstack([policy.predict_batch([x])[0][:every] for x in queries[::every]])[: len(LOOKS)] == expected


def test_the_plugin_keeps_it_and_tells_lerobot(case):
    run, expected = case
    register_third_party_plugins()
    policy = get_policy_class("lit").from_pretrained(folder := find_checkpoint(run).folder, limit_scale=math.inf)
    for _ in range(2):
        assert np.stack(list(rollout(policy, *make_pre_post_processors(policy.config, folder)))) == expected
    has_history = robolit.load(run).config.host == "diffusion"
    assert policy.supports_rtc() != has_history and policy.config.n_obs_steps == (3 if has_history else 1)
