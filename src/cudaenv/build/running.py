"""Running a build's command, with a log."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cudaenv import events
from cudaenv.system import process
from cudaenv.system.secrets import hide, redact_words


def run(command: list[str], folder: Path, environ: dict[str, str], log: Path, read: Callable[[str], None]) -> bool:
    """Return whether the command succeeded. `read` gets each line of output, and stops the command by raising."""
    shown = hide(process.shown(redact_words(command)))
    events.listener.detail(shown)
    with log.open("a", encoding="utf-8", errors="replace", buffering=1) as file, _interrupted_by_signals():
        file.write(shown + "\n")
        with subprocess.Popen(
            command,
            cwd=folder,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as child:
            try:
                for line in map(hide, child.stdout or ()):
                    file.write(line)
                    read(line)
            except BaseException:
                _stop(child)
                raise
    return child.returncode == 0


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C, since neither reaches the command in its own session."""
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _stop(child: subprocess.Popen[str]) -> None:
    """End the command's process group, after a moment for pip to clean up and for Ninja to end its own groups."""
    with suppress(ProcessLookupError):
        try:
            os.killpg(child.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=2)
        finally:
            os.killpg(child.pid, signal.SIGKILL)
