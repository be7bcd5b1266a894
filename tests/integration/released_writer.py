"""Run with a released robolit on the path: stores runs, results and a study. It uses only what the docs show."""

import sys
from pathlib import Path

import numpy as np

import robolit

QUICK = {"steps": 6, "stage1_steps": 2, "batch_size": 2, "horizon": 4, "device": "cpu"}
RUNS = {f"compact-{size}": {"host": "compact", "size": size} for size in ("tiny", "small", "full")}
RUNS |= {host: {"host": host, "size": "tiny"} for host in ("smolvla", "pi05", "molmoact2", "fastwam", "imagewam")}
RUNS["baseline"] = {"size": "tiny", "recipe": "baseline", "augment": False, "match_parameters": True}
RUNS["blind"] = {"size": "tiny", "recipe": "blind"}
RUNS["adapted"] = {"size": "tiny", "show_language": True, "lora_rank": 2, "host": "smolvla"}
SCORING = {"task_ids": [0], "axes": ["clean", "light"], "episodes": 1, "max_steps": 2, "videos": 0, "workers": 1}
STUDY = QUICK | SCORING | {"host": "compact", "size": "tiny", "recipes": ["lit"], "jobs": 1}


def chunk(run):
    random = np.random.default_rng(0)
    images = {name: random.integers(256, size=(98, 98, 3), dtype="uint8") for name in ("front", "wrist")}
    return robolit.load(run).predict(images, np.full(5, 0.1), "put the red block on the white plate", seed=0)


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    assert robolit.__file__.startswith(str(out))
    for name, options in RUNS.items():
        run = robolit.train(data, out / "runs" / name, save_every=4, **QUICK | {"host": "compact"} | options).run
        np.save(out / f"{name}.npy", chunk(run))
        robolit.evaluate(run, out / "results" / name, **SCORING)
    robolit.study(data, out / "study", seeds=1, **STUDY)
