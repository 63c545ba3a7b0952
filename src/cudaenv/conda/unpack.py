"""Unpacking conda archives, safely and on every core."""

from __future__ import annotations

import json
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 14):
    import tarfile

    from compression import zstd
else:
    # Its tarfile has the extraction filters, which Debian's Python 3.11 lacks.
    from backports import zstd
    from backports.zstd import tarfile

from cudaenv.errors import CudaenvError

__all__ = ["CORES", "tarfile", "unpack", "zstd"]

CORES = len(os.sched_getaffinity(0))
# Real packages unpack to less than 12 times their size.
GROWTH, ALLOWANCE = 100, 256_000_000
LINK_SCRIPT = re.compile(r"bin/\..*-(pre|post)-(un)?link\.sh")


class _Interruptible:
    """A stream that lets `check` raise between reads."""

    def __init__(self, stream: Any, check: Callable[[], None]) -> None:
        self.stream, self.check = stream, check
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        self.check()
        return bytes(self.stream.read(size))


def unpack(archive: Path, filename: str, folder: Path, check: Callable[[], None]) -> dict[str, list[int]]:
    """Unpack into `folder`, without link scripts. Return the size and time of each regular file, by name."""
    room = archive.stat().st_size * GROWTH + ALLOWANCE
    unpacked: dict[str, list[int]] = {}
    try:
        for stream in _streams(archive, filename):
            with stream as raw, _tar(_Interruptible(raw, check)) as tar:
                for member in tar:
                    room -= member.size + 4096
                    if room < 0:
                        raise ValueError(f"it unpacks to more than {GROWTH} times its size")
                    name = os.path.normpath(member.name)
                    if os.path.isabs(name) or ".." in member.name.split("/"):
                        raise ValueError(f"its member {member.name} lies outside the package")
                    if not LINK_SCRIPT.fullmatch(name):
                        tar.extract(member, folder, filter="data")
                        if member.isreg():
                            unpacked[name] = [member.size, int(member.mtime)]
        _settle_listing(folder)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zstd.ZstdError,
        EOFError,
        KeyError,
        RuntimeError,
        ValueError,
    ) as error:
        hint = "nothing was installed; report it to the channel's or the mirror's owner"
        raise CudaenvError("bad-archive", f"{filename} is not a usable conda package", hint, str(error)) from None
    return {name: facts for name, facts in unpacked.items() if not name.startswith("info/")}


def _tar(stream: Any) -> tarfile.TarFile:
    return tarfile.TarFile(fileobj=stream, copybufsize=1 << 20)


def _streams(archive: Path, filename: str) -> Iterator[Any]:
    if filename.endswith(".tar.bz2"):
        import indexed_bzip2

        # Starting its threads costs more than a small archive does.
        yield indexed_bzip2.open(str(archive), parallelization=CORES if archive.stat().st_size > 500_000 else 1)
        return
    with zipfile.ZipFile(archive) as outer:
        for name in outer.namelist():
            if name.endswith(".tar.zst"):
                yield _zstd_member(outer, name)


@contextmanager
def _zstd_member(outer: zipfile.ZipFile, name: str) -> Iterator[Any]:
    with outer.open(name) as member, zstd.ZstdFile(member) as stream:
        yield stream


def _settle_listing(folder: Path) -> None:
    """Check `info/paths.json`, which libmamba links by, against what was unpacked, and drop link scripts from it."""
    listing = folder / "info/paths.json"
    if not (listing.is_file() and (folder / "info/index.json").is_file()):
        raise ValueError("it has no info/index.json or info/paths.json")
    content = json.loads(listing.read_bytes())
    content["paths"] = [entry for entry in content["paths"] if not LINK_SCRIPT.fullmatch(entry["_path"])]
    for entry in content["paths"]:
        name = entry["_path"]
        path = f"{folder}/{name}"
        if name.startswith("/") or ".." in name.split("/") or not os.path.lexists(path):
            raise ValueError(f"it lists {name}, which it does not hold")
        size = os.lstat(path).st_size
        if entry.setdefault("size_in_bytes", size) != size and not os.path.islink(path):
            raise ValueError(f"{name} has {size} bytes, not the {entry['size_in_bytes']} that it declares")
    listing.write_text(json.dumps(content))
