"""How many large downloads run at once.

Where they share a full link, one at a time is best: the first ends early, and unpacking overlaps the rest. Where each
connection is limited, more are faster. So one more is tried now and then, and kept only if the total rate rises.
"""

from __future__ import annotations

import bisect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MOST, WINDOW, GAIN, REST = 4, 0.7, 1.3, 8


class Pacer:
    def __init__(self, check: Callable[[], None]) -> None:
        """`check` raises to cancel a download that is waiting."""
        self.check = check
        self.changed = threading.Condition()
        self.queue: list[int] = []
        self.width, self.rest = 1, 0
        self.baseline: float | None = None  # during a try, the rate before it
        self.started, self.count = time.monotonic(), 0

    @contextmanager
    def turn(self, rank: int) -> Iterator[Callable[[int], None]]:
        """Wait for a turn; lower ranks go first. The callable reports bytes, and waits if the turn has passed."""
        with self.changed:
            bisect.insort(self.queue, rank)
        try:
            self._advance(rank, 0)
            yield lambda count: self._advance(rank, count)
        finally:
            with self.changed:
                self.queue.remove(rank)
                self.changed.notify_all()

    def _advance(self, rank: int, count: int) -> None:
        with self.changed:
            self.count += count
            self._judge()
            while self.queue.index(rank) >= self.width:
                self.check()
                self.changed.wait(WINDOW)
                self._judge()

    def _judge(self) -> None:
        now = time.monotonic()
        if now - self.started < WINDOW:
            return
        rate = self.count / (now - self.started)
        self.started, self.count = now, 0
        if self.baseline is not None and rate <= self.baseline * GAIN:
            self.width, self.rest, self.baseline = self.width - 1, REST, None
        elif self.rest or self.width == MOST:
            self.rest, self.baseline = max(self.rest - 1, 0), None
        else:
            self.width, self.baseline = self.width + 1, rate
            self.changed.notify_all()
