"""Running the user's command on the user's terminal, while keeping a copy of what it prints."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import stat
import subprocess
import termios
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

KEPT = 4 << 20  # bytes of output, from its start and again from its end
TICK = 0.2
LINGER = 1.0  # seconds to wait for output after the command has ended, as from a `tee` of its own


class Run(NamedTuple):
    status: int
    output: bytes
    was_interrupted: bool


def run(command: Sequence[str], environ: Mapping[str, str], output_to: int, tick: Callable[[], None]) -> Run:
    """Run the command, with its standard output on the descriptor `output_to`. `tick` is called five times a second."""
    # One channel keeps the order of the lines, where both streams go to one place.
    targets = [2] if os.path.sameopenfile(output_to, 2) else [output_to, 2]
    readings, writings = zip(*map(_channel, targets), strict=True)
    open_channels = dict(zip(readings, targets, strict=True))
    try:
        with _signals_passed_on() as (children, signals):
            try:
                child = subprocess.Popen(command, env=environ, stdout=writings[0], stderr=writings[-1], close_fds=False)
                children.append(child)
            finally:
                for writing in writings:
                    os.close(writing)
            output = _relay(child, open_channels, tick)
            for reading, target in open_channels.items():  # something in the background still writes to these
                subprocess.Popen(["cat"], stdin=reading, stdout=target, stderr=subprocess.DEVNULL)
            return Run(child.returncode, output, bool(signals) or child.returncode == -signal.SIGINT)
    finally:
        for reading in open_channels:
            os.close(reading)


class Input:
    """Standard input, as it was before the command's first run."""

    def __init__(self) -> None:
        self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(os.fstat(0).st_mode) else None
        self._is_piped = stat.S_ISFIFO(os.fstat(0).st_mode) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))

    def rewind(self) -> bool:
        """Return whether another run gets the same input."""
        if self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
        return not self._is_piped


def _channel(target: int) -> tuple[int, int]:
    """Return the two ends of a pipe; for a terminal, those of another, so that colours and progress bars stay."""
    if not os.isatty(target):
        return os.pipe()
    reading, writing = os.openpty()
    tty.setraw(writing)
    fcntl.ioctl(writing, termios.TIOCSWINSZ, fcntl.ioctl(target, termios.TIOCGWINSZ, bytes(8)))
    return reading, writing


@contextmanager
def _signals_passed_on() -> Iterator[tuple[list[subprocess.Popen[bytes]], list[int]]]:
    """Yield a list for the child, and one that gets the signals. The terminal sends Ctrl-C to the child by itself."""
    children: list[subprocess.Popen[bytes]] = []
    signals: list[int] = []

    def receive(number: int, _: object) -> None:
        signals.append(number)
        for child in children if number != signal.SIGINT else ():
            child.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    earlier = {
        number: signal.signal(number, receive) for number in numbers if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield children, signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _relay(child: subprocess.Popen[bytes], channels: dict[int, int], tick: Callable[[], None]) -> bytes:
    """Pass the output on until the child has ended. A channel that ends is closed, and leaves `channels`."""
    kept, ticked, ended = bytearray(), time.monotonic(), 0.0
    while not ended or (channels and time.monotonic() < ended + LINGER):
        for reading in select.select(list(channels), [], [], TICK if channels else TICK / 20)[0]:
            data = _read(reading)
            kept += data
            if not (data and _write(channels[reading], data)):  # the child then learns that nobody reads
                del channels[reading]
                os.close(reading)
        if len(kept) > 3 * KEPT:
            del kept[KEPT:-KEPT]
        if time.monotonic() > ticked + TICK:
            tick()
            ticked = time.monotonic()
        if not ended and child.poll() is not None:
            ended = time.monotonic()
    return bytes(kept)


def _read(descriptor: int) -> bytes:
    with suppress(OSError):  # a terminal's way to say that its other end is closed
        return os.read(descriptor, 1 << 20)
    return b""


def _write(descriptor: int, data: bytes) -> bool:
    try:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
    except OSError:
        return False
    return True
