import numpy as np
import pytest

import robolit
from robolit.benchmarks.so101 import scene
from robolit.benchmarks.so101.benchmark import So101
from robolit.benchmarks.so101.world import World
from robolit.data.config import DataOptions
from robolit.data.goals.so101 import TIP
from robolit.data.validation import validate_dataset
from robolit.evaluation.contract import Selection
from tests.conftest import QUICK


def play(episode, seed, shown_seed):
    """The demonstrator acts on the scene of `shown_seed`, and its commands are played in that of `seed`."""
    shown, real = So101().open(episode), So101().open(episode)
    shown.reset(episode, shown_seed), real.reset(episode, seed)
    demonstrator = shown.demonstrator(np.random.default_rng(seed))
    return any([shown.step(action := demonstrator()), real.step(action)][1] for _ in range(300))


def test_it_can_be_solved_under_the_hardest_shifts_but_not_without_looking():
    episodes = So101().episodes(Selection(["so101"], axes=["clean", "robot", "layout"], episodes=5), 0)
    assert sum(play(episode, seed, seed) for seed, episode in enumerate(episodes)) >= 14
    assert sum(play(episodes[0], seed, seed + 1) for seed in range(8)) <= 1


def test_each_shift_changes_what_is_seen_and_an_episode_depends_on_its_seed_alone():
    simulation, views = So101(64).open(None), {}
    for episode in So101().episodes(Selection(["so101"], episodes=4), 0)[3::4] * 2:
        simulation.reset(episode, 1)
        image = simulation.images(["top"])["top"]
        assert image.shape == (48, 64, 3) and np.array_equal(views.setdefault(episode.axis, image), image)
    assert {axis for axis in views if np.array_equal(views[axis], views["clean"])} == {"clean", "language"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    robolit.collect(out := tmp_path_factory.mktemp("so101") / "data", benchmark="so101", episodes=2, size=32)
    return out


def goal_of(data, **options):
    found = validate_dataset(data, DataOptions(**options), lambda _: 4, with_images=False)
    assert not found.findings.errors and not found.findings.warnings
    return found.dataset, found.goal


def test_the_built_in_kinematics_put_the_fingertip_where_the_simulator_has_it(recorded):
    dataset, goal = goal_of(recorded)
    np.testing.assert_allclose(
        So101().hand_positions(dataset.states) - scene.BASE, goal.channels.values[:, :3], atol=1e-5
    )
    assert (dataset.fps, dataset.cameras["wrist"], goal.units) == (30, (24, 32), ["degrees"])
    for state, pose in zip(dataset.states[::40], goal.channels.values[::40], strict=True):
        hand = World({}, np.radians(state)).data.body("wrist_roll")
        np.testing.assert_allclose(pose[:3], hand.xpos + hand.xmat.reshape(3, 3) @ TIP.place - scene.BASE, atol=1e-5)


def test_they_are_those_of_the_makers_urdf(recorded, test_data):
    ours, theirs = goal_of(recorded)[1], goal_of(recorded, urdf=test_data / "robots" / "so101_new_calib.urdf")[1]
    np.testing.assert_allclose(ours.channels.values, theirs.channels.values, atol=1e-4)


def test_a_recording_trains_with_no_option_about_the_robot_and_is_scored_and_inspected(recorded, tmp_path):
    run = robolit.train(recorded, tmp_path / "run", **QUICK).run
    result = robolit.evaluate(run, tmp_path / "results", axes=["clean"], episodes=1, max_steps=8, workers=1)
    assert (result.protocol["benchmark"], result.protocol["image_size"], result.episodes) == ("so101", 32, 1)
    (found,) = robolit.inspect(run, data=recorded, samples=2, scenes=0).document["runs"].values()
    assert list(found["goal_error"])[:3] == ["x", "y", "z"]
