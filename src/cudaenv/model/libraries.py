"""What is known of CUDA's shared libraries (`recipes/libraries.toml`)."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from cudaenv.model import recipes, releases


class Library(NamedTuple):
    soname: str
    package: str
    wheel: str
    majors: frozenset[int]
    needs: tuple[str, ...]
    family: str  # shared by sonames that only work as one version together
    beside: str

    @property
    def plain(self) -> str:
        """The unversioned name: libcudart.so."""
        return self.soname.partition(".so")[0] + ".so"


@cache
def known(also_major: int = 0) -> dict[str, Library]:
    """Return every library by soname.

    Those of `also_major`, if newer than our data, continue the last major's numbering.
    """
    data = recipes.load("libraries")["library"]
    newest = releases.known()[-1][0]
    table: dict[str, Library] = {}
    for entry in data:
        suffixes: dict[int, list[str]] = {int(major): values for major, values in entry["suffix"].items()}
        if also_major > newest and newest in suffixes:
            moved = suffixes[newest] != suffixes.get(newest - 1)
            suffixes[also_major] = [str(int(s) + also_major - newest) if moved else s for s in suffixes[newest]]
        for major, patterns in suffixes.items():
            for suffix in {pattern.format(minor=f"{major}.{minor}") for pattern in patterns for minor in range(10)}:
                for name in entry["names"]:
                    soname = f"lib{name}.so.{suffix}"
                    majors = frozenset({major}) | (table[soname].majors if soname in table else frozenset())
                    family = f"lib{entry['names'][0]}.so.{suffix}" if entry.get("whole") else soname
                    needs, beside = tuple(entry.get("needs", ())), entry.get("beside", "")
                    table[soname] = Library(soname, entry["package"], entry["wheel"], majors, needs, family, beside)
    return dict(sorted(table.items()))


def main_soname(package: str, major: int) -> str | None:
    """Return the soname of a package's first library in this CUDA major."""
    first = next(entry["names"][0] for entry in recipes.load("libraries")["library"] if entry["package"] == package)
    found = (lib.soname for lib in known(major).values() if lib.plain == f"lib{first}.so" and major in lib.majors)
    return next(found, None)


def unhashed(filename: str) -> str:
    """Return the soname behind the name that a wheel gave its private copy: libcudart-d0da41ae.so.11.0."""
    return re.sub(r"-[0-9a-f]{8}(?=\.so)", "", filename)


def soname_behind(filename: str) -> str:
    """Return the soname of a private copy that has its whole version in its name: libcudnn-463fd6d5.so.8.9.7."""
    name = unhashed(filename)
    while name not in known() and re.search(r"\.\d+\.\d+$", name):
        name = name.rpartition(".")[0]
    return name


def only_minor(soname: str) -> str:
    """Return the one CUDA release that has this library, as for libnvrtc-builtins.so.12.1; else nothing."""
    entries = (entry for entry in recipes.load("libraries")["library"] if entry["package"] == known()[soname].package)
    name, _, suffix = soname[3:].partition(".so.")
    is_by_minor = any(name in one["names"] and one["suffix"].get(suffix[:2]) == ["{minor}"] for one in entries)
    return suffix if is_by_minor else ""


def is_often_optional(soname: str) -> bool:
    return known()[soname].package in recipes.load("libraries")["needs"]["often_optional"]
