"""Demonstrations in the layout of LIBERO's HDF5 files, made by a scripted controller in the real simulator."""

import numpy as np

from robolit.benchmarks.libero.tasks import suite_tasks
from robolit.evaluation.worker import Worker

TASK_IDS = (0, 2)  # of LIBERO-Spatial. In both, the bowl stands on the table with room around it.
RIM = np.array([0, -0.045, 0])  # from the bowl's centre, where the fingers take it


def _demonstrate(scene, random):
    """Puts the bowl on the plate. Returns the actions, and the robot's state before each."""
    bowl, plate = (scene.data.xpos[scene.env.obj_body_id[name]] + RIM for name in ("akita_black_bowl_1", "plate_1"))
    # Where to, how far above it in metres, the gripper's action, and for how many steps.
    moves = [(bowl, 0.12, -1, 22), (bowl, 0.02, -1, 16), (bowl, 0.02, 1, 8), (bowl, 0.14, 1, 12)]
    moves += [(plate, 0.14, 1, 22), (plate, 0.035, 1, 14), (plate, 0.035, -1, 8)]
    actions, states, waver = [], [], np.zeros(6)
    for place, height, gripper, steps in moves:
        for _ in range(steps):
            states.append(scene.state())
            waver = 0.8 * waver + random.normal(0, 0.01, 6)
            move = (20 * (place + np.array([0, 0, height]) - states[-1][:3])).clip(-0.9, 0.9)
            actions.append(np.append(np.pad(move, (0, 3)) + waver, gripper))
            success = scene.step(actions[-1])
    assert success, "The scripted controller missed."
    return np.array(actions), np.array(states)


def _write_file(task, assets, folder, cut_short):
    import h5py

    from robolit.benchmarks.libero.stock_scene import StockScene

    scene = StockScene(task, assets, 32, draft=True)
    with h5py.File(path := folder / f"{task.name}_demo.hdf5", "x") as file:
        file.create_group("data").attrs["bddl_file_name"] = f"bddl_files/{task.suite}/{task.name}.bddl"
        for number, start in enumerate(scene.start_states[:2]):
            scene.start(start, seed=number)
            actions, states = _demonstrate(scene, np.random.default_rng(number))
            file[f"data/demo_{number}/actions"] = actions[:30] if number == cut_short else actions
            file[f"data/demo_{number}/states"] = start[None]
            file[f"data/demo_{number}/states_before"] = states  # Not LIBERO's: for tests to check a replay against.
    scene.close()
    return path


def write_libero_files(folder, assets):
    """Two files of two demonstrations each. The last stops early, and so fails."""
    first, second = (suite_tasks("libero_spatial")[task_id] for task_id in TASK_IDS)
    worker = Worker()  # OpenGL stays out of the tests' own process.
    try:
        return [worker.call(_write_file, task, assets, folder, cut) for task, cut in ((first, None), (second, 1))]
    finally:
        worker.close()
