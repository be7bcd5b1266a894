"""Times the candidate `lit-plus` beside `lit`, in turns: a Stage 2 step and a chunk. Their Stage 1 is the same.

python bench/plus_cost.py DATASET
"""

import statistics
import sys
import tempfile
import time
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

import numpy as np
from plus_parts import VARIANTS, encode, usual_encode

import robolit
from robolit.hosts.compact.host import CompactHost
from robolit.storage import read_lines
from robolit.training.run import Run

ENCODERS = {"lit": usual_encode, "lit-plus": partialmethod(encode, noise=VARIANTS["lit-plus"][1])}
TURNS, STEPS, CHUNKS = 3, 150, 200


def step_seconds(run: Path) -> float:
    robolit.train(sys.argv[1], run, recipe="lit", steps=STEPS, stage1_steps=10)
    # The first line's time holds the warm-up, and the last line's the health checks.
    first, *timed, _ = [line for line in read_lines(Run(run).metrics) if line["stage"] == 2]
    return sum(line["seconds"] for line in timed) / (timed[-1]["step"] - first["step"])


def chunk_seconds(policy) -> float:
    images = {name: np.full((*size, 3), 128, "uint8") for name, size in policy.card.cameras.items()}
    start = time.perf_counter()
    policy.predict(images, np.float32(policy.card.state_range.high), "pick it up", 0)
    return time.perf_counter() - start


def in_turns(what: str, turns: int, measure) -> None:
    times = {name: [] for name in ENCODERS}
    for turn in range(turns):
        for name, encoder in ENCODERS.items():
            with patch.object(CompactHost, "encode", encoder):
                times[name].append(1000 * measure(name, turn))
    usual, candidate = map(statistics.median, times.values())
    print(f"{what}: lit {usual:.1f} ms, lit-plus {candidate:.1f} ms, ratio {candidate / usual:.2f}", flush=True)


with tempfile.TemporaryDirectory() as folder:
    in_turns("a Stage 2 step", TURNS, lambda name, turn: step_seconds(Path(folder, f"{name}{turn}")))
    policies = {name: robolit.load(Path(folder, f"{name}0")) for name in ENCODERS}
    in_turns("a chunk", CHUNKS, lambda name, _: chunk_seconds(policies[name]))
