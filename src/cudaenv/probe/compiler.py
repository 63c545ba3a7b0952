"""The system's C++ compilers."""

from __future__ import annotations

import shutil
from functools import cache

from cudaenv.model import releases
from cudaenv.model.versions import Version, numbers
from cudaenv.probe import machine
from cudaenv.system import process

OLDEST_GCC = 6


def gcc_major(command: str) -> int | None:
    version = numbers(process.run([command, "-dumpversion"], timeout=30).stdout)
    return version[0] if version else None


@cache
def accepted(minor: Version) -> str | None:
    """Return the name of a compiler on PATH that this release's nvcc accepts, preferring the default one."""
    newest_glibc = releases.major_facts(minor[0]).get("glibc")
    if newest_glibc and machine.glibc() > numbers(newest_glibc):
        return None
    newest = releases.facts(minor)["gcc"]
    for name in ("g++", *(f"g++-{major}" for major in range(newest, OLDEST_GCC - 1, -1))):
        if shutil.which(name) and OLDEST_GCC <= (gcc_major(name) or 0) <= newest:
            return name
    return None
