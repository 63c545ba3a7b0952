"""The package cache: unpacked packages, shared by every prefix through hard links."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Package
from cudaenv.system import cache_entries, dirs, files

MANIFEST = "info/cudaenv.json"
CHECKED = "info/cudaenv-checked"
LOCAL_URL = "file:///cudaenv/"


def key(package: Package) -> str:
    """Return the entry's name. It holds a hash, because one file name can mean two builds on two channels."""
    stem = f"{package['name']}-{package['version']}-{package['build']}"
    return f"{stem}-{(package['md5'] or package['sha256'])[:12]}"


def entry(package: Package) -> Path:
    return dirs.cache_dir() / "packages" / key(package)


def publish(package: Package, folder: Path, sha256: str, unpacked: dict[str, list[int]]) -> None:
    """Make a verified and unpacked `folder` the package's entry."""
    record = json.loads((folder / "info/index.json").read_bytes())
    # libmamba downloads again unless this URL is the one it is asked to link. A made-up local one keeps hosts and
    # tokens out of the prefix, and libmamba off the network.
    url = f"{LOCAL_URL}{package['subdir']}/{package['filename']}"
    record.update(package, fn=package["filename"], url=url, sha256=sha256)
    files.write(folder / "info/repodata_record.json", json.dumps(record))
    files.write(folder / MANIFEST, json.dumps({"sha256": sha256, "files": unpacked, "read_only": True}))
    target = entry(package)
    target.parent.mkdir(exist_ok=True)
    if is_ours(target):
        discard(target)
    elif os.path.lexists(target):  # nothing proves it ours, so it is kept
        target.rename(target.with_name(f"{target.name}.unknown-{os.urandom(4).hex()}"))
    folder.rename(target)


def is_ours(folder: Path) -> bool:
    """Return whether the folder holds either of the records that `publish` writes."""
    record = folder / "info/repodata_record.json"
    if folder.is_symlink():
        return False
    return os.path.isfile(folder / MANIFEST) or (os.path.isfile(record) and LOCAL_URL.encode() in record.read_bytes())


def discard(folder: Path) -> None:
    """Delete an entry. It is moved away first, so that half an entry is never taken for a whole one."""
    with cache_entries.scratch("discarded") as trash:
        folder.rename(trash / folder.name)


def make_read_only(folder: Path) -> None:
    """Protect the files of an entry that version 0.1 unpacked. A write to one would reach every prefix that has it."""
    content = (folder / MANIFEST).read_bytes()
    if not content.endswith(b'"read_only": true}'):
        manifest = json.loads(content)
        with suppress(PermissionError):  # another user's entry
            for path in (folder / name for name in manifest["files"]):
                path.chmod(path.stat().st_mode & ~0o222)
            files.write(folder / MANIFEST, json.dumps({**manifest, "read_only": True}))


def listing(folder: Path) -> list[dict[str, Any]]:
    """Return the entry's own list of its files, which libmamba links by."""
    paths: list[dict[str, Any]] = json.loads((folder / "info/paths.json").read_bytes())["paths"]
    return paths


def intact(folder: Path, thorough: bool = False) -> str:
    """Return the archive's sha256 if the entry is whole, else "".

    Only files with a new time are hashed, unless `thorough`.
    """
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
            elif name in suspects and listed.get("sha256") and files.sha256_of(folder / name) != listed["sha256"]:
                return ""
        return str(manifest["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def held_sha256(package: Package) -> str:
    """Return the sha256 of the package's archive, if the cache holds that very package whole."""
    found = intact(entry(package))
    return found if package["sha256"] in ("", found) else ""


def recorded_sha256(package: Package) -> str:
    return str(json.loads((entry(package) / "info/repodata_record.json").read_bytes())["sha256"])


def mark_checked(package: Package) -> None:
    """Record that the entry's files are right as of now. Linking one changes its ctime, and so does writing to it."""
    with suppress(OSError):
        (entry(package) / CHECKED).touch()


def checked_at(package: Package) -> int:
    with suppress(OSError):
        return (entry(package) / CHECKED).stat().st_mtime_ns
    return 0


def unpacked_files(package: Any) -> dict[str, list[int]]:
    """Return the size and time with which each of a package's files was unpacked; nothing if the cache lacks it."""
    with suppress(OSError, ValueError, KeyError, TypeError, CudaenvError):
        return dict(json.loads((entry(package) / MANIFEST).read_bytes())["files"])
    return {}
