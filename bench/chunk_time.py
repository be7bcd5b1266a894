"""The time of `predict` for each run, in turns in one process, from a dataset's own frames.

OMP_NUM_THREADS=1 python bench/chunk_time.py DATASET RUN [RUN ...]
"""

import statistics
import sys
import time

import robolit
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames

TURNS, CHUNKS = 10, 20

dataset = open_dataset(sys.argv[1])
images = {x: next(read_frames(dataset, dataset.episodes[0], x, [0])).permute(1, 2, 0).numpy() for x in dataset.cameras}
policies = {run: robolit.load(run, device="cpu") for run in sys.argv[2:]}
seconds = {run: [] for run in policies}
for _ in range(TURNS):
    for run, policy in policies.items():
        for _ in range(CHUNKS):
            policy.reset()
            start = time.process_time()
            policy.predict(images, dataset.states[0], dataset.instructions[0], seed=0)
            seconds[run].append(time.process_time() - start)
first = statistics.median(next(iter(seconds.values())))
for run, times in seconds.items():
    config, median = policies[run].config, statistics.median(times)
    print(f"{config.host} {config.size} {config.recipe.name}: {1e3 * median:.2f} ms, {median / first:.3f} of the first")
