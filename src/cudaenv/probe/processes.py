"""This machine's running processes, as far as /proc shows them to this user."""

from __future__ import annotations

import os
from contextlib import suppress

from cudaenv.system import files

PARENT, GROUP, TERMINAL_GROUP = 1, 2, 5  # fields of /proc/PID/stat, counted from the one after the name


def ids() -> list[int]:
    return sorted(int(name) for name in files.listdir("/proc") if name.isdigit())


def read(process: int, name: str) -> str:
    """Return one of a process's files; empty if it has ended, or is another user's."""
    with suppress(OSError), open(f"/proc/{process}/{name}", "rb") as file:
        return os.fsdecode(file.read())
    return ""


def _status(process: int, field: int) -> int:
    fields = read(process, "stat").rpartition(")")[2].split()
    return int(fields[field]) if fields else 0


def ancestors(process: int) -> list[int]:
    found = []
    while process := _status(process, PARENT):
        found.append(process)
    return found


def is_in_foreground() -> bool:
    """Return whether this process has the terminal, or there is none."""
    return _status(os.getpid(), TERMINAL_GROUP) in (-1, 0, _status(os.getpid(), GROUP))


def command(process: int) -> list[str]:
    return read(process, "cmdline").rstrip("\0").split("\0")


def variables(process: int) -> dict[str, str]:
    """Return the variables that a process was started with."""
    return dict(item.partition("=")[::2] for item in read(process, "environ").split("\0"))


def open_files(process: int) -> dict[str, str]:
    """Return what each of a process's descriptors is, by its number."""
    found = {}
    for number in files.listdir(f"/proc/{process}/fd"):
        with suppress(OSError):
            found[number] = os.readlink(f"/proc/{process}/fd/{number}")
    return found


def pipeline(process: int) -> set[int]:
    """Return the processes that are joined to this one, input to output, as in `a | b | c`."""

    def pipes(other: int, *numbers: str) -> set[str]:
        return {name for number, name in streams[other].items() if number in numbers and name.startswith("pipe:")}

    streams = {other: open_files(other) for other in ids() if _status(other, GROUP) == _status(process, GROUP)}
    joined = [process] if process in streams else []
    for member in joined:
        joined += [
            other
            for other in streams.keys() - set(joined)
            if pipes(member, "1", "2") & pipes(other, "0") or pipes(member, "0") & pipes(other, "1")
        ]
    return set(joined)
