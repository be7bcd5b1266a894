"""An inspection's edits in closed loop, on the simulator that a run was trained on."""

from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch

from robolit.analysis.inspection import edits
from robolit.analysis.inspection.edit_names import INSTRUCTION
from robolit.errors import RobolitError
from robolit.evaluation import sim_worker
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import CLEAN, Selection
from robolit.evaluation.pool import WorkerPool
from robolit.evaluation.worker import WorkerCrash, default_workers
from robolit.policy.history import History
from robolit.policy.protocol import Query
from robolit.policy.trained import TrainedPolicy
from robolit.progress import progress
from robolit.seeds import seed_for
from robolit.workflows.eval_plan import benchmark_for, camera_sources
from robolit.workflows.eval_policies import as_eval_policy
from robolit.workflows.evaluate import cores_left_by


def roll_out(policy: TrainedPolicy, scenes: int) -> list[dict[str, Any]]:
    """Each scene is played under each edit, from one start and with the same sampling noise."""
    scored = as_eval_policy(policy, config := EvalConfig(Path()))
    benchmark = benchmark_for(config, scored)
    sources, thinking = camera_sources(scored, benchmark.robot, {}), Lock()
    cameras, suite = tuple(sources.values()), benchmark.usual_suites(scored.instructions)[0]
    tasks = benchmark.episodes(Selection([suite], axes=[CLEAN], episodes=1), seed=0)
    tasks = [task for task in tasks if task.instruction in scored.instructions] or tasks

    def play(job: tuple[int, str]) -> dict[str, Any]:
        (scene, edit), judged = job, True
        episode, seed = tasks[scene % len(tasks)], seed_for("inspect", scene)
        if edit == INSTRUCTION:
            other = tasks[(scene + len(tasks) // 2) % len(tasks)]
            renamed = benchmark.with_goal_of(episode, other)
            episode, judged = renamed or replace(episode, instruction=other.instruction), renamed is not None
        with pool.borrow() as worker:
            start = worker.call(sim_worker.begin, benchmark, episode, seed, cameras)
            look: sim_worker.Look | None = start
            path, history, pieces = [start[1]], History(policy.history), list[np.ndarray]()
            while look and len(path) <= episode.max_steps:
                frames = {name: torch.from_numpy(look[0][key]).permute(2, 0, 1)[None] for name, key in sources.items()}
                images = {
                    name: x if x is None else x[0].permute(1, 2, 0) for name, x in edits.edited(edit, frames).items()
                }
                query = history(Query(images, look[1], episode.instruction, seed_for(seed, len(path))))
                if not pieces:
                    with thinking:
                        (chunk,) = policy.predict_batch([query])
                    pieces = history.pieces(chunk[: min(scored.execute_steps, episode.max_steps + 1 - len(path))])
                states, look = worker.call(sim_worker.act, pieces.pop(0), cameras)
                path += states
        advance()
        places = benchmark.hand_positions(np.array(path, float)).round(4).tolist()
        outcome = {"success": look is None if judged else None, "path": places}
        return {"scene": scene, "edit": edit, "instruction": episode.instruction} | outcome

    names = [CLEAN, *edits.harmless(policy.cameras), *[INSTRUCTION] * (len(tasks) > 1)]
    jobs, workers = [(scene, edit) for scene in range(scenes) for edit in names], min(default_workers(), len(names))
    with WorkerPool(workers) as pool, cores_left_by(workers), progress("Rolling out", len(jobs)) as advance:
        try:
            return pool.map(play, jobs)
        except WorkerCrash as crash:
            raise RobolitError(f"The simulator crashed: {crash.cause}") from None
