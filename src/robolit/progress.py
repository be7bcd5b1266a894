"""Progress and notes, on standard error or, from a worker, through its parent."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from threading import RLock

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from robolit.text import printable, printable_lines

# No markup: paths and instructions are users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_INTERVAL_SECONDS = 30
UPDATE_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class Bar:
    """The state of one progress bar."""

    title: str
    done: int
    total: int
    status: str = ""
    closed: bool = False


type Event = str | Bar


class _Display:
    """Any number of bars with an ETA or, in a log file, a line for each now and then.

    Every note and error passes here, so this is where users' text loses its terminal escapes.
    """

    def __init__(self) -> None:
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            speed_estimate_period=300,
        )
        self._open: dict[str, TaskID] = {}
        self._lock = RLock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, str):
                console.print(printable_lines(event))
            else:
                self._update(replace(event, title=printable(event.title), status=printable(event.status)))

    def _update(self, bar: Bar) -> None:
        if bar.title not in self._open:
            self._open[bar.title] = self._bars.add_task(bar.title, total=bar.total, completed=bar.done, status="")
            if console.is_terminal:
                self._bars.start()
        (task,) = (task for task in self._bars.tasks if task.id == self._open[bar.title])
        self._bars.update(task.id, completed=bar.done, status=bar.status)
        line, now = f"{bar.title}: {bar.done}/{bar.total}", time.monotonic()
        if bar.closed:
            self._bars.remove_task(self._open.pop(bar.title))
            if not self._open and console.is_terminal:
                self._bars.stop()
            console.print(f"{line} in {timedelta(seconds=round(task.elapsed or 0))} {bar.status}".rstrip())
        elif not console.is_terminal and now >= task.fields.get("log_at", now):
            task.fields["log_at"] = now + LOG_INTERVAL_SECONDS
            eta = f", ETA {timedelta(seconds=task.time_remaining)}" if task.time_remaining else ""
            console.print(f"{line}{eta} {bar.status}".rstrip())


_sinks: list[Callable[[Event], None]] = [_Display()]


def send_to(sink: Callable[[Event], None]) -> None:
    """From now on, this process shows nothing itself."""
    _sinks.append(sink)


def show(event: Event, source: str = "") -> None:
    """Shows a note or a bar, marked with the job that it comes from."""
    if source:
        event = f"[{source}] {event}" if isinstance(event, str) else replace(event, title=f"[{source}] {event.title}")
    _sinks[-1](event)


def note(message: str) -> None:
    """Tells the user something on standard error."""
    show(message)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(count=1, status="")`, which any thread may call."""
    bar, shown, lock = Bar(title, done, total), time.monotonic(), RLock()
    show(bar)

    def advance(count: int = 1, status: str = "") -> None:
        nonlocal bar, shown
        with lock:
            bar = replace(bar, done=bar.done + count, status=status)
            if time.monotonic() - shown > UPDATE_INTERVAL_SECONDS:
                shown = time.monotonic()
                show(bar)

    try:
        yield advance
    finally:
        show(replace(bar, closed=True))
