"""`lit-robust` for an arm that takes its joints' targets, against the simulated SO-101."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch

import robolit
from robolit.benchmarks.so101 import scene
from robolit.benchmarks.so101.world import World
from robolit.data.goals.so101 import TIP
from robolit.data.transforms import BatchSource, Draw
from robolit.training.batches import plain_batch
from robolit.training.experiment import Experiment
from tests.conftest import QUICK

ROBUST = {"recipe": "lit-robust", "wrist_cameras": ["wrist"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    robolit.collect(out := tmp_path_factory.mktemp("joints") / "data", benchmark="so101", episodes=3, size=48)
    return out


@pytest.fixture(scope="module")
def experiment(data):
    return Experiment.of(data, None, {})


def tip_of(state):
    world = World({}, np.radians(state))
    hand = world.data.body("wrist_roll")
    return world, hand.xpos + hand.xmat.reshape(3, 3) @ TIP.place


def test_it_is_the_default_if_there_is_a_wrist_camera(data, experiment):
    for found, parts in (
        (experiment, "cnn lit-robust"),
        (Experiment.of(data, None, {"cameras": ["top"]}), "compact lit"),
    ):
        assert [found.config.policy.host, found.config.policy.recipe.name] == parts.split()


def test_the_jacobian_is_the_simulators(experiment):
    states, joints = experiment.samples.dataset.states[::70], experiment.samples.hand.joints
    assert (joints.commands, joints.base_turns(states)) == ((0, 1, 2, 3, 4), (0,))
    for state, ours in zip(states, joints.jacobian(states), strict=True):
        (world, tip), theirs = tip_of(state), np.zeros((6, 6))
        mujoco.mj_jac(world.model, world.data, theirs[:3], theirs[3:], tip, world.model.body("wrist_roll").id)
        np.testing.assert_allclose(ours, theirs[:, :5], atol=1e-3)


def test_an_episode_that_begins_with_the_gripper_shut_has_one_grasp_low_over_the_table(experiment):
    hand = experiment.samples.hand
    firsts = [episode.rows.start for episode in experiment.samples.dataset.episodes]
    assert hand.reaching[firsts].all() and (np.diff(hand.closed.astype(int)) == 1).sum() == 3
    assert hand.position[hand.next_grasps[firsts], 2].max() < 0.03


def test_the_mount_is_found_and_a_displaced_arm_is_led_back_to_the_demonstration(experiment):
    samples, views = experiment.samples, replace(experiment.config.policy.recipe.transforms[0], share=1)
    rows = np.full(16, samples.hand.next_grasps[0] - 30)
    view = views.mount.view(samples.hand.position[rows[:1]], samples.hand.rotation[rows[:1]])
    camera = tip_of(samples.dataset.states[rows[0]])[0].data.camera("wrist")
    assert np.linalg.norm(view.eye[0].numpy() + scene.BASE - camera.xpos) < 0.04
    assert view.rays[0, :, 2].numpy() @ -camera.xmat.reshape(3, 3)[:, 2] > np.cos(np.radians(12))

    batch, frame = samples.batch(rows, "cpu"), samples.frames(rows[:1])["wrist"]
    batch = replace(batch, observation=replace(batch.observation, images={"wrist": frame.repeat(16, 1, 1, 1)}))
    moved = views(batch, BatchSource(samples, rows, Draw(torch.Generator().manual_seed(0), 16, slice(None))))
    states = samples.state_range.restore(moved.observation.state.numpy())
    ours, recorded = (samples.action_range.restore(x.actions.numpy()) for x in (moved, batch))
    away = states - samples.dataset.states[rows]
    assert np.mean([np.linalg.norm(tip_of(x)[1] - tip_of(x - y)[1]) for x, y in zip(states, away, strict=True)]) > 0.015
    np.testing.assert_allclose(ours[:, 0] - recorded[:, 0], away * (1 - 1 / samples.horizon), atol=1e-3)
    np.testing.assert_allclose(ours[:, -1], recorded[:, -1], atol=1e-3)


def test_the_same_motion_at_another_bearing_is_the_same_sample(experiment):
    samples, frame, rows = experiment.samples, experiment.config.policy.hand_frame, np.arange(0, 150, 10)
    here = samples.batch(rows, "cpu")
    turn = np.eye(6)[0] * 25
    state = samples.state_range.normalize(samples.dataset.states[rows] + turn)
    actions = samples.action_range.normalize(samples.action_range.restore(here.actions.numpy()) + turn)
    there = replace(
        here, observation=replace(here.observation, state=torch.tensor(state)), actions=torch.tensor(actions)
    )
    first, second = (frame(x, BatchSource(samples, rows)) for x in (here, there))
    torch.testing.assert_close(first.observation.state, second.observation.state, atol=1e-4, rtol=0)
    torch.testing.assert_close(first.actions, second.actions, atol=1e-3, rtol=0)
    assert torch.equal(first.actions[..., 5], here.actions[..., 5])  # The gripper's target stays as it is.
    ahead = frame.positions(first.goal, samples.hand, rows)
    np.testing.assert_allclose(ahead, samples.hand.position[rows + samples.horizon], atol=1e-4)


def test_a_loaded_policy_gives_targets_in_the_robots_units(data, experiment, tmp_path):
    options = QUICK | ROBUST | {"horizon": experiment.samples.horizon}
    policy, samples = robolit.load(robolit.train(data, tmp_path, **options).run), experiment.samples
    frames = samples.frames(rows := np.array([40]))
    learnt = plain_batch(policy.model, samples, rows, frames).actions
    policy.host._chunk = lambda _: learnt
    images = {name: x[0].permute(1, 2, 0).numpy() for name, x in frames.items()}
    chunk = policy.predict(images, samples.dataset.states[40], scene.TASK.instruction)
    np.testing.assert_allclose(chunk, samples.dataset.actions[40 : 40 + samples.horizon], atol=1e-3)
