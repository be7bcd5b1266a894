"""Workers that threads borrow, one job at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from queue import SimpleQueue

from robolit.evaluation.worker import Worker


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """`count` workers, closed with the pool. `environment_of` gives each one's variables, by its number."""

    def __init__(self, count: int, environment_of: Callable[[int], dict[str, str]] = lambda index: {}) -> None:
        self._workers = [Worker(environment_of(index)) for index in range(count)]
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        """Waits for an idle worker, and lends it."""
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def map[A, T](self, job: Callable[[A], T], items: Iterable[A]) -> list[T]:
        """Runs jobs that each borrow a worker. The first error, or Ctrl-C, stops them all."""
        with ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                futures = [threads.submit(job, item) for item in items]
                for finished in as_completed(futures):
                    finished.result()
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                for worker in self._workers:
                    worker.kill()
                raise
        return [future.result() for future in futures]

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()
