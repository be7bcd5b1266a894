"""Runs `robolit eval`, and shows the memory of it and its workers as the episodes go by.

python bench/eval_memory.py RUN --out RESULTS [more options of robolit eval]
"""

import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

BIN = 50  # episodes

if __name__ == "__main__":
    episodes = Path(sys.argv[sys.argv.index("--out") + 1]) / "episodes.jsonl"
    peaks: dict[int, float] = defaultdict(float)
    with subprocess.Popen([sys.executable, "-m", "robolit", "eval", *sys.argv[1:]]) as evaluation:
        while evaluation.poll() is None:
            time.sleep(2)
            with suppress(psutil.Error, FileNotFoundError):
                parent = psutil.Process(evaluation.pid)
                resident = sum(process.memory_info().rss for process in (parent, *parent.children(recursive=True)))
                place = max(0, episodes.read_text().count("\n") - 1) // BIN
                peaks[place] = max(peaks[place], resident / 1e9)
    print("| episodes | peak resident GB |\n|---|---|")
    for place, peak in sorted(peaks.items()):
        print(f"| {BIN * place + 1} to {BIN * (place + 1)} | {peak:.2f} |")
    sys.exit(evaluation.returncode)
