"""Progress and notes, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# No markup: paths and instructions are users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_INTERVAL_SECONDS = 30


def note(message: str) -> None:
    console.print(message)


@contextmanager
def progress(title: str, total: int, done: int = 0, quiet: bool = False) -> Iterator[Callable[..., None]]:
    """A bar with an ETA or, in a log file, a line now and then. Yields `advance(count=1, status="")`."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=quiet or not console.is_terminal,
        speed_estimate_period=300,
    )
    task_id = bar.add_task(title, total=total, completed=done, status="")
    (task,) = bar.tasks
    logged = time.monotonic()

    def advance(count: int = 1, status: str = "") -> None:
        nonlocal logged
        bar.update(task_id, advance=count, status=status)
        due = task.finished or time.monotonic() - logged > LOG_INTERVAL_SECONDS
        if due and not quiet and not console.is_terminal:
            logged = time.monotonic()
            eta = "unknown" if task.time_remaining is None else timedelta(seconds=task.time_remaining)
            note(f"{title}: {task.completed:.0f}/{total}, ETA {eta} {status}".rstrip())

    with bar:
        yield advance
