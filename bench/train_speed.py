"""Training's time beside another commit's, in turns on one core. It is counted as the process's own CPU time.

python bench/train_speed.py DATASET a29f76a    # from a clone with its history
"""

import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT, TURNS = Path(__file__).parents[1], 3
CASES = {
    "compact small, cached features": {"host": "compact", "size": "small", "steps": 200},
    "compact tiny, fresh augmentation": {"host": "compact", "size": "tiny", "steps": 200, "cache": "frames"},
}
# The first run of each case fills the cache, and is not counted.
TRAIN = """
import json, sys, tempfile, time, robolit
for name, options in json.loads(sys.argv[2]).items():
    for steps in (2, options["steps"]):
        with tempfile.TemporaryDirectory() as out:
            start = time.process_time()
            robolit.train(sys.argv[1], out, recipe="lit", augment=True, device="cpu", **options | {"steps": steps})
    print(json.dumps([name, time.process_time() - start]))
"""

data, commit = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    with tarfile.open(
        fileobj=io.BytesIO(subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT))
    ) as files:
        files.extractall(folder, filter="data")
    sources = {commit: Path(folder) / "src", "this checkout": ROOT / "src"}
    seconds = {name: {side: [] for side in sources} for name in CASES}
    for _ in range(TURNS):
        for side, source in sources.items():
            environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
            command = [sys.executable, "-P", "-c", TRAIN, data, json.dumps(CASES)]
            printed = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL, text=True)
            for name, spent in map(json.loads, printed.splitlines()):
                seconds[name][side].append(spent)
for name, sides in seconds.items():
    spans = (f"{side} {statistics.median(x):.1f} s ({min(x):.1f} to {max(x):.1f})" for side, x in sides.items())
    print(f"{name}: {'; '.join(spans)}")
