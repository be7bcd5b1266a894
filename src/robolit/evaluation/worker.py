"""A process that runs simulator calls, so that a crash or an OpenGL context stays out of the caller.

It is started with `python -m`, not multiprocessing, which would run the user's script again in every worker.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any

import cloudpickle
import psutil

from robolit.errors import RobolitError, expected
from robolit.progress import Bar, send_to, show

# Parallelism comes from the workers; threads inside them only compete.
SINGLE_THREADED = {"OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
MAX_DEFAULT_WORKERS = 8
WORKER_BYTES = 3 * 10**9


class WorkerCrash(Exception):
    """The worker raised an unexpected error, or died."""

    @property
    def cause(self) -> str:
        """The traceback's last line."""
        return str(self).strip().splitlines()[-1]


def available_cores() -> int:
    """Those that this process may use, which a job scheduler may have cut down."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers(bytes_each: int = WORKER_BYTES) -> int:
    """One for each core, as far as the free memory allows, up to MAX_DEFAULT_WORKERS."""
    return max(1, min(available_cores(), psutil.virtual_memory().available // bytes_each, MAX_DEFAULT_WORKERS))


class Worker:
    """One process, with these variables added to its environment. It runs one call at a time."""

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        ours = {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)} | (environment or {})
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=SINGLE_THREADED | dict(os.environ) | ours,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def call[T](self, function: Callable[..., T], *arguments: Any, shown_as: str = "") -> T:
        """Runs a function in the worker and returns its result. Its progress is shown here, marked `shown_as`.

        Functions and classes of the user's script travel by value. A RobolitError or an OSError there is raised
        here as a RobolitError, and anything else as a WorkerCrash.
        """
        try:
            request = cloudpickle.dumps((function, arguments))
        except (pickle.PicklingError, TypeError, ValueError) as failure:
            raise RobolitError(f"What you gave cannot be sent to a worker process: {failure}.") from None
        try:
            self._requests.write(request)
            self._requests.flush()
            while isinstance(reply := pickle.load(self._replies), str | Bar):
                show(reply, shown_as)
            result, error = reply
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self._process.kill()
            raise WorkerCrash(f"The worker died with exit status {self._process.wait()}.") from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        """Safe from any thread: a call in progress ends in a WorkerCrash."""
        self._process.kill()

    def close(self) -> None:
        """Ends the process and frees its pipes."""
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()


def serve() -> None:
    """The worker's side: answers calls until its parent goes away."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for standard in (0, 1):  # Simulators print, and ask questions, as they load.
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    sending = Lock()

    def send(message: object) -> None:
        try:
            with sending:
                replies.write(cloudpickle.dumps(message))
                replies.flush()
        except BrokenPipeError:  # The parent was killed.
            os._exit(0)

    send_to(send)
    while True:
        reply: tuple[Any, Exception | None]
        if not requests.peek():
            os._exit(0)
        try:
            function, arguments = pickle.load(requests)
            reply = function(*arguments), None
        except Exception as error:
            reply = None, expected(error) or WorkerCrash(traceback.format_exc())
        send(reply)


if __name__ == "__main__":
    # Under its real name, so that `WorkerCrash` unpickles in the parent.
    from robolit.evaluation import worker

    worker.serve()
