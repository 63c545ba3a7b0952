"""CMake, Make and pip: their commands, and the variables by which each learns what to build for."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.model.versions import Version, dotted
from cudaenv.optimizer import wheels
from cudaenv.probe.python import Env

MARKS = {
    "cmake": ("CMakeLists.txt",),
    "make": ("GNUmakefile", "Makefile", "makefile"),
    "pip": ("setup.py", "pyproject.toml"),
}
MEMORY_PER_JOB = 4e9  # nvcc takes up to this on template-heavy code


class BuildTarget(NamedTuple):
    cuda: Version
    view: Path
    gpus: list[Version]

    @property
    def arches(self) -> list[str]:
        return [f"{major}{minor}" for major, minor in self.gpus]

    def fill(self, option: str) -> str:
        """Replace the four placeholders, and leave any other braces alone."""
        values = {
            "arch": ";".join(self.arches),
            "cuda": dotted(self.cuda),
            "cuda_home": str(self.view),
            "gencode": " ".join(f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in self.arches),
        }
        return re.sub(r"(?<!\$)\{(arch|cuda|cuda_home|gencode)\}", lambda match: values[match[1]], option)


def _text(source: Path) -> str:
    return "".join((source / name).read_text(errors="replace") for name in MARKS["pip"] if (source / name).is_file())


def choose(source: Path, wanted: str, env: Env | None) -> str:
    found = [system for system, names in MARKS.items() if any((source / name).is_file() for name in names)]
    if not found or wanted not in ("", *found):
        sought = MARKS[wanted] if wanted else [names[0] if len(names) < 3 else "Makefile" for names in MARKS.values()]
        hint = f"use --system {found[0]}" if found else "name the folder that holds the build file"
        raise CudaenvError("bad-source", f"the source has no {' or '.join(sought)} at its top", hint)
    # Beside an extension's setup.py, a Makefile is usually for chores; beside a pure one, CMake does the compiling.
    extension = env and "pip" in found and re.search(r"ext_modules|scikit.build", _text(source))
    system = wanted or ("pip" if extension else found[0])
    if len(found) > 1 and not wanted:
        events.listener.note(f"The source offers {', '.join(found)}: using {system}; --system picks another")
    if system == "pip" and env is None:
        raise CudaenvError("no-python", "a pip build needs a prefix with a Python", "name your env with --prefix")
    return system


def jobs() -> int:
    if (chosen := os.environ.get("MAX_JOBS", "")).isdecimal() and int(chosen):
        return int(chosen)
    memory = int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) * 1024
    for path in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if path.is_file() and (limit := path.read_text().strip()).isdecimal():
            memory = min(memory, int(limit))
    return max(1, min(len(os.sched_getaffinity(0)), int(memory / MEMORY_PER_JOB)))


def variables(target: BuildTarget) -> dict[str, str]:
    count = str(jobs())
    return {
        "NVCC": str(target.view / "bin/nvcc"),
        "CUDAARCHS": ";".join(f"{arch}-real" for arch in target.arches),
        "TORCH_CUDA_ARCH_LIST": ";".join(map(dotted, target.gpus)),
        "MAX_JOBS": count,
        "CMAKE_BUILD_PARALLEL_LEVEL": count,
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 otherwise refuses older projects
        "PYTHONUNBUFFERED": "1",
    }


def commands(system: str, source: Path, options: list[str], env: Env | None, offline: bool) -> list[list[str]]:
    """Return what to run in `source`. Anything else that a build writes goes beside it."""
    if system == "cmake":
        return [
            ["cmake", "-S", ".", "-B", "../build", "-DCMAKE_BUILD_TYPE=Release", *options],
            ["cmake", "--build", "../build"],
        ]
    if system == "make":
        return [["make", "--always-make", f"--jobs={jobs()}", *options]]  # objects in the copy may be for another GPU
    assert env
    # An extension of torch must be compiled against the env's own.
    isolation = ["--no-build-isolation"] if offline or re.search(r"(import|from) torch", _text(source)) else []
    return [
        [*wheels.pip(env), "wheel", "-v", "--no-deps", "--no-cache-dir", "-w", "../wheels", *isolation, *options, "."]
    ]
