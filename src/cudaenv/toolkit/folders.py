"""The folders under `toolkits/`. Each has its own records, so it can be checked without the cache or the state."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cudaenv.conda import cache
from cudaenv.model.desired import Package, Toolkit
from cudaenv.system import files

IDENTITY = ".cudaenv-packages"


def identity(minor: str, packages: list[Package]) -> str:
    return "".join(f"{line}\n" for line in [minor, *sorted(map(cache.key, packages))])


def is_ours(folder: Path) -> bool:
    return files.is_folder(folder) and (folder / IDENTITY).is_file()


def holds(folder: Path, minor: str, toolkit: Toolkit) -> bool:
    marker = folder / IDENTITY
    return marker.is_file() and marker.read_text(errors="replace") == identity(minor, toolkit["packages"])


def _listing(record: Path) -> list[dict[str, Any]] | None:
    """Return the files in a record that libmamba wrote for us; None if it is damaged or someone else's."""
    try:
        content = json.loads(record.read_bytes())
        return (content["paths_data"]["paths"] or []) if content["url"].startswith(cache.LOCAL_URL) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _hashes(listings: Iterable[list[dict[str, Any]]]) -> dict[str, set[str]]:
    """Return the hashes that each listed path may have: two packages can write one path. A link has none."""
    found: dict[str, set[str]] = {}
    for entry in (entry for listing in listings for entry in listing):
        hashes = found.setdefault(entry["_path"], set())
        if entry["path_type"] == "hardlink" and entry.get("sha256_in_prefix"):
            hashes.add(entry["sha256_in_prefix"])
    return found


def damage(folder: Path, packages: list[Package], thorough: bool) -> str:
    """Return what is wrong with a toolkit's files, if anything.

    Files with a new modification time are hashed. If `thorough`, so are all others, except the cache's own files that
    nothing has touched since they were last checked.
    """
    listings = []
    for package in packages:
        record = "conda-meta/{name}-{version}-{build}.json".format(**package)
        if (listing := _listing(folder / record)) is None:
            return f"{record} is missing or damaged"
        listings.append(listing)
    hashes, linked = _hashes(listings), (folder / IDENTITY).stat().st_mtime_ns
    suspects: dict[str, int] = {}
    shared = []  # packages whose files are the cache's own
    for package, listing in zip(packages, listings, strict=True):
        entry, checked = (str(cache.entry(package)), cache.checked_at(package)) if thorough else ("", 0)
        is_shared = False
        for name in (listed["_path"] for listed in listing):
            try:
                status = os.lstat(f"{folder}/{name}")
            except OSError:
                return f"{name} is missing"
            if hashes[name] and stat.S_ISREG(status.st_mode):
                in_cache = thorough and _is_same_file(status, f"{entry}/{name}")
                is_shared |= in_cache
                if status.st_mtime_ns > linked or (thorough and not (in_cache and status.st_ctime_ns <= checked)):
                    suspects[name] = status.st_size
        shared += [package] if is_shared else []
    if changed := _first_changed(folder, suspects, hashes):
        return f"{changed} differs from its package"
    for package in shared:
        cache.mark_checked(package)
    return ""


def _is_same_file(status: os.stat_result, path: str) -> bool:
    with suppress(OSError):
        return status.st_nlink > 1 and os.path.samestat(status, os.lstat(path))
    return False


def _first_changed(folder: Path, sizes: dict[str, int], hashes: dict[str, set[str]]) -> str:
    """Hash files on every core, and return the name of one that does not match."""
    if not sizes:
        return ""
    from concurrent.futures import ThreadPoolExecutor

    def is_changed(name: str) -> bool:
        return files.sha256_of(f"{folder}/{name}") not in hashes[name]

    names, count = sorted(sizes, key=sizes.__getitem__, reverse=True), min(len(os.sched_getaffinity(0)), 8)
    with ThreadPoolExecutor(count) as pool:
        return max(pool.map(lambda start: next(filter(is_changed, names[start::count]), ""), range(count)))


def foreign_files(folder: Path) -> list[str]:
    """Return the files in a toolkit's folder that cudaenv did not put there, or that the user has replaced."""
    if not folder.is_dir():
        return []
    found = {path: _listing(path) for path in folder.glob("conda-meta/*.json")}
    listings = {path: listing for path, listing in found.items() if listing is not None}
    hashes = _hashes(listings.values())
    every_hash = set().union(*hashes.values())
    own = {f"conda-meta/{path.name}" for path in listings}
    if is_ours(folder):
        own |= {IDENTITY, "conda-meta/history"}
    linked = (folder / IDENTITY).stat().st_mtime_ns if is_ours(folder) else 0

    def is_foreign(name: str, entry: os.DirEntry[str]) -> bool:
        if name in own:
            return False
        if entry.is_symlink():
            return name not in hashes and not (name == "lib64" and is_ours(folder))
        # A file with other names is the cache's, even if it was written to. `cp -rL` turns links into more copies.
        if name in hashes and (entry.stat().st_nlink > 1 or entry.stat().st_mtime_ns <= linked):
            return False
        return not entry.is_file() or files.sha256_of(entry.path) not in every_hash

    return sorted(name for name, entry in files.walk(folder) if is_foreign(name, entry))
