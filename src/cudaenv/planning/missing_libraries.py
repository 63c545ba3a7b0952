"""The packages that an env's binaries need and that neither it nor the system supplies."""

from __future__ import annotations

import os
from collections.abc import Iterable

from cudaenv import events
from cudaenv.model import libraries
from cudaenv.model.prefix import Prefix
from cudaenv.probe import copies, loader, required_libraries
from cudaenv.probe.python import Env


def required_by_env(env: Env, major: int) -> list[str]:
    with events.listener.step("Reading what the env's binaries need"):
        return list(required_libraries.in_env(env, major))


def is_cudnn(spec: str) -> bool:
    return spec.partition("=")[0] == "cudnn"


def packages(prefix: Prefix, env: Env | None, sonames: Iterable[str], major: int) -> set[str]:
    """Return the specs that supply what is missing of `sonames`, and of what those load in turn."""
    known, own = libraries.known(major), copies.in_env(prefix, env)
    specs: set[str] = set()
    queue = sorted(sonames)
    for soname in queue:
        if soname not in known or soname in own or loader.system_library(soname):
            continue
        library = known[soname]
        if major not in library.majors:
            others = (known[name] for name in queue if name in known and major in known[name].majors)
            if all(other.plain != library.plain for other in others):  # a package can have a binary for each major
                events.listener.warn(
                    f"{soname} is needed too, but belongs to CUDA {min(library.majors)}; see `cudaenv doctor`"
                )
            continue
        specs.add(f"cudnn={os.path.splitext(soname)[1][1:]}" if library.package == "cudnn" else library.package)
        queue += {libraries.main_soname(name, major) or soname for name in library.needs} - set(queue)
    return specs
