"""The package cache: unpacked packages, shared by every prefix through hard links."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cudaenv.model.state import Package
from cudaenv.system import dirs, files, locks

MANIFEST = "info/cudaenv.json"


def key(package: Package) -> str:
    """The entry's name. It holds a hash, because one file name can mean two builds on two channels."""
    stem = f"{package['name']}-{package['version']}-{package['build']}"
    return f"{stem}-{(package['md5'] or package['sha256'])[:12]}"


def entry(package: Package) -> Path:
    return dirs.cache_dir() / "packages" / key(package)


def scratch() -> Path:
    """For downloads and unpacking in progress, on the cache's file system."""
    folder = dirs.cache_dir() / "partial"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def publish(package: Package, folder: Path, sha256: str, unpacked: dict[str, list[int]]) -> None:
    """Make a verified and unpacked `folder` the package's entry."""
    record = json.loads((folder / "info/index.json").read_bytes())
    # libmamba downloads again unless this URL is the one it is asked to link. A made-up local one keeps hosts and
    # tokens out of the prefix, and libmamba off the network.
    url = f"file:///cudaenv/{package['subdir']}/{package['filename']}"
    record.update(package, fn=package["filename"], url=url, sha256=sha256)
    files.write(folder / "info/repodata_record.json", json.dumps(record))
    files.write(folder / MANIFEST, json.dumps({"sha256": sha256, "files": unpacked}))
    target = entry(package)
    target.parent.mkdir(exist_ok=True)
    discard(target)
    folder.rename(target)


def discard(folder: Path) -> None:
    (folder / MANIFEST).unlink(missing_ok=True)  # first, so that half an entry is never taken for a whole one
    files.remove(folder)


def listing(folder: Path) -> list[dict[str, Any]]:
    """The entry's own list of its files, which libmamba links by."""
    paths: list[dict[str, Any]] = json.loads((folder / "info/paths.json").read_bytes())["paths"]
    return paths


def intact(folder: Path, thorough: bool = False) -> str:
    """The archive's sha256 if the entry is whole, else "". Only files with a new time are hashed, unless `thorough`."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        suspects = set()
        for name, (size, time) in manifest["files"].items():
            found = os.lstat(f"{folder}/{name}")
            if found.st_size != size:
                return ""
            if thorough or int(found.st_mtime) != time:
                suspects.add(name)
        for listed in listing(folder):
            name = listed["_path"]
            if name not in manifest["files"]:
                os.lstat(f"{folder}/{name}")
            elif name in suspects and listed.get("sha256") and sha256_of(folder / name) != listed["sha256"]:
                return ""
        return str(manifest["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def held_sha256(package: Package) -> str:
    """The sha256 of the package's archive, if the cache holds that very package whole."""
    found = intact(entry(package))
    return found if package["sha256"] in ("", found) else ""


def recorded_sha256(package: Package) -> str:
    return str(json.loads((entry(package) / "info/repodata_record.json").read_bytes())["sha256"])


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def in_use() -> Iterator[None]:
    """Keep `exclusively` out. Any number of processes can hold this at once."""
    folder = dirs.cache_dir() / "locks"
    lease = folder / f"user-{os.urandom(8).hex()}"
    with ExitStack() as stack:
        with locks.held(folder / "gate", "the package cache"):
            stack.enter_context(locks.held(lease, "the package cache"))
        stack.callback(lease.unlink, missing_ok=True)
        yield


@contextmanager
def exclusively() -> Iterator[None]:
    """Wait for the cache's users to finish, and keep new ones waiting."""
    folder = dirs.cache_dir() / "locks"
    with locks.held(folder / "gate", "the package cache"):
        for lease in folder.glob("user-*"):
            with locks.held(lease, "the package cache"):
                lease.unlink(missing_ok=True)
        yield
