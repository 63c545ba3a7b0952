"""Running the user's command on the user's terminal, while keeping a copy of what it prints."""

from __future__ import annotations

import fcntl
import os
import selectors
import signal
import subprocess
import termios
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

KEPT = 4 << 20  # bytes of output, from its start and again from its end
TICK = 0.2


class Run(NamedTuple):
    status: int
    output: bytes
    was_interrupted: bool


def run(command: Sequence[str], environ: Mapping[str, str], output_to: int, tick: Callable[[], None]) -> Run:
    """Run the command, with its standard output on the descriptor `output_to`. `tick` is called five times a second."""
    channels = [(*_channel(target), target) for target in (output_to, 2)]
    try:
        with _signals_passed_on() as (children, signals):
            try:
                children.append(subprocess.Popen(command, env=environ, stdout=channels[0][1], stderr=channels[1][1]))
            finally:
                for _, writing, _ in channels:
                    os.close(writing)
            output = _relay(children[0], {reading: target for reading, _, target in channels}, tick)
            status = children[0].wait()
            return Run(status, output, bool(signals) or status == -signal.SIGINT)
    finally:
        for reading, _, _ in channels:
            os.close(reading)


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


def _relay(child: subprocess.Popen[bytes], targets: dict[int, int], tick: Callable[[], None]) -> bytes:
    """Pass the output on until the child has ended. What it left in the background is not waited for."""
    kept, ticked, ended = bytearray(), time.monotonic(), 0.0
    with selectors.DefaultSelector() as selector:
        for reading in targets:
            selector.register(reading, selectors.EVENT_READ)
        while True:
            ended = ended or (time.monotonic() if child.poll() is not None else 0.0)
            ready = selector.select(0 if ended else TICK)
            for key, _ in ready:
                if data := _read(key.fd):
                    kept += data
                    _write(targets[key.fd], data)
                else:
                    selector.unregister(key.fd)
            if len(kept) > 3 * KEPT:
                del kept[KEPT:-KEPT]
            if ended and (not ready or time.monotonic() > ended + 5 * TICK):
                return bytes(kept)
            if time.monotonic() > ticked + TICK:
                tick()
                ticked = time.monotonic()


def _read(descriptor: int) -> bytes:
    with suppress(OSError):  # a terminal's way to say that its other end is closed
        return os.read(descriptor, 1 << 20)
    return b""


def _write(descriptor: int, data: bytes) -> None:
    with suppress(BrokenPipeError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)
