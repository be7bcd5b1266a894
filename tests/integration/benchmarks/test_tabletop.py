import subprocess
import sys
from dataclasses import asdict

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from robolit import RobolitError
from robolit.benchmarks.tabletop import layout, raycast, tasks
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.benchmarks.tabletop.demonstrator import Demonstrator
from robolit.benchmarks.tabletop.simulation import TabletopSimulation
from robolit.benchmarks.tabletop.world import World
from robolit.evaluation.contract import AXES, Selection
from robolit.evaluation.results import showcase
from robolit.storage import digest

ENV = "robolit.benchmarks.tabletop:robolit/Tabletop-v0"
TASKS = list(tasks.TASKS.values())


def episodes(**selection):
    return Tabletop(98).episodes(Selection(["tabletop"], **selection), seed=0)


def started(episode, seed=0, size=48):
    simulation = TabletopSimulation(size)
    simulation.reset(episode, seed)
    return simulation


def demonstrate(world, seed):
    demonstrator, actions = Demonstrator(np.random.default_rng(seed)), []
    while not world.succeeded() and len(actions) < tasks.MAX_STEPS:
        actions.append(demonstrator.act(world))
        world.step(actions[-1])
    return actions


def test_the_benchmark_is_pinned():
    """Changing either digest changes what scores mean: raise tasks.VERSION with it."""
    random = np.random.default_rng(0)
    places = [layout.draw_start(random), *layout.draw_layout(TASKS[0], random, 0.03, 2).values()]
    found = digest([asdict(episode) for episode in episodes()]), digest(np.concatenate(places).round(6).tolist())
    assert (tasks.VERSION, *found) == (1, "b1b39d4af3411728", "f0d0d7bdc7b9ffd3")


@pytest.mark.parametrize("axis", ["clean", "robot", "layout"])
def test_the_demonstrator_solves_every_task_and_level(axis):
    worlds = [started(episode, seed).world for seed, episode in enumerate(episodes(axes=[axis], episodes=3))]
    lengths = [len(demonstrate(world, seed)) for seed, world in enumerate(worlds)]
    assert all(world.succeeded() for world in worlds) and np.std(lengths) > 2


def test_a_demonstration_is_of_no_use_in_another_scene():
    (episode,) = episodes(axes=["clean"], task_ids=[0], episodes=1)
    actions = demonstrate(started(episode).world, 0)
    replays = [any(map(started(episode, seed).step, actions)) for seed in range(30)]
    assert replays[0] and sum(replays[1:]) <= 1


def test_success_needs_the_named_object_let_go_on_the_named_plate():
    def outcomes(done, asked):
        places, start = layout.draw_layout(done, np.random.default_rng(1)), layout.HOME
        actions, world = demonstrate(World(done, places, start), 1), World(asked, places, start)
        return [(world.step(action), world.succeeded(), action[4] > 0)[1:] for action in actions]

    right = outcomes(TASKS[0], TASKS[0])
    assert right[-1] == (True, False) and (True, True) not in right
    for other in (TASKS[1], TASKS[3]):  # Another plate; another object.
        assert not any(success for success, _ in outcomes(TASKS[0], other))


def test_a_can_comes_to_rest_on_a_plate():
    world = started(episodes(axes=["clean"], task_ids=[3])[0], seed=3).world
    demonstrate(world, 3)
    for _ in range(10):
        world.step(np.array([0, 0, 0.5, 0, -1]))
    assert world.succeeded() and np.linalg.norm(world.data.body("green can").cvel) < 0.01


@pytest.mark.parametrize("axis", AXES)
def test_each_shift_changes_its_own_part_and_leaves_no_trace(axis):
    clean, shifted = (episodes(axes=[name], task_ids=[0])[3] for name in ("clean", axis))

    def parts(simulation, episode):
        simulation.reset(episode, 5)
        things = np.stack([simulation.world.position(name) for name in tasks.OBJECTS])
        return simulation.images(tasks.CAMERAS) | {"state": simulation.state(), "things": things}

    simulation = TabletopSimulation(48)
    before, during, after = (parts(simulation, episode) for episode in (clean, shifted, clean))
    both = {"front", "wrist"}
    expected = {"camera": {"front"}, "robot": both | {"state"}, "layout": both | {"things"}, "language": set()}
    assert {name for name in before if not np.array_equal(before[name], during[name])} == expected.get(axis, both)
    assert (shifted.instruction != clean.instruction) == (axis == "language")
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_shifted_starts_and_layouts_lie_outside_all_that_is_demonstrated():
    for seed, episode in enumerate(episodes(axes=["clean", "robot", "layout"])):
        world = started(episode, seed).world
        far_start = (np.abs(world.state()[:4] - layout.HOME) > layout.HOME_SPREAD).any()
        far_object = (np.abs(world.position(world.task.item)[:2]) > layout.REGION).any()
        assert (far_start, far_object) == (episode.axis == "robot", episode.axis == "layout")
        assert not world.touching() - {"surface"}


def test_rays_draw_things_where_a_pinhole_camera_sees_them_with_their_shadows():
    world = World(TASKS[0], {"red block": np.array([0.1, -0.12, 0])}, np.array([-0.2, 0.3, 0.3, 0]))
    image = raycast.draw(world.model, world.data, "front", (200, 200), {}).astype(int)
    camera = world.data.camera("front")
    right, up, back = camera.xmat.reshape(3, 3).T @ (world.position("red block") - camera.xpos)
    expected = 99.5 + 100 * np.array([up, -right]) / back / np.tan(np.radians(20))
    assert np.abs(np.argwhere(image[..., 0] > 2 * image[..., 1]).mean(axis=0) - expected).max() < 1

    world.model.light_castshadow[:] = False
    mujoco.mj_forward(world.model, world.data)
    darkened = raycast.draw(world.model, world.data, "front", (200, 200), {}) - image
    assert darkened.min() == 0 and 20 < (darkened[..., 0] > 30).sum() < 2000


def test_every_policy_is_filmed_on_one_middling_episode_of_each_axis():
    chosen = showcase(episodes(episodes=1))
    assert sorted(episode.axis for episode in chosen) == sorted(["clean", *AXES])
    assert {episode.details.get("difficulty") for episode in chosen} == {None, 3}


@pytest.mark.parametrize("axis", ["clean", "language", "noise"])
def test_it_is_a_gymnasium_environment(axis):
    check_env(gymnasium.make(ENV, axis=axis, size=32, render_mode="rgb_array").unwrapped)


def test_the_environment_rewards_success_and_truncates_idling():
    env = gymnasium.make(ENV, task=TASKS[4].name, size=32)
    assert env.reset(seed=0)[0]["instruction"] == "put the green can on the black plate"
    actions = demonstrate(env.unwrapped.simulation.world, 0)
    env.reset(seed=0)
    assert [env.step(action)[1:3] for action in actions][-2:] == [(0, False), (1, True)]
    env.reset()
    assert [env.step(np.zeros(5))[3] for _ in range(tasks.MAX_STEPS)][-2:] == [False, True]
    with pytest.raises(RobolitError, match="five finite numbers"):
        env.step(np.full(5, np.nan))
    with pytest.raises(RobolitError, match="Choose from: clean, camera"):
        gymnasium.make(ENV, axis="lights")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_loads_no_graphics_library():
    code = f"import gymnasium; gymnasium.make({ENV!r}).reset(); print(open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "libmujoco" in loaded and not any(name in loaded for name in ("libGL", "libEGL", "libOSMesa", "libX11"))
