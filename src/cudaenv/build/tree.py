"""A source folder, with all that it reaches outside itself through links and relative paths.

The copy has the same shape as the original, so that links and paths such as `../common` lead to the same files. From
outside the source, code and small folders are copied. A data set's files are linked one by one, so that a build which
empties their folder deletes only links.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.system import dirs
from cudaenv.system.files import sha256_of

# A folder with one of these is an env, not source.
ENV_MARKS = ("pyvenv.cfg", "conda-meta", "opt/cudaenv")
LEFTOVERS = re.compile(
    r"\.git|__pycache__|CMakeCache\.txt|CMakeFiles|.*\.egg-info|(temp|lib|bdist)\.linux-.*|cudaenv\.(toml|lock)"
)
BUILD_FILE = re.compile(r"CMakeLists\.txt|(GNUm|M|m)akefile.*|setup\.(py|cfg)|pyproject\.toml|.*\.(cmake|mk)")
C_FILE = re.compile(r".*\.(cuh?|[ch](c|h|pp|xx|\+\+)?|in[cl]|[it]pp|tcc)")
CODE = re.compile(
    rf"{BUILD_FILE.pattern}|{C_FILE.pattern}|.*\.(py[xi]?|pxd|in|sh|ptx|cubin|fatbin|[oadS]|so(\.[\d.]+)?)"
)
# A relative path that leaves its folder: as a word, in quotes, and the folder above as a value.
UPWARD = (
    re.compile(r"((?:\.\./)+[\w+-][\w./+-]*)"),
    re.compile(r"""["'](?:-[IL])?((?:\.\./)+[^"'\n]+)["']"""),
    re.compile(r"(?:-I|= *|[})]/|directories\()(\.\.(?:/\.\.)*)/?(?![\w./])"),
)
INCLUDED = re.compile(r'(?m)^\s*#\s*include\s*["<]([^">\n]+)')
LARGEST = 20_000_000_000
LARGEST_CODE = 10_000_000
LARGEST_DATA = 10_000_000  # in one place outside the source; more is linked instead of copied
MOST_FILES = 100_000  # in one folder outside the source; a larger one is not watched


def stamp(path: Path) -> str:
    """Return what changes when a file is written, without reading it."""
    with suppress(OSError):
        status = path.stat()
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""


def is_code(path: Path) -> bool:
    return bool(CODE.fullmatch(path.name)) and os.path.isfile(path) and path.stat().st_size < LARGEST_CODE


def _is_env(folder: Path) -> bool:
    return folder == dirs.cache_dir() or any(os.path.exists(folder / mark) for mark in ENV_MARKS)


def _is_foreign(folder: Path) -> bool:
    is_earlier_build = os.path.exists(folder / "CMakeCache.txt") and not os.path.exists(folder / "CMakeLists.txt")
    return is_earlier_build or _is_env(folder)


def walk(root: Path) -> Iterator[Path]:
    """Yield the files and links under `root`, in a fixed order. Links are not followed."""
    for folder, folders, names in os.walk(root):
        here = Path(folder)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = sorted(
            name for name in set(folders) - set(links) if not LEFTOVERS.fullmatch(name) and not _is_foreign(here / name)
        )
        for path in (here / name for name in sorted(names + links) if not LEFTOVERS.fullmatch(name)):
            if os.path.islink(path) or os.path.isfile(path):
                yield path


def listing(folder: Path) -> list[Path] | None:
    """Return `walk` of a folder outside the source, or None if it has too many files."""
    found = []
    for path in walk(folder):
        found.append(path)
        if len(found) > MOST_FILES:
            events.listener.warn(f"{folder} has too many files to watch for changes and writes")
            return None
    return found


def _upward_paths(text: str) -> list[str]:
    return [name for pattern in UPWARD for name in pattern.findall(text)]


def _named_by(path: Path, is_outside: bool) -> list[Path]:
    """Return where a link, a build file's relative paths, or a C file's includes lead."""
    names = []
    is_build_file = BUILD_FILE.fullmatch(path.name)
    if (is_build_file or C_FILE.fullmatch(path.name)) and is_code(path) and os.access(path, os.R_OK):
        text = path.read_text(errors="replace")
        if is_build_file:
            names = _upward_paths(text)
        else:  # the source's own files are all taken anyway
            names = [name for name in INCLUDED.findall(text) if name[0] != "/" and (is_outside or "../" in name)]
    return [*([path] if path.is_symlink() else []), *(path.parent / name for name in dict.fromkeys(names))]


class Tree:
    """All paths here are real: only their last part can be a link."""

    def __init__(self, folder: Path, options: Sequence[str]) -> None:
        self.root = folder.resolve()
        self.own = self._own_files()
        self.outside: dict[Path, None] = {}  # files and links, in the order found
        self._folders: list[Path] = []  # those whose files are in `outside`
        self._unwatched: list[Path] = []  # envs, and folders with too many files
        self._output_folders: set[Path] = set()  # those in which a path names a file that does not exist yet
        self._data: set[Path] = set()  # those of `outside` that are linked
        waiting = [self.root / name for option in options for name in _upward_paths(option)]
        waiting += [place for path in self.own for place in _named_by(path, is_outside=False)]
        while waiting:
            waiting += [place for path in self._reach(waiting.pop()) for place in _named_by(path, is_outside=True)]

    def _own_files(self) -> list[Path]:
        found, total = [], 0
        for path in walk(self.root):
            found.append(path)
            if (total := total + path.lstat().st_size) > LARGEST:
                message = f"{self.root} holds more than 20 GB"
                raise CudaenvError("bad-source", message, "name the folder with the source alone")
        return found

    def _reach(self, named: Path) -> list[Path]:
        """Take in what a path leads to, and each link on its way. Return the files and links that are new."""
        if not os.access(named, os.R_OK):
            if os.path.isdir(named.parent) and not os.path.lexists(named):
                self._output_folders.add(named.parent.resolve())
            return []
        place = Path(os.path.realpath(named))
        found = [
            Path(os.path.realpath(part.parent), part.name) for part in (named, *named.parents) if part.is_symlink()
        ]
        if place.is_file():
            found.append(place)
        elif not self._has_folder(place):
            held = listing(place) if place.is_dir() and not _is_env(place) else None
            (self._unwatched if held is None else self._folders).append(place)
            found += held or []
        new = [path for path in dict.fromkeys(found) if path not in self.outside and not path.is_relative_to(self.root)]
        self.outside.update(dict.fromkeys(new))
        data = [path for path in new if not path.is_symlink() and not is_code(path)]
        if place.is_file() and CODE.fullmatch(place.name):  # a library of any size, which the build may replace
            self._data.discard(place)
        elif sum(map(os.path.getsize, data)) > LARGEST_DATA:
            self._data.update(data)
        return new

    def _has_folder(self, place: Path) -> bool:
        known = (*self._folders, *self._unwatched)
        if place.is_relative_to(self.root) or place in known:
            return True
        return any(map(place.is_relative_to, known)) and not _is_foreign(place)  # the walk above it left it out

    def digest(self) -> str:
        """Return a digest of the content. Of an outside file that is no code, the size and time count instead."""
        digest = hashlib.sha256()
        for path in (*self.own, *sorted(self.outside)):
            if not os.path.isfile(path):
                value = os.readlink(path)
            elif is_code(path) or path.resolve().is_relative_to(self.root):
                value = sha256_of(path) if os.access(path, os.R_OK) else ""
            else:
                value = stamp(path)
            digest.update(os.fsencode(f"{os.path.relpath(path, self.root)}\0{value}\0"))
        return digest.hexdigest()

    @contextmanager
    def copied(self, folder: Path) -> Iterator[Path]:
        """Make a copy under `folder`, and yield its source folder. Then report what was written through its links."""
        outputs = [place for place in self._output_folders if not any(map(place.is_relative_to, self._unwatched))]
        top = Path(os.path.commonpath([self.root, *self.outside, *self._folders, *self._unwatched, *outputs]))
        # As deep as the original, so that no `..` leads out of `folder`, but without its names, which may have spaces.
        copy_of_top = folder.joinpath(*["_"] * (len(top.parents) - 1), "source")

        def copy_of(path: Path) -> Path:
            return copy_of_top / path.relative_to(top)

        linked: set[Path] = set()
        paths = [*self.own, *self.outside]
        for place in {self.root, *self._folders, *outputs, *(path.parent for path in paths)}:
            copy_of(place).mkdir(parents=True, exist_ok=True)
        for path in paths:
            if path.is_symlink():
                target = Path(os.path.realpath(path))
                is_unwatched = not target.is_relative_to(self.root) and any(map(target.is_relative_to, self._unwatched))
                if target.is_relative_to(top) and not is_unwatched:
                    copy_of(path).symlink_to(os.path.relpath(target, path.parent))
                else:
                    copy_of(path).symlink_to(target)
                if not os.path.exists(target):
                    linked.add(target)
            elif path.is_relative_to(self.root) or (path not in self._data and os.access(path, os.R_OK)):
                shutil.copy2(path, copy_of(path))
                copy_of(path).chmod(path.stat().st_mode | 0o200)
            else:
                linked.add(path)
        for place in sorted({*linked, *self._unwatched}, reverse=True):
            if os.path.exists(place) and not os.path.lexists(copy_of(place)):
                copy_of(place).parent.mkdir(parents=True, exist_ok=True)
                copy_of(place).symlink_to(place)
        if (self.root / ".git").is_dir():  # some builds take their version from it
            shutil.copytree(self.root / ".git", copy_of(self.root) / ".git", symlinks=True)
        with _reporting_writes(linked):
            yield copy_of(self.root)


@contextmanager
def _reporting_writes(places: set[Path]) -> Iterator[None]:
    def stamps() -> set[tuple[Path, str]]:
        return {(path, stamp(path)) for place in places for path in (walk(place) if place.is_dir() else [place])}

    before = stamps()
    try:
        yield
    finally:
        if changed := sorted({str(path) for path, _ in before ^ stamps()}):
            more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
            message = f"During the build, linked files outside the source changed: {', '.join(changed[:5])}{more}"
            events.listener.notice(message)
