"""Replacing several distributions at once. They are the user's, before and after.

A folder that holds only their files is swapped whole, so gigabytes move, and move back, in a few renames.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.actions.wheel_files import existing_files, normal
from cudaenv.errors import CudaenvError
from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import IF_EMPTY, Edits, Workspace, kept_path
from cudaenv.probe import installed, python
from cudaenv.system import files

NAMESPACES = ("nvidia", "cuda")


class Swap(NamedTuple):
    name: str
    old: str  # a version; empty if it is new
    new: str  # empty if it goes

    def words(self) -> str:
        if self.old and self.new:
            return f"replace {self.name} {self.old} with {self.new}"
        return f"install {self.name} {self.new}" if self.new else f"remove {self.name} {self.old}"


def describe(swaps: list[Swap], site: Path) -> Description:
    first, count = swaps[0], len(swaps) - 1
    others = f", and change {count} more package{'s' * (count > 1)}" if count else ""
    backwards = Swap(first.name, first.new, first.old)
    return Description(first.words() + others, backwards.words() + others, bool(first.old), (first.name, site))


class SwapWheels(NamedTuple):
    swaps: list[Swap]  # the one that the others follow comes first
    site: Path
    source: Path  # the prefix under which uv has installed the new ones

    def describe(self) -> Description:
        return describe(self.swaps, self.site)

    def stage(self, work: Workspace) -> Edits:
        present, names = python.distributions(self.site), {swap.name for swap in self.swaps}
        going = [found.info for name, found in present.items() if name in names]
        staying = {name: found.info for name, found in present.items() if name not in names}
        root, tree = self.site.parents[2], work.new_path()
        site = str(self.site.relative_to(root))
        new = set(self._linked_into(tree, site))
        owners = _owners(staying, root, {name.split("/")[3] for name in new if name.count("/") > 3} | {"nvidia"})
        old = {os.path.normpath(f"{site}/{name}") for info in going for name in existing_files(info)}
        old = {name for name in old if not name.startswith("..") and name not in owners}
        for owner in sorted(
            {owners[name] for name in new & owners.keys() if not files.is_copy_of(root / name, tree / name)}
        ):
            events.listener.warn(f"the new wheels overwrite files of {owner}, which stays installed")
        edits = dict(_edits(root, tree, "", _Paths(old, new, _with_folders(old | new), str(self.site))))
        for name in sorted(new - old - owners.keys()):
            if os.path.isfile(path := root / name) and not files.is_copy_of(path, tree / name) and "-info/" not in name:
                edits[kept_path(work.prefix, path, "is in the way of a new wheel")] = work.same_file(path)
        for path in (path for info in going for path in _edited_files(info)):
            edits[kept_path(work.prefix, path, "was edited, and its wheel is being replaced")] = work.same_file(path)
        work.snapshot = work.snapshot.renewed()
        return edits

    def _linked_into(self, tree: Path, site: str) -> Iterator[str]:
        """Link the new wheels' files into `tree`, and yield their paths in it. Paths are text, as there are 15,000."""
        made: set[str] = set()
        for found in python.distributions_under(self.source).values():
            folder = str(found.info.parent)
            for name in existing_files(found.info):
                inner, source = os.path.normpath(f"{site}/{name}"), f"{folder}/{name}"
                if not inner.startswith("..") and inner not in made:  # wheels can share a file
                    made.add(inner)
                    files.link_or_copy(
                        os.path.realpath(source) if os.path.islink(source) else source, f"{tree}/{inner}"
                    )
                    yield inner


def _owners(infos: dict[str, Path], root: Path, tops: set[str]) -> dict[str, str]:
    """Return which of these distributions lists each file in the folders `tops`, by its path from `root`."""
    owners: dict[str, str] = {}
    for name, info in infos.items():
        site = os.path.relpath(info.parent, root)
        listed = installed.recorded_paths(info)
        owners |= {f"{site}/{path}": name for path in listed if path.partition("/")[0] in tops}
    return owners


class _Paths(NamedTuple):
    old: set[str]  # files, from the root
    new: set[str]
    touched: set[str]  # both, and all their folders
    site: str


def _with_folders(names: set[str]) -> set[str]:
    found = set(names)
    for name in names:
        while (name := os.path.dirname(name)) and name not in found:
            found.add(name)
    return found


def _edits(root: Path, tree: Path, name: str, paths: _Paths) -> Iterator[tuple[Path, Path | None]]:
    live, staged = root / name, tree / name if os.path.lexists(tree / name) else None
    holds_site = f"{paths.site}/".startswith(f"{live}/")
    if not holds_site and live.is_symlink() and live.is_dir():
        raise linked_elsewhere(live)
    # Later packages add files to these, which must not stop an undo.
    is_shared = not live.is_relative_to(paths.site) or (str(live.parent) == paths.site and live.name in NAMESPACES)
    is_folder = live.is_dir() or (staged is not None and staged.is_dir() and not os.path.lexists(live))
    if not (holds_site or (is_folder and (is_shared or (live.is_dir() and not _holds_only(live, name, paths.old))))):
        yield live, staged
        return
    if staged and not staged.is_dir():
        message = f"a new wheel has a file where the env has the folder {live}"
        raise CudaenvError("in-the-way", message, "move that folder elsewhere, then run the command again")
    for child in sorted({*files.listdir(live), *files.listdir(tree / name)}):
        if (inner := f"{name}/{child}" if name else child) in paths.touched:
            yield from _edits(root, tree, inner, paths)
    if staged is None and not holds_site:
        yield live, IF_EMPTY


def linked_elsewhere(folder: Path) -> CudaenvError:
    message = f"{folder} is a link to {folder.resolve()}, which is not the env's to change"
    return CudaenvError("in-the-way", message, "install a copy of that package in the env, then run the command again")


def _edited_files(info: Path) -> Iterator[Path]:
    """Yield a distribution's files that were changed after it was installed. Only newer files are hashed."""
    installed_at = (info / "RECORD").stat().st_mtime_ns
    for name in installed.recorded_paths(info):
        with suppress(OSError):
            if os.stat(f"{info.parent}/{name}").st_mtime_ns > installed_at and not name.endswith(".pyc"):
                entries = (entry for entry in installed.record(info, name) if entry.path == name and entry.hash_)
                if any(not installed.matches(entry, info.parent / name) for entry in entries):
                    yield normal(info.parent, name)


def _holds_only(folder: Path, name: str, names: set[str]) -> bool:
    return all(f"{name}/{inner}" in names for inner, _ in files.walk(folder))
