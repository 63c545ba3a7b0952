"""The folders under `toolkits/`. Each has its own records, so it can be checked without the cache or the state."""

from __future__ import annotations

import functools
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
LINK = "link"  # stands for the hash of a symbolic link


def identity(minor: str, packages: list[Package]) -> str:
    return "".join(f"{line}\n" for line in [minor, *sorted(map(cache.key, packages))])


def is_ours(folder: Path) -> bool:
    return files.is_folder(folder) and (folder / IDENTITY).is_file()


def holds(folder: Path, minor: str, toolkit: Toolkit) -> bool:
    marker = folder / IDENTITY
    return marker.is_file() and marker.read_text(errors="replace") == identity(minor, toolkit["packages"])


def _read_record(path: Path) -> dict[str, Any] | None:
    """Return a package's record as libmamba wrote it for us; None if it is damaged or someone else's."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record["url"].startswith(cache.LOCAL_URL):
            return {**record, "paths": record["paths_data"]["paths"] or []}
    return None


def _hashes(records: Iterable[dict[str, Any]]) -> dict[str, set[str]]:
    """Return the hashes that each listed path may have, since two packages can write one path."""
    found: dict[str, set[str]] = {}
    for entry in (entry for record in records for entry in record["paths"]):
        hashes = found.setdefault(entry["_path"], set())
        if entry["path_type"] == "softlink":
            hashes.add(LINK)
        elif entry["path_type"] == "hardlink" and entry.get("sha256_in_prefix"):
            hashes.add(entry["sha256_in_prefix"])
    return found


def damage(folder: Path, packages: list[Package], thorough: bool) -> str:
    """Return what is wrong with a toolkit's files, if anything.

    Files with a new modification time are hashed. If `thorough`, so are all others, except the cache's own files that
    nothing has touched since they were last checked.
    """
    records = []
    for package in packages:
        name = "conda-meta/{name}-{version}-{build}.json".format(**package)
        if (record := _read_record(folder / name)) is None:
            return f"{name} is missing or damaged"
        records.append(record)
    hashes, linked = _hashes(records), (folder / IDENTITY).stat().st_mtime_ns
    suspects: dict[str, int] = {}
    shared = []  # packages whose files are the cache's own
    for package, record in zip(packages, records, strict=True):
        entry, checked = (str(cache.entry(package)), cache.checked_at(package)) if thorough else ("", 0)
        is_shared = False
        for name in (listed["_path"] for listed in record["paths"]):
            try:
                status = os.lstat(f"{folder}/{name}")
            except OSError:
                return f"{name} is missing"
            if hashes[name] and LINK not in hashes[name]:
                if not stat.S_ISREG(status.st_mode):
                    return f"{name} is no longer a file"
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
    records = {path: record for path in folder.glob("conda-meta/*.json") if (record := _read_record(path))}
    hashes = _hashes(records.values())
    own = {f"conda-meta/{path.name}" for path in records}
    linked = 0
    if is_ours(folder):
        own |= {IDENTITY, "conda-meta/history"}
        hashes.setdefault("lib64", {LINK})
        linked = (folder / IDENTITY).stat().st_mtime_ns
    unpacked = {name: facts for record in records.values() for name, facts in cache.unpacked_files(record).items()}
    every_hash = set().union(*hashes.values())

    @functools.cache
    def through_links() -> set[str]:
        """Return where the files are that a package lists under a link to a folder."""
        real = functools.cache(lambda inner: os.path.relpath(os.path.realpath(folder / inner), folder.resolve()))
        return {f"{real(os.path.dirname(name))}/{os.path.basename(name)}" for name in hashes}

    def is_foreign(name: str, entry: os.DirEntry[str]) -> bool:
        allowed = hashes.get(name)
        if name in own or allowed == set():  # libmamba gives no hash for the scripts that it generates
            return False
        if entry.is_symlink():
            return LINK not in (allowed or ())
        status = entry.stat()
        if allowed and (status.st_ctime_ns <= linked or [status.st_size, int(status.st_mtime)] == unpacked.get(name)):
            return False
        # `cp -rL` turns a link into a copy, and a file can be linked through a link to its folder.
        is_under_link = any(LINK in hashes.get(str(part), ()) for part in (name, *Path(name).parents))
        if is_under_link or (not allowed and name in through_links()):
            allowed = every_hash
        return not (allowed and entry.is_file() and files.sha256_of(entry.path) in allowed)

    return sorted(name for name, entry in files.walk(folder) if is_foreign(name, entry))
