"""What one file declares for this platform, whatever its format."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from cudaenv.model.versions import Version, dotted


class Dependency(NamedTuple):
    name: str
    specifier: SpecifierSet
    origin: str = ""  # its own index or URL; for a conda package, its channel and build string
    extras: tuple[str, ...] = ()
    is_conda: bool = False

    @property
    def exact_version(self) -> str:
        exact = (clause.version for clause in self.specifier if clause.operator in ("==", "==="))
        return next((version for version in exact if "*" not in version), "")


@dataclass
class Listing:
    name: str  # of the file or variable, as shown to users
    python: Version  # the env's, for markers; empty if it has none yet
    env_name: str = ""  # which of a pixi workspace's envs it is for
    dependencies: list[Dependency] = field(default_factory=list)
    constraints: list[Dependency] = field(default_factory=list)  # these limit versions, and ask for nothing
    indexes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # all that were read or looked for
    declares_any: bool = False  # for any platform

    def named(self, name: str) -> list[Dependency]:
        return [dependency for dependency in self.dependencies if dependency.name == name]

    def read(self, path: Path) -> str:
        """Return a file's text; empty if it does not exist, or was read before, as when two include each other."""
        is_new = os.path.realpath(path) not in map(os.path.realpath, self.files)
        self.files.append(path)
        return path.read_text(encoding="utf-8-sig", errors="replace") if is_new and os.path.isfile(path) else ""

    def add(self, dependency: Dependency | None) -> None:
        self.declares_any = True
        if dependency:
            self.dependencies.append(dependency)

    def applies(self, marker: object) -> bool:
        """Return whether a marker holds for the env, with any one of the extras that it names."""
        variables = {}
        if self.python:
            variables = {"python_version": dotted(self.python[:2]), "python_full_version": dotted(self.python[:3])}
        extras = re.findall(r"""extra\s*==\s*["']([^"']*)""", str(marker))
        with suppress(ValueError, KeyError):
            return not marker or any(
                Marker(str(marker)).evaluate(variables | {"extra": name}) for name in ["", *extras]
            )
        return True

    def parse(self, text: str) -> Dependency | None:
        """Return the dependency for a requirement or a wheel's address; None if it is invalid or for elsewhere."""
        address, _, marker = text.partition(";")
        if wheel := from_wheel(address.strip()):
            return wheel if self.applies(marker) else None
        if egg := re.search(r"[#&]egg=([\w.-]+)", address):
            return plain(egg[1]) if self.applies(marker) else None
        try:
            requirement = Requirement(text.strip())
        except InvalidRequirement:
            return None
        if not self.applies(requirement.marker):
            return None
        return plain(requirement.name, str(requirement.specifier), requirement.url or "")._replace(
            extras=tuple(sorted(requirement.extras))
        )


def plain(name: str, specifier: str = "", origin: str = "") -> Dependency:
    """Return a dependency. A specifier that is not valid allows any version."""
    with suppress(InvalidSpecifier):
        return Dependency(canonicalize_name(name), SpecifierSet(specifier), origin)
    return Dependency(canonicalize_name(name), SpecifierSet(), origin)


def from_wheel(address: str) -> Dependency | None:
    """Return the dependency that a wheel's URL or path stands for."""
    with suppress(ValueError):
        name, version, _, _ = parse_wheel_filename(
            unquote(urlsplit(address.rpartition(" ")[2]).path).rpartition("/")[2]
        )
        return plain(name, f"=={version}", address)
    return None
