"""Functions that tests run inside a worker, where the simulator lives."""

import os
from importlib import import_module

import numpy as np

from robolit.benchmarks.libero.tasks import CAMERAS, suite_tasks
from robolit.evaluation import sim_worker


def lerobot_trace(assets, suite, task_id, start, seed, actions, looks, size):
    """What `lerobot-eval` hands a policy before the steps in `looks`, and the simulator's last positions."""
    import_module("torch._dynamo")  # Triton's LLVM crashes if Mesa's is loaded first.
    from robolit.benchmarks.libero.loading import import_libero

    import_libero(assets)
    import libero.libero

    libero.libero.get_libero_path = libero.libero.get_default_path_dict().get
    from lerobot.sim.integrations import libero as peer

    options = {"observation_width": size, "observation_height": size, "obs_type": "pixels_agent_pos"}
    env = peer.LiberoEnv(peer._get_suite(suite), task_id, suite, episode_index=start, hard_reset=False, **options)
    seen = [env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions]
    return (
        [peer.canonical_observation(seen[step]) for step in looks],
        env._env.sim.data.qpos.copy(),
        env.task_description,
    )


def positions():
    return sim_worker._open[0].simulation.data.qpos.copy()


def start(benchmark, episode, seed=0):
    """The first look, where the task's objects and fixtures are, the arm's joints, and whether it is already done."""
    images, state = sim_worker.begin(benchmark, episode, seed, tuple(CAMERAS))
    scene = sim_worker._open[0].simulation
    places = {name: scene.data.xpos[body].copy() for name, body in scene.env.obj_body_id.items()}
    joints = scene.data.qpos[scene.robot._ref_joint_pos_indexes].copy()
    return {"images": images, "state": state, "places": places, "joints": joints, "done": scene.env._check_success()}


def bowl_rests_on_the_ramekin():
    env = sim_worker._open[0].simulation.env
    return env._eval_predicate(["on", "akita_black_bowl_1", "glazed_rim_porcelain_ramekin_1"])


def open_without_egl(assets):
    os.environ["__EGL_VENDOR_LIBRARY_FILENAMES"] = os.devnull
    from robolit.benchmarks.libero.stock_scene import StockScene

    StockScene(suite_tasks("libero_spatial")[0], assets, 32, True)


def renderer():
    import robolit.benchmarks.libero.loading  # noqa: F401

    import_module("robosuite")
    return import_module("OpenGL.GL").glGetString(0x1F01)


def diverge():
    scene = sim_worker._open[0].simulation
    scene.data.qfrc_applied[:] = 1e30
    scene.step(np.zeros(7))


def goal_states(benchmark, episodes):
    simulation, found = benchmark.open(episodes[0]), []
    for episode in episodes:
        simulation.reset(episode, 0)
        found.append((simulation.env.parsed_problem["goal_state"], simulation.state().tolist()))
    simulation.close()
    return found
