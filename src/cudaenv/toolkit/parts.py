"""Which packages make up the parts that were asked for, given those that a release has."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from cudaenv import events
from cudaenv.model import libraries, parts
from cudaenv.model.parts import ALL_STATIC, DEV, STATIC, Part

Alternatives = tuple[str, ...]


class Release(NamedTuple):
    """The toolkit before any part is added."""

    major: int
    packages: Collection[str]
    has_headers: bool
    is_flat: bool  # packaged like NVIDIA's labels up to 12.4


class Lacking(Exception):
    """The release does not have these parts."""

    def __init__(self, names: list[str], cause: str) -> None:
        self.names, self.cause = names, cause


def candidates(names: list[str], release: Release) -> list[str]:
    """Return every package that `choose` may want, if the release has it."""
    wanted = [*map(parts.known().__getitem__, names), *_static_members(names, release)]
    groups = [group for part in _with_needs(wanted, release, None) for group in _groups(part, release)]
    return sorted({*_header_packages(release), *(package for group in groups for package in group)})


def choose(names: list[str], release: Release, available: Collection[str]) -> list[str]:
    """Return the packages for the parts, and for headers that the release's metapackages leave out."""
    asked = [parts.known()[name] for name in names if name != ALL_STATIC]
    if lacking := [part for part in asked if not _is_available(part, release, available)]:
        sought = ", ".join(_required(part, release)[-1][0] for part in lacking)
        raise Lacking([part.name for part in lacking], f"no package of this release fits: {sought}")
    members = _static_members(names, release)
    held = [part for part in members if _is_available(part, release, available)]
    if members and all(part.base == "cudart" for part in held):
        raise Lacking([ALL_STATIC], "it has no static library besides the runtime's")
    if left_out := [part.name for part in members if part not in held and part.packages[0] in available]:
        message = f"this channel lacks some of the release's static libraries: {', '.join(left_out)}"
        events.listener.warn(f"{message}; link their shared ones instead, or use another --channel")
    packages = [package for package in _header_packages(release) if package in available]
    for part in _with_needs([*asked, *held], release, available):
        for group in _groups(part, release):
            packages += [package for package in group if package in available][:1]
    return sorted(set(packages))


def check_in_cudatoolkit(names: list[str]) -> None:
    """Raise for the parts that are not in conda-forge's single package for CUDA 11."""
    known = parts.known
    if lacking := [name for name in names if known()[name].suffix or "cudatoolkit" not in known()[name].traits]:
        raise Lacking(lacking, "it is one package, cudatoolkit, which has only the common shared libraries")


def _header_packages(release: Release) -> list[str]:
    """Return the absent -dev package of each library, in a toolkit that is meant to have headers."""
    found = (
        name + DEV
        for name in (release.packages if release.has_headers else ())
        if re.fullmatch(r"lib(cu|npp|nv)[a-z]*", name) or ((part := parts.of_package(name)) and _is_plain_library(part))
    )
    return [name for name in found if name not in release.packages]


def _is_plain_library(part: Part) -> bool:
    return "library" in part.traits and not part.suffix


def _static_members(names: list[str], release: Release) -> list[Part]:
    if ALL_STATIC not in names:
        return []
    named = {parts.known()[name].base for name in names}
    return [
        part
        for part in parts.known().values()
        if part.suffix == STATIC
        and ("dev" in part.traits or part.base in named or part.packages[0] in release.packages)
    ]


def _static_packages(part: Part, release: Release) -> Alternatives:
    package = part.packages[0]
    if release.major == 11:
        return package + DEV, package
    if release.is_flat and "flat-static" in part.traits:
        return package + STATIC, package + DEV
    return (package + STATIC,)


def _groups(part: Part, release: Release) -> Iterator[Alternatives]:
    """Yield what makes up a part. From each group, the first package that the release has is taken."""
    yield from _required(part, release)
    yield from part.beside
    if "library" in part.traits and (part.suffix or release.has_headers):
        yield (part.packages[0] + DEV,)


def _required(part: Part, release: Release) -> list[Alternatives]:
    return [part.packages, _static_packages(part, release)] if part.suffix == STATIC else [part.packages]


def _is_available(part: Part, release: Release, available: Collection[str]) -> bool:
    return all(any(package in available for package in group) for group in _required(part, release))


def _needs(part: Part, release: Release) -> Iterator[str]:
    yield from part.needs
    # NVIDIA's packages up to 12.4 do not say which libraries they load.
    loaded = {name for lib in libraries.known().values() if lib.package in part.packages[:1] for name in lib.needs}
    for other in filter(None, map(parts.of_package, sorted(loaded))):
        yield other.base + part.suffix
    if part.suffix == STATIC:
        yield "culibos"
    if part.suffix and not release.has_headers:
        yield "nvcc"  # every library's headers include the runtime's, and those include nvcc's


def _with_needs(wanted: Iterable[Part], release: Release, available: Collection[str] | None) -> list[Part]:
    """Return the parts with all that they need. With `available`, those that the release lacks are left out."""
    found = list(dict.fromkeys(wanted))
    for part in found:
        for other in map(parts.known().__getitem__, _needs(part, release)):
            if other not in found and (available is None or _is_available(other, release, available)):
                found.append(other)
    return found
