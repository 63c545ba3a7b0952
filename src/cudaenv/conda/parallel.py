"""Network work on several threads."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import TypeVar

from cudaenv.conda.web import Web

T = TypeVar("T")
R = TypeVar("R")
GRACE = 2.0


def in_parallel(web: Web, work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Map `work` over `items`. The first failure, or Ctrl-C, stops the rest."""
    waiting = deque(enumerate(items))
    count = len(waiting)
    done: SimpleQueue[tuple[int, R] | BaseException] = SimpleQueue()

    def serve() -> None:
        while not web.stop.is_set():
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                done.put((index, work(item)))
            except BaseException as error:
                done.put(error)

    # Daemon threads, which an executor lacks: one that waits on a dead connection must not keep the user waiting.
    workers = [threading.Thread(target=serve, daemon=True) for _ in range(min(threads, count))]
    results: dict[int, R] = {}
    try:
        for worker in workers:
            worker.start()
        while len(results) < count:
            if isinstance(outcome := done.get(), BaseException):
                raise outcome
            results[outcome[0]] = outcome[1]
    except BaseException:
        web.stop.set()
        deadline = time.monotonic() + GRACE
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join(max(deadline - time.monotonic(), 0))
        raise
    return [results[index] for index in range(count)]
