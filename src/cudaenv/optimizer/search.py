"""How releases up to 0.40.0 look for a CUDA runtime, whose version then names their binary."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from cudaenv.model.versions import Version, numbers
from cudaenv.optimizer.rules import Rules
from cudaenv.system import process

IGNORED = {
    "PATH",
    "HOME",
    "PWD",
    "OLDPWD",
    "SHELL",
    "SSH_AUTH_SOCK",
    "SSH_TTY",
    "TMUX",
    "XDG_DATA_DIRS",
    "XDG_RUNTIME_DIR",
    "_",
}
ASK = """import ctypes, sys
version = ctypes.c_int()
ctypes.CDLL(sys.argv[1]).cudaRuntimeGetVersion(ctypes.byref(version))
print(version.value)"""


def runtimes(rules: Rules, environ: Mapping[str, str], root: Path) -> list[str]:
    """Return the hits of the first step that has any. The loader takes any one of them."""
    others = [value for name, value in environ.items() if "/" in value and "CONDA" not in name and name not in IGNORED]
    steps = (
        [f"{environ['CONDA_PREFIX']}/lib"] if "CONDA_PREFIX" in environ else [],
        environ.get("LD_LIBRARY_PATH", "").split(":"),
        ":".join(others).split(":"),
        [f"{root / 'usr/local/cuda/lib64'}"],
    )
    hits = (
        [f"{f}/{name}" for f in step if f for name in rules.runtimes if os.path.isfile(f"{f}/{name}")] for step in steps
    )
    return next(filter(None, hits), [])


def version(path: str, torch: Version) -> Version:
    """Return what `cudaRuntimeGetVersion` of this file gives on a machine with a driver."""
    named = numbers(os.path.realpath(path).rpartition(".so.")[2])
    if len(named) > 2:
        return named[:2]
    number = [*numbers(process.run([sys.executable, "-IS", "-c", ASK, path], timeout=20).stdout), 0][0]
    # Without a driver CUDA 11 does not answer. A file with no full version in its name is a wheel's, and so torch's.
    return (number // 1000, number % 1000 // 10) if number else torch
