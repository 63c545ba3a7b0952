"""Timing a command, with the memory of its whole process tree."""

import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    seconds: float
    memory: float
    fetched: float = 0
    disk: float = 0


def _resident(pid: int) -> int:
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = (
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        )
        return own + sum(_resident(int(child)) for child in children)
    return 0


def timed(command: Sequence[object], env: dict[str, str], cwd: Path, codes: tuple[int, ...] = (0,)) -> Sample:
    """Memory is sampled every 50 ms at first, so a shorter run has none."""
    peak, ended = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.2 if time.perf_counter() - started > 1 else 0.05):
            peak = max(peak, _resident(child.pid))

    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        threading.Thread(target=watch, daemon=True).start()
        child.wait()
        seconds = time.perf_counter() - started
        ended.set()
        if child.returncode not in codes:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-2000:]}")
    return Sample(seconds, peak)


def median(run: Callable[[], Sample], count: int) -> Sample:
    return Sample(*map(statistics.median, zip(*(run() for _ in range(count)), strict=True)))


def disk(*folders: Path) -> int:
    """Bytes in use, counting hard links once."""
    listing = subprocess.run(["du", "-scB1", *folders], capture_output=True, text=True).stdout
    return int(listing.splitlines()[-1].split()[0])


def duration(seconds: float) -> str:
    return (
        f"{seconds:.1f} s"
        if seconds >= 1
        else f"{seconds * 1000:.0f} ms"
        if seconds >= 0.01
        else f"{seconds * 1000:.1f} ms"
    )


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f} MB" if count >= 5e5 else "-"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))
