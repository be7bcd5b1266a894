"""Runs `robolit demo` with the arguments given, and measures its time, its first progress and its memory."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil


def main() -> None:
    started, seen, peak = time.monotonic(), {}, 0
    demo = psutil.Popen([sys.executable, "-m", "robolit", "demo", *sys.argv[1:]], stderr=subprocess.PIPE, text=True)

    def relay() -> None:
        for line in demo.stderr:
            print(f"{time.monotonic() - started:6.0f} s  {line}", end="", file=sys.stderr)
            if line.startswith("Recording"):
                seen.setdefault("first_progress_seconds", round(time.monotonic() - started, 1))

    threading.Thread(target=relay).start()
    while demo.poll() is None:
        with suppress(psutil.Error):  # A process may end between the listing and the reading.
            # Proportional, so that libraries that the processes share count once.
            peak = max(peak, sum(process.memory_full_info().pss for process in [demo, *demo.children(recursive=True)]))
        time.sleep(5)
    minutes = (time.monotonic() - started) / 60
    print(json.dumps(seen | {"minutes": round(minutes, 1), "peak_gb": round(peak / 1e9, 2), "status": demo.returncode}))


if __name__ == "__main__":
    main()
