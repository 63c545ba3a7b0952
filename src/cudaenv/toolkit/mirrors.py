"""Telling which versions belong to one release, on a mirror that may hold many.

NVIDIA's metapackages up to 12.4 give each part a floor and no ceiling. Within one minor's labels that is safe. On a
mirror, the metapackage's floor, which is the lowest, tells which version belongs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from cudaenv.model.versions import numbers


def floors(depends: Iterable[str]) -> dict[str, str]:
    """Return the lowest version that `depends` allow, by package."""
    found = [(match[1], match[2]) for spec in depends if (match := re.fullmatch(r"(\S+) ?>= ?([\d.]+)", spec))]
    return dict(sorted(found, key=lambda floor: numbers(floor[1]), reverse=True))


def library_of(package: str) -> str:
    """Return the package that a -dev or -static one goes with. They have the same version."""
    return re.sub(r"-(dev|static)$", "", package)


def pins(packages: Iterable[str], versions: dict[str, str], minor: str) -> list[str]:
    """Hold `packages` at the release's `versions`. One that nothing ties to the release is ruled out."""
    found = []
    for name in packages:
        if version := versions.get(name) or versions.get(library_of(name)):
            found.append(f"{name} =={version}")
        else:
            found.append(
                f"{name} {minor}.*" if name.startswith(("cuda-", "libnvjitlink", "libnvfatbin")) else f"{name} <0"
            )
    return found
