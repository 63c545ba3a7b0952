"""Measuring, checking and shrinking the cache. Prefixes hold their own hard links, so none of it can break one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.conda import bootstrap, cache
from cudaenv.errors import CudaenvError
from cudaenv.model import ownership
from cudaenv.model.prefix import Prefix
from cudaenv.probe import build_sources
from cudaenv.project import remembered
from cudaenv.system import cache_entries, dirs, files

PARTS = ("packages", "engine", "index", "wheels", "sources", "builds", "tools", "partial", "undo")
PRUNED = ("packages", "wheels", "sources", "builds", "tools", "partial", "undo")


class Usage(NamedTuple):
    size: int
    shared: int  # of that, what is also linked from outside the cache


def _stats(path: Path) -> Iterator[os.stat_result]:
    names = (
        (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names) if path.is_dir() else [str(path)]
    )
    for name in names:
        with suppress(FileNotFoundError):
            yield os.lstat(name)


def _measure(groups: dict[str, list[Path]]) -> dict[str, Usage]:
    """Return each group's size. A file counts once, in the first group that has it."""
    seen: dict[int, tuple[str, os.stat_result, int]] = {}
    for group, paths in groups.items():
        for found in (found for path in paths for found in _stats(path)):
            first, _, count = seen.get(found.st_ino, (group, found, 0))
            seen[found.st_ino] = first, found, count + 1
    totals = dict.fromkeys(groups, Usage(0, 0))
    for group, found, count in seen.values():
        size, shared = totals[group]
        totals[group] = Usage(size + found.st_size, shared + found.st_size * (found.st_nlink > count))
    return totals


def usage() -> dict[str, Usage]:
    """Return the size of each part of the cache."""
    parts = {part: _entries(part) for part in PARTS}
    parts["index"] = [dirs.cache_dir() / "index"]
    parts["engine"] = [engine] if (engine := bootstrap.private_prefix()) else []
    return _measure(parts)


def _entries(part: str) -> list[Path]:
    """Return the entries of one part of the cache that cudaenv is proved to have made."""
    found = (dirs.cache_dir() / part / name for name in files.listdir(dirs.cache_dir() / part))
    return list(filter(cache.is_ours if part == "packages" else cache_entries.is_marked, found))


def verify(drop: bool) -> tuple[int, list[str]]:
    """Hash every package's files. Return how many packages there are, and the damaged ones."""
    with cache_entries.exclusively(), events.listener.step("Hashing the cached packages"), ThreadPoolExecutor() as pool:
        entries = _entries("packages")
        hashes = pool.map(lambda entry: cache.intact(entry, thorough=True), entries)
        damaged = [entry for entry, sha256 in zip(entries, hashes, strict=True) if not sha256]
        for entry in damaged if drop else []:
            cache.discard(entry)
    return len(entries), [entry.name for entry in damaged]


def _usage_test() -> Callable[[Path, Usage], bool]:
    """Return a function that tells whether some prefix uses an entry, or `sync` would need it to restore one."""
    names, checksums = set(), set()
    for record in remembered.everything():
        if os.path.isdir(record["prefix"]):
            names |= {cache.key(package) for toolkit in record["toolkits"].values() for package in toolkit["packages"]}
            names.add(f"bitsandbytes-{record['locked_release']}")
            releases = (build_sources.release_of(build["source"]) for build in record["builds"])
            names |= {f"{release.name}-{release.versions.lstrip('=')}" for release in releases if release}
            with suppress(CudaenvError, OSError):
                checksums |= ownership.built_checksums(Prefix(record["prefix"]).read())

    def is_used(entry: Path, usage: Usage) -> bool:
        if entry.parent.name == "builds":
            return any(files.checksum_of(path) in checksums for path in entry.glob("*/*") if path.is_file())
        # Metapackages have no file to link, and a prefix on another disk holds copies, so names count too.
        return entry.name in names or (usage.shared > 0 and entry.parent.name in ("packages", "tools"))

    return is_used


def prune(dry_run: bool) -> tuple[list[str], int]:
    """Drop what no prefix uses, and leftovers. Return the names and the bytes freed."""
    with cache_entries.exclusively():
        entries = {str(entry): [entry] for part in PRUNED for entry in _entries(part)}
        is_used = _usage_test()
        unused = [Path(name) for name, usage in _measure(entries).items() if not is_used(Path(name), usage)]
        size, shared = _measure({"": unused})[""]
        for entry in [] if dry_run else unused:
            try:
                (cache.discard if entry.parent.name == "packages" else cache_entries.discard)(entry)
            except PermissionError:
                events.listener.warn(f"could not delete all of {entry}, since another user owns some of it")
    return [f"{entry.parent.name}/{entry.name}" for entry in unused], size - shared
