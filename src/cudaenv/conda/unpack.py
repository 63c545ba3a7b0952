"""Unpacking conda archives, safely and on every core."""

from __future__ import annotations

import json
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import zstandard

from cudaenv.conda.arriving import Arriving
from cudaenv.errors import CudaenvError

CORES = len(os.sched_getaffinity(0))
# Real packages unpack to less than 12 times their size.
GROWTH, ALLOWANCE = 100, 256_000_000
CHUNK = 1 << 18
DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError, EOFError, KeyError, RuntimeError, ValueError),
    *(FileExistsError, IsADirectoryError, NotADirectoryError, OverflowError),  # members that contradict each other
)
LINK_SCRIPT = re.compile(r"bin/\..*-(pre|post)-(un)?link\.sh")


def unpack(archive: Path | Arriving, filename: str, folder: Path, check: Callable[[], None]) -> dict[str, list[int]]:
    """Unpack into `folder`, without link scripts. Return the size and time of each regular file, by name.

    `check` is called often, and raises to cancel.
    """
    size = archive.stat().st_size if isinstance(archive, Path) else archive.size
    writer = _Writer(folder, size * GROWTH + ALLOWANCE, check)
    try:
        for stream in _streams(archive, filename, size):
            with stream, tarfile.TarFile(fileobj=stream) as tar:
                writer.take(tar, stream)
        writer.make_links()
        _check_listing(folder)
    except DAMAGE as error:
        hint = "nothing was installed; report it to the channel's or the mirror's owner"
        raise CudaenvError("bad-archive", f"{filename} is not a usable conda package", hint, str(error)) from None
    return {name: facts for name, facts in writer.files.items() if not name.startswith("info/")}


class _Writer:
    """Writes a package's members. Links come last, so no file is written through one.

    That makes it safe without tarfile's filter, which resolves every path and took a quarter of the time.
    """

    def __init__(self, folder: Path, room: int, check: Callable[[], None]) -> None:
        self.folder, self.room, self.check = os.path.realpath(folder), room, check
        self.files: dict[str, list[int]] = {}
        self.links: dict[str, tarfile.TarInfo] = {}
        self.buffer = memoryview(bytearray(CHUNK))
        self.make_folder = cache(partial(os.makedirs, exist_ok=True))

    def take(self, tar: tarfile.TarFile, stream: Any) -> None:
        for member in tar:
            self.room -= member.size + 4096
            if self.room < 0 or member.size < 0:
                raise ValueError(f"it unpacks to more than {GROWTH} times its size")
            name = _inside(member.name)
            if LINK_SCRIPT.fullmatch(name):
                continue
            self.make_folder(f"{self.folder}/{name if member.isdir() else os.path.dirname(name)}")
            if member.issym() or member.islnk():
                self.links[name] = member
            elif member.isreg():
                self._write(name, member, tar.extractfile(member) if member.issparse() else stream)
            elif not member.isdir():
                raise ValueError(f"its member {name} is a device or a pipe")

    def _write(self, name: str, member: tarfile.TarInfo, source: Any) -> None:
        path, left = f"{self.folder}/{name}", member.size
        # Prefixes share the files by hard links, so a write to one would change them all.
        mode = (0o555 if member.mode & 0o100 else 0o444) | (0o200 if name.startswith("info/") else 0)
        if name in self.files:  # as in tar, a later member of the same name wins
            os.unlink(path)
        with open(path, "wb", opener=partial(os.open, mode=mode)) as file:
            while left:
                self.check()
                if not (count := source.readinto(self.buffer[:left])):
                    raise EOFError(f"it ends within {name}")
                file.write(self.buffer[:count])
                left -= count
        os.utime(path, (member.mtime, member.mtime))
        self.files[name] = [member.size, int(member.mtime)]

    def make_links(self) -> None:
        """Make the links. Every link's folder is a real one by now, and a link cannot replace it."""
        for name, member in sorted(self.links.items(), key=lambda item: item[1].issym()):
            if member.issym():
                os.symlink(member.linkname, f"{self.folder}/{name}")
            else:
                self.files[name] = self.files[_inside(member.linkname)]
                os.link(f"{self.folder}/{member.linkname}", f"{self.folder}/{name}")
        for name, member in self.links.items():
            target = os.path.realpath(f"{self.folder}/{name}")
            if os.path.isabs(member.linkname) or not f"{target}/".startswith(f"{self.folder}/"):
                raise ValueError(f"its link {name} leads outside the package")


def _inside(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"its member {name} lies outside the package")
    return os.path.normpath(name)


def _streams(archive: Path | Arriving, filename: str, size: int) -> Iterator[Any]:
    if filename.endswith(".tar.bz2"):
        import indexed_bzip2

        # Starting its threads costs more than a small archive does.
        yield indexed_bzip2.open(archive, parallelization=CORES if size > 500_000 else 1)
        return
    with zipfile.ZipFile(archive) as outer:
        for member in outer.infolist():
            if member.filename.endswith(".tar.zst"):
                del member.CRC  # zipfile then skips it; the archive's own hash has been checked
                source = outer.open(member)
                yield zstandard.ZstdDecompressor().stream_reader(source, CHUNK, read_across_frames=True)


def _check_listing(folder: Path) -> None:
    """Check `info/paths.json`, which libmamba links by, against what was unpacked, and drop link scripts from it."""
    listing = folder / "info/paths.json"
    if not (listing.is_file() and (folder / "info/index.json").is_file()):
        raise ValueError("it has no info/index.json or info/paths.json")
    content = json.loads(listing.read_bytes())
    content["paths"] = [entry for entry in content["paths"] if not LINK_SCRIPT.fullmatch(entry["_path"])]
    for entry in content["paths"]:
        name = entry["_path"]
        path = f"{folder}/{_inside(name)}"
        if not os.path.lexists(path):
            raise ValueError(f"it lists {name}, which it does not hold")
        size = os.lstat(path).st_size
        if entry.setdefault("size_in_bytes", size) != size and not os.path.islink(path):
            raise ValueError(f"{name} has {size} bytes, not the {entry['size_in_bytes']} that it declares")
    listing.write_text(json.dumps(content))
