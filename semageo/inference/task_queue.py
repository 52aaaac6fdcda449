"""Background tasks whose results are collected in submission order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class TaskQueue(Generic[Result]):
    """Owns `pool`. Only one thread may call its methods."""

    def __init__(self, pool: ThreadPoolExecutor, max_length: int) -> None:
        self._pool = pool
        self._max_length = max_length
        self._futures: deque[Future[Result]] = deque()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> None:
        self._futures.append(self._pool.submit(function, *arguments))

    def collect(self, *, drain: bool = False) -> Iterator[Result]:
        """Yield finished results. Blocks while more than `max_length` tasks or, with `drain`, any tasks are queued."""
        while self._futures and (drain or len(self._futures) > self._max_length or self._futures[0].done()):
            yield self._futures.popleft().result()

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        self._pool.shutdown(cancel_futures=True)
