"""`lit-robust`, `strong` and the reader, on the tabletop's own frames."""

import shutil
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins
from scipy.spatial.transform import Rotation
from websockets.sync.client import connect

import robolit
from robolit import RobolitError
from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.shifts import clean_episode
from robolit.benchmarks.tabletop.simulation import TabletopSimulation
from robolit.data.hand.frame import HandFrame
from robolit.data.hand.wrist_views import WristViews
from robolit.data.transforms import BatchSource, Draw
from robolit.deploy import openpi
from robolit.errors import UnknownInstruction
from robolit.policy.run import find_checkpoint
from robolit.registry import HOSTS
from robolit.seeds import seed_for
from robolit.storage import read_json, read_lines
from robolit.training.batches import plain_batch
from robolit.training.experiment import Experiment
from tests.conftest import QUICK

FACING = Rotation.from_matrix(np.column_stack([[0, 1, 0], [0.966, 0, -0.259], [-0.259, 0, -0.966]]))
TRUE_MOUNT = (0.05, 0, 0.085, *FACING.as_rotvec(), 100)
SHORT = {"steps": 12, "batch_size": 4, "stage1_batch_size": 4, "device": "cpu"}
TASK = "put the red block on the white plate"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    robolit.collect(out := tmp_path_factory.mktemp("robust") / "data", episodes=9, workers=1)
    return out


@pytest.fixture(scope="module")
def experiment(data):
    return Experiment.of(data, None, {})


@pytest.fixture(scope="module")
def run(data):
    return robolit.train(data, data.parent / "run", **SHORT).run


def first_look(experiment, row=0):
    frames = experiment.samples.frames(np.array([row]))
    return {name: x[0].permute(1, 2, 0).numpy() for name, x in frames.items()}, experiment.samples.dataset.states[row]


def test_the_default_finds_the_wrist_camera_and_its_mount(experiment):
    config = experiment.config
    assert (config.policy.host, config.policy.recipe.name) == ("cnn", "lit-robust")
    assert (config.data.augmentation.name, config.data.augmentation.wrist_cameras) == ("strong", ("wrist",))
    mount = config.policy.recipe.transforms[0].mount
    assert np.degrees((Rotation.from_rotvec(mount.rotation) * FACING.inv()).magnitude()) < 5
    assert abs(mount.fov[1] - 100) < 6 and np.abs(np.subtract(mount.position, TRUE_MOUNT[:3])).max() < 0.035


@pytest.mark.parametrize(
    "options", [{"cameras": ["front"]}, {"goal": "joints"}, {"size": "small"}, {"cache": "features"}]
)
def test_elsewhere_the_default_is_lit_on_compact(data, options):
    config = Experiment.of(data, None, options).config
    assert (config.policy.host, config.policy.recipe.name, config.data.augmentation.name) == ("compact", "lit", "mild")


def test_a_displaced_view_is_what_the_simulator_shows_there_and_its_actions_lead_back(experiment):
    samples, views = experiment.samples, replace(experiment.config.policy.recipe.transforms[0], share=1)
    rows, task = np.zeros(12, int), next(x for x in tasks.TASKS.values() if x.instruction == TASK)
    batch, frame = samples.batch(rows, "cpu"), samples.frames(rows[:1])["wrist"]
    batch = replace(batch, observation=replace(batch.observation, images={"wrist": frame.repeat(12, 1, 1, 1)}))
    moved = views(batch, BatchSource(samples, rows, Draw(torch.Generator().manual_seed(0), 12, slice(None))))
    states = samples.state_range.restore(moved.observation.state.numpy())

    simulation, overlaps = TabletopSimulation(tasks.IMAGE_SIZE), []
    simulation.reset(clean_episode(task), seed_for(0, "demonstration", 0))
    np.testing.assert_allclose(simulation.state(), samples.dataset.states[0], atol=1e-6)
    for state, warped, (grasp, _) in zip(
        states, moved.observation.images["wrist"], moved.image_points["wrist"], strict=True
    ):
        simulation.world.data.qpos[:4] = state[:4]
        mujoco.mj_forward(simulation.world.model, simulation.world.data)
        true = torch.from_numpy(simulation.images(["wrist"])["wrist"]).permute(2, 0, 1).float()
        if (red := (true[0] > 3 * true[1]) & (true[0] > 60)).sum() > 15:
            assert ((red.nonzero().float().mean(dim=0).flip(0) + 0.5) / 49 - 1 - grasp).abs().max() < 0.15
        yellow, *shown = ((x[1] > 3 * x[2]) & (x[0] > x[1]) for x in (true, warped.float(), frame[0].float()))
        overlaps.append([float(x[yellow].sum() / yellow.sum().clamp(min=1)) for x in shown])
    displaced, recorded = np.mean(overlaps, axis=0)
    assert displaced > 0.6 and recorded < 0.35  # of the yellow plate's true pixels

    def ends(starts, actions):
        return starts[:, :4] + samples.action_range.restore(actions.numpy())[..., :4].sum(axis=1) * [
            0.04,
            0.04,
            0.04,
            0.25,
        ]

    missed = np.abs(ends(states, moved.actions) - ends(samples.dataset.states[rows], batch.actions))
    assert missed.mean() < 0.25 * np.abs(states - samples.dataset.states[0])[:, :4].mean()


@pytest.mark.parametrize(
    ("options", "kept", "said"),
    [
        ({"cameras": ["front"]}, [HandFrame], "need a wrist camera"),
        ({"wrist_cameras": ["none"]}, [HandFrame], "hiding the hand's position"),
        ({"goal": "joints"}, [], "the hand's frame"),
        ({"wrist_cameras": ["front"]}, [HandFrame], "pass --wrist-mount"),
        ({"wrist_mount": TRUE_MOUNT}, [WristViews, HandFrame], "The given mount of wrist explains"),
    ],
)
def test_a_part_that_cannot_work_is_left_out_and_named(data, tmp_path, capfd, options, kept, said):
    run = robolit.train(data, tmp_path, recipe="lit-robust", **QUICK | options).run
    assert list(map(type, robolit.load(run).config.recipe.transforms)) == kept
    assert said in " ".join(capfd.readouterr().err.split())


def test_a_robot_without_a_gripper_keeps_the_relative_goal(toy, tmp_path):
    policy = robolit.load(robolit.train(toy, tmp_path, recipe="lit-robust", **QUICK).run)
    assert policy.config.host == "cnn" and list(map(type, policy.config.recipe.transforms)) == [HandFrame]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrist_mount": (1, 2, 3)}, "--wrist-mount takes"),
        ({"wrist_cameras": ["wirst"]}, "Did you mean wrist"),
        ({"host": "cnn", "lora_rank": 2}, "no linear layer"),
        ({"host": "cnn", "reader": "/no/such/model"}, "could not be loaded"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(data, tmp_path, options, message):
    with pytest.raises(RobolitError, match=message):
        robolit.train(data, tmp_path / "run", **QUICK | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("host", HOSTS.ours)
def test_it_trains_acts_and_is_inspected_on_every_host(host, data, experiment, tmp_path):
    options = QUICK | {"host": host, "horizon": 8, "wrist_mount": TRUE_MOUNT}
    run = robolit.train(data, tmp_path / "run", recipe="lit-robust", augmentation="strong", **options).run
    assert read_lines(run / "metrics.jsonl")[-1]["train"]["pointing_loss"] > 0 or host == "fastwam"  # It has one patch.
    policy, (images, state) = robolit.load(run), first_look(experiment)
    chunks = [policy.predict(x, state, TASK, seed=0) for x in (images, images | {"front": None})]
    assert chunks[0].shape == (8, 5) and not np.allclose(*chunks)
    robolit.inspect(run, data=data, out=tmp_path / "inspection.json", samples=2, scenes=0)
    assert "attention_shift" in (text := (tmp_path / "inspection.json").read_text()) and '"x"' in text


def test_a_resumed_or_split_run_learns_the_same(data, tmp_path):
    options = QUICK | {"recipe": "lit-robust", "wrist_mount": TRUE_MOUNT, "save_every": 5}
    whole = find_checkpoint(robolit.train(data, tmp_path / "whole", **options).run)
    weights = whole.tensors("model.safetensors")
    shutil.rmtree(whole.folder)
    for name, more in (("whole", {}), ("split", options | {"micro_batch_size": 1})):
        again = find_checkpoint(robolit.train(data, tmp_path / name, **more).run).tensors("model.safetensors")
        torch.testing.assert_close(again, weights, atol=2e-3 * bool(more), rtol=0)


def test_acting_sees_what_training_saw_and_turns_the_actions_back(run, experiment):
    policy, samples, rows = robolit.load(run), experiment.samples, np.array([8])
    batch = plain_batch(policy.model, samples, rows, samples.frames(rows))
    policy.host._chunk = lambda tokens: seen.append(policy.host.expert(tokens)) or batch.actions
    seen = []
    policy.model.sample(batch.observation, None)
    chunk = policy.predict(*first_look(experiment, 8), TASK)
    torch.testing.assert_close(*seen)
    np.testing.assert_allclose(chunk, samples.dataset.actions[8:14], atol=1e-5)


def test_the_plugin_acts_alike_and_guidance_works_in_the_robots_frame(run, experiment):
    register_third_party_plugins()
    folder, ours, (images, state) = find_checkpoint(run).folder, robolit.load(run), first_look(experiment, 8)
    theirs = get_policy_class("lit").from_pretrained(folder, limit_scale=np.inf)
    before, after = make_pre_post_processors(theirs.config, folder)
    batch = {f"observation.images.{name}": torch.tensor(x).permute(2, 0, 1) / 255 for name, x in images.items()}
    batch = before(batch | {"observation.state": torch.tensor(state), "task": f"please {TASK}"})
    np.testing.assert_allclose(
        after(theirs.predict_action_chunk(batch))[0], ours.predict(images, state, TASK), atol=1e-4
    )

    seen, wanted = theirs._observation(batch), torch.linspace(-0.5, 0.5, 5).expand(1, 6, 5)
    torch.testing.assert_close(
        ours.sample(seen, [0], lambda x, level, _: (x - wanted) / level), wanted, atol=1e-4, rtol=0
    )
    passive = ours.sample(seen, [0], lambda x, level, expert: expert(x))
    torch.testing.assert_close(passive, ours.sample(seen, [0]), atol=1e-4, rtol=0)


def test_the_server_says_how_it_understood_and_refuses_other_text(run, experiment):
    images, state = first_look(experiment)
    with robolit.serve(run, port=0) as server, connect(server.url) as client:
        client.recv()
        replies = []
        for prompt in ("make me a coffee", "Kindly place the red block onto the white plate."):
            client.send(openpi.pack({"images": images, "state": state, "prompt": prompt}))
            replies.append(client.recv())
    assert "near none" in replies[0] and openpi.unpack(replies[1])["instruction"] == TASK
    with pytest.raises(UnknownInstruction), robolit.serve(run, port=0, prompt="sing"):
        pass


def test_a_refusal_is_a_failed_episode_and_imitated_axes_are_marked(run, tmp_path):
    policy = robolit.load(run)
    options = {
        "benchmark": "tabletop",
        "task_ids": [0, 1],
        "axes": ["clean"],
        "episodes": 1,
        "max_steps": 3,
        "videos": 0,
    }

    def picky(images, state, instruction):
        return policy.predict(images, state, instruction if instruction == TASK else "sing")

    robolit.evaluate(picky, out=tmp_path / "picky", workers=1, **options)
    records = read_lines(tmp_path / "picky" / "episodes.jsonl")
    assert [(x["success"], x["steps"], x.get("refused")) for x in records] == [(False, 3, None), (False, 0, True)]
    assert {"background", "robot", "layout"} < set(
        read_json(find_checkpoint(run).folder / "config.json")["robolit"]["training"]["seen_axes"]
    )


def test_the_large_size_starts_from_a_pretrained_encoder_and_loads_without_it(toy, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    donor = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1, 1, 1, 1]))
    donor.save_pretrained(tmp_path / "resnet")
    options = QUICK | {"recipe": "lit-robust", "size": "large", "backbone": str(tmp_path / "resnet"), "reader": "none"}
    run = robolit.train(toy, tmp_path / "run", **options | {"host_options": {"image_size": 32}, "steps": 3}).run
    shutil.rmtree(tmp_path / "resnet")
    ours, theirs = (x.embedder.embedder.convolution.weight for x in (robolit.load(run).host.encoder.model, donor))
    assert 0 < (ours - theirs).abs().max() < 1e-3
