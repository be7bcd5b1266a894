"""Times `robolit eval` beside `lerobot-eval`: one checkpoint, one task, the same cores, whole commands.

    python bench/eval_speed.py RUN/checkpoints/STEP [--episodes 50] [--max-steps 280] [--peer-batches 1 2]

Both use 128 px images and execute 10 steps of each chunk. The peer gets soft resets, asynchronous environments and
each of the batch sizes; its best counts. Nothing else should be running.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from robolit.benchmarks.libero.assets import find_assets
from robolit.evaluation.worker import SINGLE_THREADED, available_cores

SUITE, TASK, SIZE, EXECUTED = "libero_spatial", 3, 128, 10


def timed(arguments: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return time.perf_counter() - start


def ours(checkpoint: Path, episodes: int, limit: int, render: str, folder: Path) -> tuple[float, int]:
    options = f"--suites {SUITE} --task-ids {TASK} --episodes {episodes} --size {SIZE} --execute-steps {EXECUTED}"
    options += f" --max-steps {limit}"
    seconds = timed(
        ["robolit", "eval", str(checkpoint), *options.split(), "--render", render, "--out", str(folder)], {}
    )
    return seconds, sum(json.loads(line)["success"] for line in (folder / "episodes.jsonl").read_text().splitlines())


def peer(checkpoint: Path, episodes: int, limit: int, batch: int, folder: Path) -> tuple[float, int]:
    assets = folder / ".cache" / "libero" / "assets"  # Where LIBERO looks before it downloads.
    assets.parent.mkdir(parents=True)
    assets.symlink_to(find_assets())
    options = (
        f"--env.type=libero --env.task={SUITE} --env.task_ids=[{TASK}] --env.hard_reset=false "
        f"--env.episode_length={limit} "
        f"--env.observation_height={SIZE} --env.observation_width={SIZE} --policy.n_action_steps={EXECUTED} "
        f"--eval.n_episodes={episodes} --eval.batch_size={batch} --eval.use_async_envs={str(batch > 1).lower()}"
    )
    arguments = ["lerobot.scripts.lerobot_eval", f"--policy.path={checkpoint}", f"--output_dir={folder}/out"]
    # With an environment on every core it gets the thread settings that our workers use.
    threads = SINGLE_THREADED if batch >= available_cores() else {}
    seconds = timed([*arguments, *options.split()], {"HOME": str(folder), "MUJOCO_GL": "egl"} | threads)
    return seconds, json.loads((folder / "out" / "eval_info.json").read_text())["overall"]["n_success"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--max-steps", type=int, default=280, help="both cut their episodes here")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[available_cores()])
    given = parser.parse_args()
    contestants = [(f"robolit eval, {render}", ours, render) for render in ("stock", "draft")]
    contestants += [(f"lerobot-eval, batch {batch}", peer, batch) for batch in given.peer_batches]
    results = {}
    for name, run, setting in contestants:
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = run(given.checkpoint.resolve(), given.episodes, given.max_steps, setting, Path(scratch))
        print(name, *results[name], file=sys.stderr)
    peers_best = min(seconds for name, (seconds, _) in results.items() if name.startswith("lerobot"))
    print(f"{given.episodes} episodes of at most {given.max_steps} steps, on {available_cores()} cores")
    print("| evaluator | seconds | episodes an hour | against the peer | successes |\n|---|---|---|---|---|")
    for name, (seconds, successes) in results.items():
        rate = 3600 * given.episodes / seconds
        print(f"| {name} | {seconds:.0f} | {rate:.0f} | {peers_best / seconds:.1f}x | {successes} |")
