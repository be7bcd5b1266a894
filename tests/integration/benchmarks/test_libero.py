from dataclasses import replace

import numpy as np
import pytest

from robolit import RobolitError
from robolit.benchmarks.libero.assets import find_assets
from robolit.benchmarks.libero.stock import Libero
from robolit.benchmarks.libero.tasks import CAMERAS, OFFICIAL_SUITES, suite_tasks
from robolit.evaluation import sim_worker
from robolit.evaluation.contract import Selection
from robolit.evaluation.pool import WorkerPool
from robolit.evaluation.worker import Worker, WorkerCrash
from robolit.workflows.jobs import lane_environment
from tests.integration.benchmarks import probes

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (12, 7)).astype("float32")


def episode(benchmark, task_id=5, index=0):
    return benchmark.episodes(Selection(["libero_spatial"], [task_id]), seed=0)[index]


def test_the_official_protocol_is_40_tasks_of_50_start_states():
    episodes = Libero(None, 128, "stock").episodes(Selection(OFFICIAL_SUITES), seed=0)
    assert len({episode.key for episode in episodes}) == 2000
    assert list({episode.suite: episode.max_steps for episode in episodes}.values()) == [280, 280, 300, 520]
    assert all(len(task.start_states()) == 50 for suite in OFFICIAL_SUITES for task in suite_tasks(suite))
    assert suite_tasks("libero_10")[2].instruction == "turn on the stove and put the moka pot on it"


def test_frames_states_and_physics_equal_lerobots(worker, libero_assets):
    """So the images are turned once, the rotation is axis-angle, and the rate is 20 Hz."""
    benchmark, cameras = Libero(libero_assets, 128, "stock"), tuple(CAMERAS)
    chosen = episode(benchmark, index=3)
    worker.call(sim_worker.begin, benchmark, episode(benchmark), 1, ())  # An earlier episode must leave no trace.
    worker.call(sim_worker.act, ACTIONS, ())
    ours = [worker.call(sim_worker.begin, benchmark, chosen, 7, cameras)]
    ours += [worker.call(sim_worker.act, chunk, cameras)[1] for chunk in (ACTIONS[:10], ACTIONS[10:])]

    peer = Worker()
    try:
        theirs, positions, instruction = peer.call(
            probes.lerobot_trace, libero_assets, "libero_spatial", 5, 3, 7, ACTIONS, [0, 10, 12], 128
        )
    finally:
        peer.close()
    assert instruction == chosen.instruction
    assert np.array_equal(worker.call(probes.positions), positions)
    for (images, state), expected in zip(ours, theirs, strict=True):
        assert np.array_equal(state, expected["observation.state"])
        for name in cameras:
            assert np.array_equal(images[name], expected[f"observation.images.{name}"])


def test_the_start_state_holds_and_this_mujoco_keeps_the_bowl_on_the_ramekin(worker, libero_assets):
    benchmark = Libero(libero_assets, 128, "stock")
    for index in (0, 1):
        worker.call(sim_worker.begin, benchmark, episode(benchmark, index=index), 0, ())
        assert worker.call(probes.bowl_rests_on_the_ramekin)
        start = suite_tasks("libero_spatial")[5].start_states()[index]
        np.testing.assert_allclose(worker.call(probes.positions)[16:18], start[17:19], atol=0.002)  # The other bowl.


def test_draft_looks_like_stock_and_moves_the_same(worker, libero_assets):
    stock, draft = Libero(libero_assets, 128, "stock"), Libero(libero_assets, 128, "draft")
    fine = worker.call(probes.start, stock, episode(stock))
    rough = worker.call(probes.start, draft, replace(episode(draft), scene="draft"))
    assert np.array_equal(fine["state"], rough["state"])
    for name in CAMERAS:
        assert 0 < np.abs(fine["images"][name].astype(int) - rough["images"][name]).mean() < 8


def test_the_floor_stays_as_bright_as_the_pinned_mujoco_draws_it(worker, libero_assets):
    benchmark = Libero(libero_assets, 64, "stock")
    (on_the_floor,) = benchmark.episodes(Selection(["libero_object"], [0], episodes=1), seed=0)
    assert worker.call(probes.start, benchmark, on_the_floor)["images"]["image"][-16:].mean() == pytest.approx(
        122, abs=3
    )
    assert benchmark.protocol()["simulator"]["mujoco"] == "3.3.7"


def test_a_diverged_simulation_is_a_crash(worker, libero_assets):
    benchmark = Libero(libero_assets, 128, "stock")
    worker.call(sim_worker.begin, benchmark, episode(benchmark), 0, ())
    with pytest.raises(WorkerCrash, match="diverged"):
        worker.call(probes.diverge)


def test_a_lane_renders_although_egl_has_no_device_of_its_gpus_number():
    with WorkerPool(1, lambda _: lane_environment(0, 1, ["97"])) as pool, pool.borrow() as lane:
        assert lane.call(probes.renderer)


def test_a_machine_without_egl_is_told_what_to_install(libero_assets):
    bare = Worker()
    try:
        with pytest.raises(RobolitError, match="apt-get install libegl1"):
            bare.call(probes.open_without_egl, libero_assets)
    finally:
        bare.close()


def test_a_wrong_asset_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOLIT_LIBERO_ASSETS", str(tmp_path))
    with pytest.raises(RobolitError, match="lacks articulated_objects"):
        find_assets()


def test_a_scene_can_be_given_another_tasks_goal(worker, libero_assets):
    benchmark = Libero(libero_assets, 64, "draft")
    drawer, stove = benchmark.episodes(Selection(["libero_goal"], [0, 7], episodes=1), seed=0)
    renamed = benchmark.with_goal_of(drawer, stove)
    (new_goal, start), (own_goal, same_start) = worker.call(probes.goal_states, benchmark, [renamed, drawer])
    assert (new_goal[0][0], own_goal[0][0]) == ("turnon", "open") and start == same_start
    assert renamed.instruction == "turn on the stove"
