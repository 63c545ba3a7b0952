"""NCCL and libstdc++.

conda-forge compiles NCCL itself, against a new libstdc++. Activation exports none, so NCCL gets the machine's.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cudaenv.conda.client import Unsolvable
from cudaenv.errors import CudaenvError
from cudaenv.model import compilers
from cudaenv.model.desired import Package
from cudaenv.model.platform import PLATFORM
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import numbers
from cudaenv.probe import compiler, copies, elf, loader
from cudaenv.probe.python import Env

NCCL = "libnccl.so.2"
SERIES = "GLIBCXX_3.4."
LAST_GCC = 30  # where the search gives up


def _offered(path: str | Path | None) -> set[str]:
    try:
        return elf.versions(path).defined if path else set()
    except elf.NotElf:
        return set()


def fitting(spec: str, solve: Callable[[str, dict[str, str]], list[Package]]) -> str:
    """Narrow `spec` to the newest build for this machine's libstdc++, else for the nearest newer one.

    A package names the GCC that built it, and often needs less. `solve` takes a spec and what counts as installed.
    """
    system = compiler.library_version(loader.system_library(PLATFORM.libstdcxx))
    for gcc in range(compilers.newest_gcc_for(system) or 0, LAST_GCC):
        with suppress(Unsolvable):
            packages = solve(spec, dict.fromkeys(["libstdcxx", "libstdcxx-ng"], f"{gcc}.99"))
            return next("{name} {version} {build}".format(**found) for found in packages if found["name"] == "nccl")
    return spec


def check(prefix: Prefix, env: Env | None, minor: str) -> None:
    """Refuse a toolkit's NCCL that the env would use and could not load."""
    library = prefix.toolkit(minor) / "lib" / NCCL
    if not library.exists() or NCCL in copies.in_env(prefix, env):
        return
    runtimes = [prefix.path / "lib" / PLATFORM.libstdcxx, loader.system_library(PLATFORM.libstdcxx)]
    lacking = elf.versions(library).needed.get(PLATFORM.libstdcxx, set()).difference(*map(_offered, runtimes))
    if lacking:
        raise CudaenvError(
            "glibcxx-too-old",
            "this NCCL needs a newer libstdc++ than the machine and the env have, so nothing was changed",
            f"leave out --with nccl and `pip install nvidia-nccl-cu{numbers(minor)[0]}`, or use a current conda env",
            f"{library.resolve().name} needs {', '.join(sorted(lacking))}",
        )
