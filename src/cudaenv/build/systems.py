"""CMake, Make and pip: which of them builds a source, and with which commands."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaenv.activation import defaults, wrappers
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.model.versions import Version, dotted
from cudaenv.optimizer import wheels
from cudaenv.probe.python import Env
from cudaenv.system.secrets import hide


class System(NamedTuple):
    marks: tuple[str, ...]  # its build files
    own_option: str  # a pattern for the options that no other system takes
    to_turn_cuda_on: str  # two hints; {} is the name of a setting
    to_set_architectures: str


SYSTEMS = {
    "cmake": System(
        ("CMakeLists.txt",),
        r"-[DUG].*|--(preset|toolchain|install-prefix|log-level|fresh)\b.*|-W(no-)?dev",
        "give the option of CMakeLists.txt that turns CUDA on after --, as in -D{}=ON",
        "give the option of CMakeLists.txt for architectures after --, as in '-DCOMPUTE_CAPABILITY={arch}'",
    ),
    "make": System(
        ("GNUmakefile", "Makefile", "makefile"),
        r"[^-].*|-[jk]\d*|--jobs.*",
        "give the Makefile's target or variable for CUDA after --, as in {}=1",
        "give the Makefile's variable for architectures after --, as in 'GENCODE={gencode}'",
    ),
    "pip": System(
        ("setup.py", "pyproject.toml"),
        r"--(config-setting|(build|global)-option|(no-)?use-pep517|no-build-isolation|no-index|find-links).*|-C.+=.*",
        "set the variable that the project reads to turn CUDA on, as in `{}=1 cudaenv build ...`",
        "set the variable that the project reads for architectures, or give '--config-settings=KEY={arch}' after --",
    ),
}
MEMORY_PER_JOB = 4e9  # nvcc takes up to this on template-heavy code
CMAKE_FOLDER, WHEEL_FOLDER = "cmake-build", "pip-wheels"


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


def text_of(source: Path, *systems: str) -> str:
    """Return the text of these systems' build files at the top of `source`."""
    paths = (source / name for system in systems for name in SYSTEMS[system].marks)
    return "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())


def offered(source: Path) -> list[str]:
    return [name for name, system in SYSTEMS.items() if any((source / mark).is_file() for mark in system.marks)]


def candidates(source: Path, wanted: str, options: list[str], env: Env | None) -> list[str]:
    """Return the systems to try, in order. There is one if the user named it, or if the options belong to it."""
    found = offered(source)
    if not found or wanted not in ("", *found):
        sought = SYSTEMS[wanted].marks if wanted else ("CMakeLists.txt", "Makefile", "setup.py", "pyproject.toml")
        hint = f"use --system {found[0]}" if found else "name the folder that holds the build file"
        raise CudaenvError("bad-source", f"the source has no {' or '.join(sought)} at its top", hint)
    chosen = [wanted] if wanted else _owning(options, found) or _by_likelihood(source, found)
    if usable := [system for system in chosen if system != "pip" or env]:
        return usable
    raise CudaenvError("no-python", "a pip build needs a prefix with a Python", "name your env with --prefix")


def _owning(options: list[str], found: list[str]) -> list[str]:
    """Return the system that the options belong to; none if they could be anyone's."""
    owners: dict[str, str] = {}
    for before, option in itertools.pairwise(["", *options]):
        if not option.startswith("-") and re.fullmatch(r"-[A-Zcfio]|--[\w-]+", before):  # the value of `before`
            option = before + option if before == "-C" else ""
        for name, system in SYSTEMS.items():
            if re.fullmatch(system.own_option, option, re.DOTALL):
                owners.setdefault(name, hide(option))
    if len(owners) > 1:
        mixed = ", and ".join(f"{option} is for {name}" for name, option in owners.items())
        hint = "keep the options of one system, or name it with --system; a variable can go before `cudaenv`"
        raise UsageError("bad-option", f"the options are for different build systems: {mixed}", hint)
    for name, option in owners.items():
        if name not in found:
            hint = f"give only options that {found[0]} takes"
            if name == "make" and "=" in option:
                hint = f"set it as a variable instead: {option.partition('=')[0]}=... cudaenv build ..."
            raise UsageError("bad-option", f"{option} is for {name}, but the source builds with {found[0]}", hint)
    return list(owners)


def _by_likelihood(source: Path, found: list[str]) -> list[str]:
    makefile = text_of(source, "make")
    is_for_chores = re.search(r"\b(pip3?|setup\.py|pytest|twine|uv|poetry)\b", makefile) and not re.search(
        r"(?i)nvcc|\.cu\b", makefile
    )
    if is_for_chores and len(found) > 1:  # its first target may install or publish
        found = [system for system in found if system != "make"]
    # Beside a pure setup.py, CMake does the compiling.
    is_extension = re.search(r"ext_modules|ext-modules|scikit.build|skbuild", text_of(source, "pip"))
    return sorted(found, key=lambda system: system != "pip") if is_extension else found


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
        "NVCC": str(target.view / "bin/nvcc") if defaults.survives_a_shell(target.view) else "nvcc",
        "CUDAARCHS": ";".join(f"{arch}-real" for arch in target.arches),
        "TORCH_CUDA_ARCH_LIST": ";".join(map(dotted, target.gpus)),
        wrappers.GENCODE: target.fill("{gencode}"),
        "MAX_JOBS": count,
        "CMAKE_BUILD_PARALLEL_LEVEL": count,
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 otherwise refuses older projects
        "PYTHONUNBUFFERED": "1",
    }


def commands(system: str, work: Path, options: list[str], env: Env | None) -> list[list[str]]:
    """Return what to run in the copy of the source. Anything else that a build writes goes into `work`."""
    if system == "cmake":
        return [
            ["cmake", "-S", ".", "-B", str(work / CMAKE_FOLDER), "-DCMAKE_BUILD_TYPE=Release", *options],
            ["cmake", "--build", str(work / CMAKE_FOLDER)],
        ]
    if system == "make":
        return [["make", "--always-make", f"--jobs={jobs()}", *options]]  # objects in the copy may be for another GPU
    assert env
    arguments = ["-v", "--no-deps", "--no-cache-dir", "-w", str(work / WHEEL_FOLDER)]
    return [[*wheels.pip(env), "wheel", *arguments, *options, "."]]
