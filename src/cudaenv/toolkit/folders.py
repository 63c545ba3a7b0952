"""The folders under `toolkits/`. Each has its own records, so it can be checked without the cache or the state."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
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

    If `thorough`, every file is hashed. Otherwise only those that were written to after they were linked.
    """
    records = [folder / "conda-meta/{name}-{version}-{build}.json".format(**package) for package in packages]
    listings = []
    for record in records:
        if (listing := _listing(record)) is None:
            return f"{record.relative_to(folder)} is missing or damaged"
        listings.append(listing)
    hashes, linked, suspects = _hashes(listings), (folder / IDENTITY).stat().st_mtime_ns, []
    for name, allowed in hashes.items():
        try:
            status = os.lstat(f"{folder}/{name}")
        except OSError:
            return f"{name} is missing"
        if allowed and (thorough or status.st_mtime_ns > linked) and not os.path.islink(f"{folder}/{name}"):
            suspects.append((status.st_size, name))
    if not suspects:
        return ""
    from concurrent.futures import ThreadPoolExecutor

    def first_changed(names: list[str]) -> str:
        return next((name for name in names if files.sha256_of(f"{folder}/{name}") not in hashes[name]), "")

    names, count = [name for _, name in sorted(suspects, reverse=True)], min(len(os.sched_getaffinity(0)), 8)
    with ThreadPoolExecutor(count) as pool:
        changed = max(pool.map(first_changed, (names[start::count] for start in range(count))))
    return f"{changed} differs from its package" if changed else ""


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
