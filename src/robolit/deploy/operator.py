"""Whoever sets up a trial's scenes and judges its attempts. Nothing that reaches them tells the policies apart."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol

from robolit.errors import RobolitError
from robolit.evaluation.contract import CLEAN
from robolit.progress import note
from robolit.text import printable

MARKS = {"s": True, "f": False, "r": None}


@dataclass(frozen=True)
class Attempt:
    """One policy's turn at one scene: the `number`-th of `total`, counted from 1."""

    number: int
    total: int
    task: str
    condition: str
    scene: int  # The attempts on one task, condition and scene are a pair.
    new_scene: bool


class Operator(Protocol):
    """What a trial asks of whoever runs it. `robolit.trial` takes any object with these methods."""

    def confirm(self, message: str) -> None:
        """Returns when what the message asks has been done."""

    def prepare(self, attempt: Attempt) -> None:
        """Returns when the scene is ready."""

    def wants_stop(self) -> bool:
        """Asked at every step, so it must not wait."""

    def mark(self) -> bool | None:
        """Whether the attempt succeeded. None repeats it."""


class Terminal:
    """A person at the keyboard."""

    def __init__(self) -> None:
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        self._ended = False
        Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        # Unbuffered: Python aborts at exit if a thread holds the buffer's lock.
        with suppress(OSError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keyboard:
            while (line := keyboard.readline()) or keyboard.isatty():  # Ctrl-D must not leave an arm unattended.
                if line:
                    self._lines.put(line.decode(errors="replace").strip().lower())
        self._lines.put(None)  # Also when the terminal was closed.

    def _next(self) -> str:
        if self._ended or (line := self._lines.get()) is None:
            self._ended = True
            raise RobolitError("The operator's input has ended. The same command goes on from what was marked.")
        return line

    def _ask(self, question: str) -> str:
        while sys.stdin.isatty() and not self._lines.empty():  # A key pressed too early must not start the robot.
            self._next()
        note(question)
        return self._next()

    def confirm(self, message: str) -> None:
        """Shows the message, and waits for Enter."""
        self._ask(f"{message} Then press Enter.")

    def prepare(self, attempt: Attempt) -> None:
        """Says which scene to set, and waits for Enter."""
        condition = "as trained" if attempt.condition == CLEAN else attempt.condition
        scene = "Arrange a new scene, and note where things are." if attempt.new_scene else "Restore the last scene."
        note(f"\nAttempt {attempt.number} of {attempt.total}: {printable(attempt.task)} ({printable(condition)})")
        self._ask(f"{scene} Enter starts the robot, and Enter again stops it.")

    def wants_stop(self) -> bool:
        """Whether Enter was pressed. Raises if the input has ended."""
        return not self._lines.empty() and self._next() is not None

    def mark(self) -> bool | None:
        """Asks for success, failure or a repeat."""
        while True:
            answer = self._ask("Type s for success, f for failure, or r to repeat. The arm then goes to its start.")
            if answer in MARKS:
                return MARKS[answer]


@dataclass(frozen=True)
class Simulated:
    """The tabletop robot arranges its own scenes, and knows when a task is done."""

    robot: Any

    def confirm(self, message: str) -> None:
        """Nothing can fall."""

    def prepare(self, attempt: Attempt) -> None:
        """Arranges the attempt's scene."""
        note(f"Attempt {attempt.number} of {attempt.total}")
        self.robot.arrange(attempt.task, attempt.condition, attempt.scene)

    def wants_stop(self) -> bool:
        """Whether the task is done."""
        return self.robot.succeeded

    def mark(self) -> bool:
        """Whether the task was done."""
        return self.robot.succeeded
