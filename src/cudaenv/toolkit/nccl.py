"""NCCL and libstdc++.

conda-forge compiles NCCL itself, against a new libstdc++. Activation exports none, so NCCL gets the machine's.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cudaenv.conda.client import Unsolvable
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Package
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import numbers
from cudaenv.probe import copies, elf, loader
from cudaenv.probe.python import Env

NCCL, RUNTIME = "libnccl.so.2", "libstdc++.so.6"
SERIES = "GLIBCXX_3.4."
LAST_GCC = 30  # where the search gives up


def _offered(path: str | Path | None) -> set[str]:
    try:
        return elf.versions(path).defined if path else set()
    except elf.NotElf:
        return set()


def _system_gcc() -> int:
    """Return the GCC of the system's libstdc++: 12 has GLIBCXX_3.4.30, and each release adds one, but 13 adds two."""
    names = _offered(loader.system_library(RUNTIME))
    newest = max((int(name.removeprefix(SERIES)) for name in names if name.startswith(SERIES)), default=18)
    return newest - (18 if newest < 32 else 19)


def fitting(spec: str, solve: Callable[[str, dict[str, str]], list[Package]]) -> str:
    """Narrow `spec` to the newest build for this machine's libstdc++, else for the nearest newer one.

    A package names the GCC that built it, and often needs less. `solve` takes a spec and what counts as installed.
    """
    for gcc in range(_system_gcc(), LAST_GCC):
        with suppress(Unsolvable):
            packages = solve(spec, dict.fromkeys(["libstdcxx", "libstdcxx-ng"], f"{gcc}.99"))
            return next("{name} {version} {build}".format(**found) for found in packages if found["name"] == "nccl")
    return spec


def check(prefix: Prefix, env: Env | None, minor: str) -> None:
    """Refuse a toolkit's NCCL that the env would use and could not load."""
    library = prefix.toolkit(minor) / "lib" / NCCL
    if not library.exists() or NCCL in copies.in_env(prefix, env):
        return
    runtimes = [prefix.path / "lib" / RUNTIME, loader.system_library(RUNTIME)]
    lacking = elf.versions(library).needed.get(RUNTIME, set()).difference(*map(_offered, runtimes))
    if lacking:
        raise CudaenvError(
            "glibcxx-too-old",
            "this NCCL needs a newer libstdc++ than the machine and the env have, so nothing was changed",
            f"leave out --with nccl and `pip install nvidia-nccl-cu{numbers(minor)[0]}`, or use a current conda env",
            f"{library.resolve().name} needs {', '.join(sorted(lacking))}",
        )
