"""What a build made: wheels and shared libraries, wherever they landed."""

from __future__ import annotations

import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.model.versions import Version, dotted
from cudaenv.probe import devicecode, elf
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


def _device_code(results: dict[str, Path]) -> Iterator[tuple[str, DeviceCode]]:
    for name, path in results.items():
        if name.endswith(".whl"):
            with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
                inner = filter(LIBRARY.fullmatch, wheel.namelist())
                yield from _device_code({member: Path(wheel.extract(member, folder)) for member in inner})
        else:
            with suppress(elf.NotElf):
                yield name, devicecode.read(path)


def check(results: dict[str, Path], gpus: list[Version], log: Path) -> None:
    if not results:
        hint = f"pass the target or options that make one after --; the log is {log}"
        raise CudaenvError("build-empty", "the build made no wheel and no shared library", hint)
    codes = [code for _, code in _device_code(results)]
    if lacking := [dotted(gpu) for gpu in gpus if not any(code.runs_on(gpu) for code in codes)]:
        held = sorted({arch for code in codes for arch in code.sass | code.exact})
        raise CudaenvError(
            "no-kernel-image",
            f"the result has no device code for compute capability {', '.join(lacking)}",
            f"pass the project's own options after --, as in -DCOMPUTE_CAPABILITY={{arch}}; the log is {log}",
            f"it has code for {', '.join(map(dotted, held))}"
            if held
            else f"{', '.join(results)} has no machine code for a GPU",
        )
