"""Trains in child processes that are killed, each a little further on, until one finishes.."""

import json
import os
import signal
import sys
from pathlib import Path

import lerobot.processor.factory  # noqa: F401  Imported once, before the forks.
import torch

import robolit.hosts.compact.host  # noqa: F401
from robolit.workflows.train import train


def die_at_a_new_place(deaths):
    known = set(deaths.read_text().splitlines())

    def die(place):
        if place not in known:
            known.add(place)
            with deaths.open("a") as file:
                print(place, file=file)
            os.kill(os.getpid(), signal.SIGKILL)

    def on_event(event, arguments):
        name = str(arguments[0]) if arguments else ""
        writing = event == "open" and arguments[1] and set(arguments[1]) & set("wa+") and name != str(deaths)
        watched = ("run.json", "metrics.jsonl", "progress.json", "model.safetensors", "config.json.partial")
        if event in ("os.rename", "shutil.rmtree") and Path(name).name[:6].isdigit():
            die(f"{event} {Path(name).name}")
        elif writing and Path(name).name.startswith(watched):
            visits[Path(name).name] = visits.get(Path(name).name, 0) + 1
            die(f"write {Path(name).name} {min(visits[Path(name).name], 2)}")

    visits = {}
    sys.addaudithook(on_event)


if __name__ == "__main__":
    torch.set_num_threads(1)
    data, out, options, deaths = *sys.argv[1:4], Path(sys.argv[4])
    deaths.touch()
    while True:
        if not (child := os.fork()):
            die_at_a_new_place(deaths)
            train(data, out, **json.loads(options))
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)
