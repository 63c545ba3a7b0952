"""What packages on NVIDIA's Python bindings need. They open it from Python, so only their metadata shows it.

Such a package has an extra, `cu12` say, with the wheels for those who have no toolkit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cudaenv.model import libraries
from cudaenv.model.versions import numbers
from cudaenv.probe import installed, xla
from cudaenv.probe.python import Env


class Declared(NamedTuple):
    name: str
    metadata: Path
    major: int
    sonames: list[str]
    uses_nvvm: bool


def in_env(env: Env) -> Iterator[Declared]:
    if (bindings := env.distributions.get("cuda-bindings")) is None or not numbers(bindings.version):
        return
    major = numbers(bindings.version)[0]
    for name, distribution in env.distributions.items():
        metadata = distribution.info / "METADATA"
        if metadata.is_file() and b"Requires-Dist: cuda-toolkit[" in metadata.read_bytes():
            parts = set(_parts(metadata, f"cu{major}"))
            sonames = [
                soname
                for soname, library in libraries.known(major).items()
                if library.plain.lower()[3:-3] in parts and major in library.majors
                if not libraries.is_often_optional(soname)
            ]
            yield Declared(name, metadata, major, sonames, uses_nvvm=bool(parts & {"nvcc", "nvvm"}))


def _parts(metadata: Path, extra: str) -> Iterator[str]:
    for requirement in installed.requirements(metadata):
        if re.search(rf'extra == "([\w-]+-)?{extra}"', str(requirement.marker)):
            if requirement.name == "cuda-toolkit":
                yield from requirement.extras
            elif wheel := re.fullmatch(r"nvidia-(?:cuda-)?([a-z]+)(?:-cu\d+)?", requirement.name):
                yield wheel[1]


def nvvm_fault(env: Env, major: int, environ: Mapping[str, str], view: Path | None) -> str:
    """Return why NVVM, which turns Python into GPU code, would not be found in this major; empty if it would."""
    if any((root / xla.LIBDEVICE).exists() for root in (*xla.wheel_roots(env, major), *xla.conda_roots(env))):
        return ""
    named = map(Path, filter(None, map(environ.get, ("CUDA_HOME", "CUDA_PATH"))))
    roots = [*named, *filter(None, [view]), Path("/usr/local/cuda")]
    if (root := next((root for root in roots if (root / xla.LIBDEVICE).exists()), None)) is None:
        return "there is no libdevice"
    found = xla.major_of(root / xla.PTXAS) if (root / xla.PTXAS).exists() else major
    return f"{root} is of CUDA {found}" if found != major else ""
