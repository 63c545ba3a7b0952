"""What a build made: wheels and shared libraries, wherever they landed."""

from __future__ import annotations

import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cudaenv import events
from cudaenv.build.systems import SYSTEMS
from cudaenv.errors import BuildError
from cudaenv.model import libraries
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, dotted
from cudaenv.probe import devicecode, elf, resolution
from cudaenv.probe.devicecode import DeviceCode

LIBRARY = re.compile(r".*\.so(\.[\d.]+)?")


def survey(folder: Path) -> dict[Path, int]:
    """Return the wheels and libraries under `folder`, with their times."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("CMakeFiles", ".git")]
        for path in (Path(parent, name) for name in names if name.endswith(".whl") or LIBRARY.fullmatch(name)):
            if path.is_file():
                found[path] = path.stat().st_mtime_ns
    return found


def made(before: dict[Path, int], folder: Path) -> dict[str, Path]:
    """Return the results that are new, by file name. A library that went into a wheel counts as part of it."""
    new = {
        path.name: path
        for path, time in sorted(survey(folder).items(), key=lambda item: item[1])
        if before.get(path) != time
    }
    for wheel in [path for name, path in new.items() if name.endswith(".whl")]:
        with zipfile.ZipFile(wheel) as content:
            for name in content.namelist():
                new.pop(os.path.basename(name), None)
    return new


def _binaries(results: dict[str, Path]) -> Iterator[tuple[DeviceCode, Sequence[str]]]:
    """Yield each library's device code, and the names that it links."""
    for name, path in results.items():
        if name.endswith(".whl"):
            with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
                inner = filter(LIBRARY.fullmatch, wheel.namelist())
                yield from _binaries({member: Path(wheel.extract(member, folder)) for member in inner})
        else:
            with suppress(elf.NotElf):
                yield devicecode.read(path), resolution.needed(path)


def _runs_kernels(name: str) -> bool:
    """Return whether a library lets host code alone use the GPU. The runtime does not: it needs compiled kernels."""
    return name == PLATFORM.driver_library or (name in libraries.known() and not name.startswith("libcudart"))


def check(
    results: dict[str, Path], gpus: list[Version], system: str, source: Path, log: Path, why: Callable[[], str]
) -> None:
    """Raise unless there is device code for every GPU. `why` gives the next step for results that have none at all."""
    if not results:
        step = "name the target that makes one after --" if system == "make" else "give the options for one after --"
        if system == "cmake":
            step += ", as in -DBUILD_SHARED_LIBS=ON"
        raise BuildError("build-empty", f"the build with {system} made no wheel and no shared library", step, "", log)
    binaries = list(_binaries(results))
    codes = [code for code, _ in binaries]
    if lacking := [dotted(gpu) for gpu in gpus if not any(code.runs_on(gpu) for code in codes)]:
        held = sorted({arch for code in codes for arch in code.sass | code.exact})
        linked = {name for _, names in binaries for name in names if _runs_kernels(name)}
        if linked and not held and next(source.rglob("*.cu"), None) is None:
            events.listener.note(f"The source has no kernels to compile; the result uses {', '.join(sorted(linked))}")
            return
        message = f"the result of {system} has no device code for compute capability {', '.join(lacking)}"
        if held:
            cause, step = f"it has code for {', '.join(map(dotted, held))}", SYSTEMS[system].to_set_architectures
        else:
            cause, step = f"{', '.join(results)} has no machine code for a GPU", why()
        raise BuildError("no-kernel-image", message, step, cause, log)
