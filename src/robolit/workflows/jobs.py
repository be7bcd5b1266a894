"""Runs chains of public steps side by side, each in a process of its own, and shows their commands and progress."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import robolit
from robolit.benchmarks.pool import WorkerPool
from robolit.benchmarks.worker import WorkerCrash, available_cores
from robolit.errors import RobolitError
from robolit.options import as_words
from robolit.progress import note

FUNCTIONS = {"data collect": "collect", "eval": "evaluate"}  # The others have their commands' names.


@dataclass(frozen=True)
class Step:
    """One command, and the call of the public function that it stands for."""

    name: str
    options: dict[str, Any]
    arguments: list[Path] = field(default_factory=list)

    @property
    def command(self) -> str:
        return shlex.join(["robolit", *self.name.split(), *map(str, self.arguments), *as_words(self.options)])

    def perform(self) -> Any:
        recorded = {"command": self.command} if self.name == "eval" else {}
        return getattr(robolit, FUNCTIONS.get(self.name, self.name))(*self.arguments, **self.options, **recorded)

    def run(self) -> Any:
        note(f"$ {self.command}")
        return self.perform()


def run_chains(chains: dict[str, list[Step]], lanes: int) -> dict[str, Any]:
    """Starts the chains in the order given. Returns what each one's last step returned."""
    lanes = min(lanes, len(chains))

    def run_chain(name: str) -> Any:
        with pool.borrow() as worker:
            for step in chains[name]:
                note(f"$ {step.command}")
                try:
                    result = worker.call(Step.perform, step, shown_as=name)
                except WorkerCrash as crash:
                    raise RobolitError(f"`{step.command}` crashed: {crash.cause}") from None
        return result

    with WorkerPool(lanes, threads=max(1, available_cores() // lanes)) as pool:
        return dict(zip(chains, pool.map(run_chain, chains), strict=True))
