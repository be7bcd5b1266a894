"""Runs chains of public steps side by side, each in a process of its own, and shows their commands and progress."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import robolit
from robolit.errors import RobolitError
from robolit.evaluation.pool import WorkerPool
from robolit.evaluation.worker import WorkerCrash, available_cores
from robolit.options import as_words
from robolit.progress import note
from robolit.registry import reference

FUNCTIONS = {"data collect": "collect", "eval": "evaluate"}  # The others have their commands' names.
# Else glibc hands each step's tensors back to the system, and a tenth of training goes to page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**29)}
LANE_BYTES = 2 * 10**9  # for the compact host and the tabletop
TABLETOP_SIMULATORS = 4  # in each lane: enough that its policy answers several looks at once


@dataclass(frozen=True)
class Step:
    """One command, and the call of the public function that it stands for."""

    name: str
    options: dict[str, Any]
    arguments: list[Path] = field(default_factory=list)
    hosts: tuple[type, ...] = ()  # that its run names, and that a lane may be unable to import

    @property
    def command(self) -> str:
        """As it would be typed."""
        return shlex.join(["robolit", *self.name.split(), *map(str, self.arguments), *as_words(self.options)])

    def perform(self) -> Any:
        """Makes the call."""
        for host in self.hosts:
            reference(host)
        recorded = {"command": self.command} if self.name == "eval" else {}
        return getattr(robolit, FUNCTIONS.get(self.name, self.name))(*self.arguments, **self.options, **recorded)

    def run(self) -> Any:
        """Shows the command, and makes the call."""
        note(f"$ {self.command}")
        return self.perform()


def lane_environment(index: int, lanes: int, gpus: Sequence[str]) -> dict[str, str]:
    """The variables that give one of several lanes its share of the cores, and its GPU."""
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, available_cores() // lanes))
    environment = KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": threads}
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
    return environment


def _perform_in_lane(step: Step) -> None:
    if errors := getattr(step.perform(), "errors", 0):
        raise RobolitError(f"The simulator crashed in {errors} episodes of {step.options['out']}. Run this again.")


def run_chains(chains: Mapping[str, Iterable[Step]], lanes: int, gpus: Sequence[str] = ()) -> None:
    """Starts the chains in the order given, each lane on a GPU of its own if there are any."""
    lanes = min(lanes, len(chains))

    def run_chain(name: str) -> None:
        with pool.borrow() as worker:
            for step in chains[name]:
                note(f"$ {step.command}")
                try:
                    worker.call(_perform_in_lane, step, shown_as=name)
                except WorkerCrash as crash:
                    raise RobolitError(f"`{step.command}` crashed: {crash.cause}") from None

    with WorkerPool(lanes, partial(lane_environment, lanes=lanes, gpus=gpus)) as pool:
        pool.map(run_chain, chains)
