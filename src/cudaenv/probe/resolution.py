"""Which file glibc's loader would map for each library, worked out without running anything."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cudaenv.model.platform import PLATFORM
from cudaenv.probe import elf, loader

PATH = "LD_LIBRARY_PATH"
dynamic, versions = cache(elf.dynamic), cache(elf.versions)


def forget() -> None:
    """Clear what was read of ELF files, after they have changed."""
    dynamic.cache_clear()
    versions.cache_clear()


def needed(path: Path) -> tuple[str, ...]:
    with suppress(elf.NotElf):
        return dynamic(str(path)).needed
    return ()


class Object(NamedTuple):
    path: str  # as found, links unresolved: $ORIGIN is this path's folder
    via: str  # RPATH, LD_LIBRARY_PATH, RUNPATH, ld.so.cache, default or path
    entry: str  # the entry of that list which held it
    parent: Object | None  # whose DT_NEEDED brought it in


class Missing(NamedTuple):
    name: str
    needed_by: str


class Mismatch(NamedTuple):
    version: str  # a symbol version, such as GLIBC_2.34
    needed_by: str
    provider: Object


class Process:
    """The libraries of one process, loaded in order."""

    def __init__(self, environ: Mapping[str, str], executable: str | Path) -> None:
        self.search_path = loader.search_path(environ)
        self.names: dict[str, Object] = {}
        self.objects: dict[tuple[int, int], Object] = {}
        self.missing: list[Missing] = []
        self.main: Object | None = None
        with suppress(elf.NotElf):  # a script, say
            self.main = self._admit(Object(os.path.realpath(executable), "path", "", None), "")
        preloaded = [self.find(name, self.main) for name in re.findall(r"[^:\s]+", environ.get("LD_PRELOAD", ""))]
        self._follow([found for found in (self.main, *(self._admit(p, "") for p in preloaded if p)) if found])

    def copy(self) -> Process:
        """Return a process that has loaded the same, and goes on by itself."""
        other = copy.copy(self)
        other.names, other.objects, other.missing = dict(self.names), dict(self.objects), list(self.missing)
        return other

    def dlopen(self, name: str | Path, caller: Object | None = None) -> Object | None:
        """Load a library, by path or by name, with all that it needs."""
        known = set(self.objects.values())
        found = self.find(str(name), caller or self.main)
        if found is None:
            self.missing.append(Missing(str(name), caller.path if caller else ""))
            return None
        found = self._admit(found._replace(parent=None) if found not in known else found, str(name))
        self._follow([found] if found not in known else [])
        return found

    def find(self, name: str, caller: Object | None) -> Object | None:
        if name in self.names:
            return self.names[name]
        for via, entry, path in [("path", "", name)] if "/" in name else self._candidates(name, caller):
            if os.path.exists(path):
                with suppress(elf.NotElf):  # the loader passes over a library for another machine
                    dynamic(path)
                    return Object(path, via, entry, caller)
        return None

    def mismatches(self, only: Path | None = None) -> Iterator[Mismatch]:
        """Yield symbol versions that a loaded library (or `only` that one) needs and that the library it got lacks."""
        for needer in (found for found in self.objects.values() if only is None or found.path == str(only)):
            # The system's own libraries fit each other, and are not worth the time.
            for name, wanted in versions(needer.path).needed.items() if needer.via != "ld.so.cache" else ():
                if (provider := self.names.get(name)) and (defined := versions(provider.path).defined):
                    yield from (Mismatch(version, needer.path, provider) for version in sorted(wanted - defined))

    def _candidates(self, name: str, caller: Object | None) -> Iterator[tuple[str, str, str]]:
        def listed(via: str, owner: Object, text: str) -> Iterator[tuple[str, str, str]]:
            origin = os.path.dirname(os.path.join(os.getcwd(), owner.path))  # not normalised: links may come before ..
            for entry in text.split(":") if text else []:
                folder = re.sub(r"\$ORIGIN\b|\$\{ORIGIN\}", lambda _: origin, entry) or "."
                yield via, folder, f"{folder}/{name}"

        runpath = dynamic(caller.path).runpath if caller else ""
        owners, owner = [], caller
        while owner:
            owners.append(owner)
            owner = owner.parent
        # A RUNPATH switches off every RPATH for its owner's needs, and its owner's RPATH for everyone's.
        for owner in [] if runpath else filter(None, [*owners, self.main]):
            if not dynamic(owner.path).runpath:
                yield from listed("RPATH", owner, dynamic(owner.path).rpath)
        yield from ((PATH, entry, f"{entry}/{name}") for entry in self.search_path)
        if caller:
            yield from listed("RUNPATH", caller, runpath)
        if cached := loader.cached().get(name):
            yield "ld.so.cache", os.path.dirname(cached), cached
        yield from (("default", folder, f"{folder}/{name}") for folder in PLATFORM.loader_folders)

    def _admit(self, found: Object, name: str) -> Object:
        """Map a file, unless it is mapped already under whatever name."""
        soname, status = dynamic(found.path).soname, os.stat(found.path)
        found = self.objects.setdefault((status.st_dev, status.st_ino), found)
        for alias in filter(None, (name, soname)):
            self.names.setdefault(alias, found)
        return found

    def _follow(self, queue: list[Object]) -> None:
        for needer in queue:  # breadth first, as glibc goes
            for name in dynamic(needer.path).needed:
                count = len(self.objects)
                if found := self.find(name, needer):
                    found = self._admit(found, name)
                    if len(self.objects) > count:
                        queue.append(found)
                else:
                    self.missing.append(Missing(name, needer.path))
