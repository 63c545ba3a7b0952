"""How far a build is, from what it prints."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cudaenv import events

COUNT = re.compile(r"\s*\[\s*(\d+/\d+|\d+%)\]")  # Ninja's, and that of CMake's Makefiles
COMPILED = re.compile(r"\s(?:\S*/)?([^\s/]+\.(?:cu|cc?|cpp|cxx))(?:\.o)?(?=\s|$)")
COMPILING = re.compile(r"\s-c\s|nvcc\S* |Building \w+ object")


class Progress:
    def __init__(self) -> None:
        self._total = 0  # of source files, where the build has said so
        self._files = 0
        self._count = self._activity = ""
        self._started = time.monotonic()

    def expect(self, total: int) -> None:
        if total:
            self._total, self._count, self._activity = total, f"0/{total}", ""

    def read(self, line: str) -> None:
        source = COMPILED.search(line) if COMPILING.search(line) else None
        self._files += source is not None
        counted = COUNT.match(line)
        if source and self._files <= self._total:  # Ninja would start again at 1 for each extension
            self._count = f"{self._files}/{self._total}"
        elif counted:
            self._count = counted[1]
        elif source and not re.search("[/%]", self._count):
            self._count = f"file {self._files}"
        if source:
            self._activity = source[1]
        elif line.strip() and not (self._files or self._total):
            self._activity = line[counted.end() if counted else 0 :].strip()[:40]

    def __str__(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return ", ".join(filter(None, (self._count, f"{minutes}:{seconds:02}", self._activity)))


@contextmanager
def shown(title: str) -> Iterator[Progress]:
    """Show the progress from a thread, so that the time goes on while a compiler is silent."""
    progress, done = Progress(), threading.Event()

    def tick(describe: Callable[[str], None]) -> None:
        while not done.wait(0.25):
            describe(str(progress))

    with events.listener.step(title) as describe:
        thread = threading.Thread(target=tick, args=[describe], daemon=True)
        thread.start()
        try:
            yield progress
        finally:
            done.set()
            thread.join()
