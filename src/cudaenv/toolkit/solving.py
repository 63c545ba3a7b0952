"""Solving for one CUDA minor version on one source."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cudaenv.conda.client import Client, Solution, Unsolvable
from cudaenv.conda.index import Index
from cudaenv.model import recipes
from cudaenv.model.desired import FORGE, Package
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import machine
from cudaenv.toolkit import labels, mirrors


def is_cuda(name: str) -> bool:
    return re.match(recipes.load("toolkits")["packages"]["cuda"], name) is not None


def virtual_packages() -> dict[str, str]:
    return {"__unix": "0", "__linux": dotted(numbers(os.uname().release)[:2]), "__glibc": dotted(machine.glibc())}


def exact_pins(packages: Sequence[Package]) -> list[str]:
    return ["{name} =={version} {build}".format(**package) for package in packages]


class Source(NamedTuple):
    client: Client
    name: str  # nvidia, conda-forge or a mirror's URL
    minor: str
    channels: list[list[Index]]  # its own first; conda-forge may follow, for system libraries

    @property
    def is_mirror(self) -> bool:
        return "://" in self.name

    def solve(self, required: list[str], optional: list[str], pins: Sequence[str] = ()) -> list[Package]:
        """Raise Unsolvable also where a CUDA package would have to come from elsewhere."""
        packages, depends = self._solve(required, optional, pins)
        if self.is_mirror:
            floors = mirrors.floors(depends).items()
            ceilings = [f"{name} <={version}" for name, version in floors if is_cuda(name) and name != "cuda-version"]
            packages = self._solve(required, optional, [*pins, *ceilings]).packages
        if strays := [package["name"] for package in packages if self._is_stray(package)]:
            raise Unsolvable(f"CUDA {self.minor} of this source has no fitting {', '.join(strays)}")
        return packages

    def solve_keeping(self, held: list[Package], required: list[str], pins: list[str]) -> list[Package]:
        """Solve so that the packages which a toolkit holds move only if they must, and system libraries move first."""
        cuda = [package for package in held if is_cuda(package["name"])]
        alike = [f"{package['name']}-static =={package['version']}" for package in cuda]
        for kept in (held, cuda) if held else ():
            with suppress(Unsolvable):
                return self.solve(required, [], [*pins, *exact_pins(kept), *alike])
        return self.solve(required, [], pins)

    def pins_to_release(self, names: list[str], toolkit: list[Package], version: str) -> list[str]:
        """Return what holds `names` at the release of `toolkit`, where their own records may not."""
        if not self.is_mirror:
            return []
        versions = {package["name"]: package["version"] for package in toolkit}
        if "cuda-version" in versions:
            return mirrors.pins([name for name in names if name.startswith("cuda-")], {}, self.minor)
        metapackages = recipes.load("toolkits")["packages"]["metapackages"]
        depends = self._solve([], metapackages, [f"{name} {version}.*" for name in metapackages]).depends
        return mirrors.pins(names, versions | mirrors.floors(depends), self.minor)

    def available(self, names: list[str], required: list[str], pins: list[str]) -> set[str]:
        """Return those of `names` that can be installed beside `required`."""
        if labels.version_of(self.channels[0][0].channel):  # small enough to read, which saves failing solves
            own = (index for indexes in self.channels for index in indexes if index.channel != FORGE)
            names = sorted(set(names) & {name for index in own for name in index.names()})
        packages = self._solve(required, names, pins).packages if names else []
        versions = {package["name"]: package["version"] for package in packages if not self._is_stray(package)}
        return {
            name for name, version in versions.items() if versions.get(mirrors.library_of(name), version) == version
        }

    def _is_stray(self, package: Package) -> bool:
        """Return whether the solver took a part of the toolkit from conda-forge. cuda-version holds no files."""
        name = package["name"]
        return self.name != FORGE and package["channel"] == FORGE and is_cuda(name) and name != "cuda-version"

    def _solve(self, required: list[str], optional: list[str], pins: Sequence[str]) -> Solution:
        data = recipes.load("toolkits")["packages"]
        provided = {
            **virtual_packages(),
            **dict.fromkeys(data["compilers"], "99"),
            PLATFORM.sysroot_package: dotted(machine.glibc()),
        }
        from_labels = labels.version_of(self.channels[0][0].channel)  # then the labels hold the minor
        at_minor = [f"{name} {self.minor}.*" for name in (["cuda-version"] if from_labels else data["tracking"])]
        return self.client.solve(self.channels, required, optional, [*at_minor, *pins], provided)
