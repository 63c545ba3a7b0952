"""Which CUDA libraries a package cannot do without and would not find, judged from its binaries."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudaenv.model import libraries, recipes
from cudaenv.probe import installed
from cudaenv.probe.package_binaries import Package
from cudaenv.probe.python import Distribution, Env
from cudaenv.probe.resolution import Missing, Object, Process


def load(package: Package, process: Process) -> dict[Path, Object]:
    """Load the package's binaries. Its private libraries come last, as they may count on the RPATH of their users."""
    optional = re.compile(recipes.load("libraries")["needs"]["optional_binaries"])
    paths = [path for path in package.binaries if not optional.search(path.name)]
    paths.sort(key=lambda path: (path.parent.name.endswith(".libs"), path.name.startswith("lib")))
    return {path: found for path in paths if (found := process.dlopen(path))}


def linked(package: Package, missing: list[Missing], majors: Sequence[int]) -> list[Missing]:
    """Return those of the libraries that loading missed which the package requires. `majors` has the best first."""
    known, binaries = libraries.known(), package.binaries.values()
    users = [binary for binary in binaries if not known.keys().isdisjoint(binary.needed)]
    absent = {item.name for item in missing}
    # A package with a binary for each CUDA major picks one that loads.
    served = {known[name].plain for binary in users for name in binary.needed if name in known and name not in absent}

    def is_required(name: str) -> bool:
        is_minority = 2 * sum(name in binary.needed for binary in users) < len(users)
        is_optional = libraries.is_often_optional(name) and is_minority
        return not is_optional and known[name].plain not in served and name not in package.filenames

    return one_version_each([item for item in missing if item.name in known and is_required(item.name)], majors)


def one_version_each(missing: list[Missing], majors: Sequence[int]) -> list[Missing]:
    """Return the best of each library's versions, since a program that can use several needs only one."""
    known = libraries.known()

    def rank(item: Missing) -> int:
        return next((place for place, major in enumerate(majors) if major in known[item.name].majors), len(majors))

    best: dict[str, str] = {}
    for item in sorted(missing, key=rank):
        best.setdefault(known[item.name].plain, item.name)
    return [item for item in missing if item.name in best.values()]


def opened_later(package: Package, loaded: dict[Path, Object], process: Process) -> Iterator[Missing]:
    """Load what the package opens only once it uses a GPU. Yield what it would not find."""
    known = libraries.known()
    for path, caller in loaded.items():
        names = package.opened_later(path)
        found = {known[name].plain for name in names if process.find(name, caller) and process.dlopen(name, caller)}
        yield from (Missing(name, str(path)) for name in names if known[name].plain not in found)


def loads_wheels_itself(distribution: Distribution | None, env: Env) -> bool:
    """Return whether the package asks for NVIDIA's wheels and has them. Its Python code then knows where they are."""
    required = installed.required_names(distribution.info) if distribution else set()
    return any(re.match("nvidia-|cuda-(pathfinder|toolkit)", name) for name in required & env.distributions.keys())
