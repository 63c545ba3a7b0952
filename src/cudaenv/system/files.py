"""Reading, comparing and replacing files. A replacement is whole or absent, whenever the process dies."""

from __future__ import annotations

import errno
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY = ".cudaenv-tmp"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling name to fill, then rename it to `path`.

    Renaming matters twice: readers never see half a file, and a file that uv or conda hard-linked from its cache
    is not changed for other projects.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}{TEMPORARY}")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        remove(temporary)


def write(path: Path, content: bytes | str, mode: int | None = None) -> bool:
    """Give `path` this content, keeping its mode by default. Return whether anything changed."""
    data = os.fsencode(content)
    if path.is_file() and not path.is_symlink():
        if path.read_bytes() == data:
            return False
        mode = mode or path.stat().st_mode
    with replacing(path) as temporary:
        temporary.write_bytes(data)
        if mode:
            temporary.chmod(mode)
    return True


def checksum(content: bytes) -> str:
    """Return a short value that tells whether content has changed."""
    return f"{len(content)}:{zlib.crc32(content):08x}"


def checksum_of(path: str | Path) -> str:
    """Return `checksum` of a file's content."""
    size = crc = 0
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            size, crc = size + len(chunk), zlib.crc32(chunk, crc)
    return f"{size}:{crc:08x}"


def sha256_of(path: str | Path) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def link_or_copy(source: str | Path, path: str | Path) -> None:
    """Make the new name `path` for the file or link `source`: a hard link where possible, else a copy."""
    if not os.path.isdir(folder := os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    try:
        os.link(source, path, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, path, follow_symlinks=False)


def move(source: Path, path: Path) -> None:
    """Rename `source` over `path`. Between file systems, `path` still appears whole or not at all."""
    try:
        os.replace(source, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with replacing(path) as temporary:
            if is_folder(source):
                shutil.copytree(source, temporary, symlinks=True)
            else:
                shutil.copy2(source, temporary, follow_symlinks=False)
            copy_owner(source, temporary)
        remove(source)


def copy_owner(source: Path, path: Path) -> None:
    """Give `path` the owner and group of `source`, as far as this user may."""
    status = source.lstat()
    for owner in (-1, status.st_uid):
        with suppress(OSError):
            os.chown(path, owner, status.st_gid, follow_symlinks=False)


def is_folder(path: str | Path) -> bool:
    """Return whether `path` is a folder, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def is_copy_of(path: Path, original: Path) -> bool:
    """Return whether `path` holds nothing that `original` lacks. Links are followed."""
    import filecmp

    if path.is_dir():
        return original.is_dir() and all(is_copy_of(path / name, original / name) for name in listdir(path))
    if not path.is_file():
        return os.path.lexists(original)
    return original.is_file() and (path.samefile(original) or filecmp.cmp(path, original, shallow=False))


def remove(path: Path) -> None:
    if is_folder(path):
        try:
            shutil.rmtree(path)
        except PermissionError:  # a folder in it may be read-only
            for folder in (path, *(Path(parent, name) for parent, names, _ in os.walk(path) for name in names)):
                with suppress(OSError):
                    if is_folder(folder):
                        folder.chmod(0o700)
            shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def walk(
    folder: str | Path, skip: Callable[[str], bool] = lambda name: False, inner: str = ""
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the files and links under `folder`, with their relative names. Python's bytecode is left out."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if entry.name == "__pycache__" or skip(inner + entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path, skip, f"{inner}{entry.name}/")
        else:
            yield inner + entry.name, entry


def listdir(folder: str | Path) -> list[str]:
    """Return the sorted names in `folder`; none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def nearest_existing(path: Path) -> Path:
    return next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))


def forbids_programs(path: Path) -> bool:
    """Return whether `path` is, or would be, on a file system that is mounted noexec."""
    return bool(os.statvfs(next(filter(os.path.exists, (path, *path.parents)))).f_flag & os.ST_NOEXEC)


def human_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.3g} {unit}" if size / scale < 999.5 else f"{size / scale:.0f} {unit}"
    return f"{size:.0f} B"


def remove_temporaries(path: Path) -> None:
    """Remove what `replacing(path)` left behind in processes that were killed."""
    for name in listdir(path.parent):
        if name.startswith(f".{path.name}.") and name.endswith(TEMPORARY):
            remove(path.parent / name)
