"""Whether an nvcc compiles and links a small program. A success is remembered in the cache."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cudaenv import events
from cudaenv.probe import machine
from cudaenv.system import dirs, files, process

PROGRAM = """\
#include <cmath>
#include <functional>
#include <string>
__global__ void kernel(float *x) { *x = rsqrtf(*x); }
int main(int count, char **) { kernel<<<1, 1>>>(nullptr); return std::to_string(count).empty(); }
"""
# The variables by which the user changes nvcc's compiler or its flags.
OVERRIDES = ("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
TIMEOUT = 300


def problem(nvcc: Path, identity: str, compilers: list[str], environ: Mapping[str, str]) -> str:
    """Return why the program does not compile; empty if it does.

    `identity` stands for the toolkit wherever it is installed, and `compilers` are the commands that nvcc may call.
    """
    names = [*compilers, "gcc", "g++", "as", "ld", environ.get("NVCC_CCBIN", "")]
    programs = filter(None, (shutil.which(name, path=environ.get("PATH")) for name in names))
    facts = [
        [PROGRAM, identity, machine.glibc(), [environ.get(name) for name in (*OVERRIDES, *SEARCH_PATHS)]],
        [file_identity(path) for path in (*programs, "/usr/include/math.h", "/usr/include/c++")],
    ]
    passed = dirs.cache_dir() / "stamps" / f"nvcc-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}"
    if os.path.exists(passed):
        return ""
    with events.listener.step("Checking nvcc"), tempfile.TemporaryDirectory(prefix="cudaenv-") as folder:
        Path(folder, "check.cu").write_text(PROGRAM)
        result = process.run([nvcc, "check.cu", "-o", "check"], {**environ, "TMPDIR": folder}, TIMEOUT, Path(folder))
    if result.returncode:
        error = re.search(r"(?m)^.*(\berror\b|\bfatal\b|cannot find|undefined reference|No such file).*", result.stderr)
        return error[0].strip() if error else process.output_tail(result)
    with suppress(OSError):
        files.write(passed, "")
    return ""


def file_identity(path: str | Path) -> str:
    with suppress(OSError):
        status = os.stat(path)
        return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"
    return ""
