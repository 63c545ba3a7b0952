"""Answers go to stdout; progress, warnings and errors to stderr. rich is imported only when it has work."""

from __future__ import annotations

import json
import os
import sys
import time
from _thread import allocate_lock
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TextIO

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.system.files import human_size
from cudaenv.system.secrets import hide

if TYPE_CHECKING:
    from rich.console import Console

    from cudaenv.cli.bars import Bars

PLAIN_INTERVAL = 5.0
RED, YELLOW, CYAN = 31, 33, 36


class Output(events.Listener):
    def __init__(self, as_json: bool = False, quiet: bool = False, verbose: int = 0, color: str = "auto") -> None:
        self.as_json, self.quiet, self.verbose, self.color = as_json, quiet, verbose, color
        self._said: set[str] = set()
        self._lock = allocate_lock()
        for stream in (sys.stdout, sys.stderr):  # a path need not be valid text
            stream.reconfigure(errors="surrogateescape" if stream.encoding == "utf-8" else "replace")  # type: ignore[union-attr]

    def coloured(self, stream: TextIO) -> bool:
        if self.color != "auto":
            return self.color == "always"
        return not os.environ.get("NO_COLOR") and bool(os.environ.get("FORCE_COLOR") or stream.isatty())

    def console(self, stream: TextIO | None = None) -> Console:
        from rich.console import Console

        stream = stream or sys.stdout
        colour = self.coloured(stream)
        system: Any = "standard" if colour else None
        return Console(
            file=stream, color_system=system, no_color=not colour, highlight=False, markup=False, emoji=False
        )

    def answer(self, document: object, *lines: str) -> None:
        print(json.dumps(document, indent=2) if self.as_json else "\n".join(lines))

    def failure(self, error: CudaenvError) -> None:
        if self.as_json:
            self.answer({"error": {key: hide(value) for key, value in error.as_dict().items()}})
        self.complain(error)

    def complain(self, error: CudaenvError) -> None:
        self._say(error.message, "error", RED)
        if error.cause:
            self._say("  cause: " + error.cause.replace("\n", "\n         "))
        self._say(error.hint, "hint", CYAN)

    def _say(self, message: str, label: str = "", colour: int = 0) -> None:
        if label:
            message = (
                f"\033[1;{colour}m{label}:\033[0m {message}" if self.coloured(sys.stderr) else f"{label}: {message}"
            )
        with self._lock:
            if message not in self._said:
                self._said.add(message)
                print(hide(message), file=sys.stderr, flush=True)

    def notice(self, message: str) -> None:
        self._say(message)

    def note(self, message: str) -> None:
        if not self.quiet:
            self._say(message)

    def warn(self, message: str) -> None:
        if not self.quiet:
            self._say(message, "warning", YELLOW)

    def detail(self, message: str) -> None:
        if self.verbose:
            self._say(message)

    @cached_property
    def _bars(self) -> Bars | None:
        if self.quiet or not sys.stderr.isatty():
            return None
        from cudaenv.cli.bars import Bars

        return Bars(self.console(sys.stderr))

    @contextmanager
    def step(self, title: str) -> Iterator[Callable[[str], None]]:
        if self._bars:
            with self._bars.task(title, None) as (_, describe):
                yield describe
        else:
            self.note(title)
            due = _every(PLAIN_INTERVAL)
            yield lambda text: self.note(f"{title}: {text}") if due() else None

    @contextmanager
    def transfer(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        if self._bars:
            with self._bars.task(title, total) as (advance, _):
                yield advance
            return
        self.note(f"{title} {human_size(total)}")
        started, due, counts = time.monotonic(), _every(PLAIN_INTERVAL), []

        def count(size: int) -> None:
            counts.append(size)
            if due() and (done := sum(counts)) > 0:
                rate = done / (time.monotonic() - started)
                left = max(total - done, 0) / rate
                self.note(
                    f"{title}: {human_size(done)} of {human_size(total)}, {human_size(rate)}/s, {left:.0f} s left"
                )

        yield count


def _every(seconds: float) -> Callable[[], bool]:
    last = time.monotonic()

    def due() -> bool:
        nonlocal last
        if time.monotonic() - last < seconds:
            return False
        last = time.monotonic()
        return True

    return due


def columns(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
