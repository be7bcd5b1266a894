"""How checking, training's start and its memory grow with a dataset.

python bench/data_scale.py SMALL LARGE
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

import psutil

import robolit


def train(dataset, scratch):
    """Seconds until the first step, and the peak of the memory that is not a mapped file."""
    options = ["--data", dataset, "--out", f"{scratch}/run", "--size", "tiny", "--cache", "frames", "--steps", "200"]
    command, environment = [sys.executable, "-m", "robolit", "train", *options], os.environ | {"ROBOLIT_CACHE": scratch}
    start, ready, peak = time.perf_counter(), [], 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment)
    reader = threading.Thread(
        target=lambda: ready.extend(time.perf_counter() for line in process.stderr if line.startswith("Stage 1:"))
    )
    reader.start()
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.1)
    reader.join()
    if process.returncode:
        sys.exit(f"Training on {dataset} failed.")
    return ready[0] - start, peak / 1e6


robolit.check(sys.argv[1])  # So that imports are not timed.
print("| episodes | check, seconds | until the first training step, seconds | training's peak MB |\n|---|---|---|---|")
for dataset in sys.argv[1:]:
    start = time.perf_counter()
    episodes = robolit.check(dataset)["episodes"]
    checking = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as scratch:
        starting, peak = train(dataset, scratch)
    print(f"| {episodes} | {checking:.2f} | {starting:.1f} | {peak:.0f} |")
