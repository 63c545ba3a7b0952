"""The system's C++ compilers, and the libstdc++ that their results will run on."""

from __future__ import annotations

import os
import shlex
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cudaenv.model.compilers import GccRange
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, numbers
from cudaenv.probe import loader
from cudaenv.probe.python import Env
from cudaenv.system import process


class Compiler(NamedTuple):
    """The C and C++ commands of one GCC."""

    cc: str
    cxx: str
    major: int


DEFAULT = "g++"


@cache
def words_of(command: str, path: str) -> list[str]:
    """Return the words of a command such as "ccache g++"; none if it names no program."""
    try:
        words = [command] if shutil.which(command, path=path) else shlex.split(command)
    except ValueError:
        return []
    return words if words and shutil.which(words[0], path=path) else []


def gcc_major(command: str, path: str) -> int | None:
    """Return the version of the GCC that a command runs; None if it is absent or another kind."""
    words = words_of(command, path)
    if not words or "clang" in command:
        return None
    version = numbers(process.run([*words, "-dumpversion"], {**os.environ, "PATH": path}, timeout=30).stdout)
    return version[0] if version else None


def on_path(allowed: GccRange, path: str) -> Compiler | None:
    """Return a GCC of the range that is on `path`: the default one, else the newest `g++-N`."""
    # nvcc calls gcc, torch calls c++ and setuptools calls g++. `update-alternatives` can point them at different ones.
    default = gcc_major(DEFAULT, path)
    if default and allowed.holds(default) and all(gcc_major(name, path) in (default, None) for name in ("gcc", "c++")):
        return Compiler("gcc", DEFAULT, default)
    for major in range(allowed.newest, allowed.oldest - 1, -1):
        if gcc_major(f"g++-{major}", path) == major:
            return Compiler(f"gcc-{major}", f"g++-{major}", major)
    return None


def conda_libstdcxx(env: Env | None) -> Path | None:
    """Return the libstdc++ that a conda Python loads in place of the system's."""
    base = env.include.parent.parent if env else None
    path = base / "lib" / PLATFORM.libstdcxx if base and os.path.isdir(base / "conda-meta") else None
    return path if path and os.path.isfile(path) else None


def oldest_libstdcxx(env: Env | None) -> Path | None:
    """Return the older of the system's libstdc++ and that of the env's Python. A result has to run on both."""
    found = filter(None, [loader.standard_library(PLATFORM.libstdcxx), conda_libstdcxx(env)])
    return min(map(Path, found), key=library_version, default=None)


def library_version(path: str | Path | None) -> Version:
    return numbers(os.path.realpath(path).rpartition(".so.")[2]) if path else ()
