"""File changes that are whole or absent, whenever the process dies."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


def symlink(path: Path, target: str) -> bool:
    if path.is_symlink() and os.readlink(path) == target:
        return False
    with replacing(path) as temporary:
        temporary.symlink_to(target)
    return True


def link_or_copy(source: Path, path: Path) -> None:
    from cudaenv.inside import startup

    path.parent.mkdir(parents=True, exist_ok=True)
    startup.put(str(path), str(source.resolve()))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        import shutil

        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mirror(root: Path, entries: dict[str, str | bytes], always: Iterable[str]) -> bool:
    """Make `root` hold exactly `entries`: a str is a link's target, bytes are an executable file's content.
    The folders `always` exist even when empty.

    Entries change one by one, so a program that is using the folder never finds a lasting one missing.
    Return whether anything changed.
    """
    base = os.fspath(root)
    present: set[str] = set()
    folders = {*always, *map(os.path.dirname, entries)}
    changed = False
    for name, is_folder in _walk(base, "", lambda name: any((f + "/").startswith(name + "/") for f in folders)):
        if name in entries and not is_folder:
            present.add(name)
        else:
            remove(root / name)
            changed = True
    for folder in folders:
        os.makedirs(f"{base}/{folder}", exist_ok=True)
    for name, entry in entries.items():
        if isinstance(entry, bytes):
            changed |= write(root / name, entry, 0o755)
        elif name in present:
            changed |= symlink(root / name, entry)
        else:
            os.symlink(entry, f"{base}/{name}")
            changed = True
    return changed


def _walk(base: str, folder: str, enter: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
    for name in listdir(f"{base}/{folder}"):
        path = f"{base}/{folder}{name}"
        is_folder = not os.path.islink(path) and os.path.isdir(path)
        if is_folder and enter(folder + name):
            yield from _walk(base, f"{folder}{name}/", enter)
        else:
            yield folder + name, is_folder


def listdir(folder: str | Path) -> list[str]:
    """The sorted names in `folder`; none if it cannot be listed."""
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
