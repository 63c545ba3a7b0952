"""Installing and removing a toolkit's folder. Files that the user has put into it stay where they are."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cudaenv import events
from cudaenv.activation import in_use, view
from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import Edits, Workspace, kept_path
from cudaenv.model.desired import Toolkit, minor_of
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import numbers
from cudaenv.system import files
from cudaenv.toolkit import folders

if TYPE_CHECKING:
    from cudaenv.probe.snapshot import Snapshot
    from cudaenv.toolkit.install import Cost


def title(toolkit: Toolkit) -> str:
    """Return what tells one toolkit of a minor from another: "12.4.1 (dev, with cupti, GCC 13)"."""
    compilers = (package for package in toolkit["packages"] if package["name"] == PLATFORM.compiler_package)
    additions = [
        *toolkit["extras"],
        *toolkit["needed"],
        *(f"GCC {numbers(package['version'])[0]}" for package in compilers),
    ]
    content = f", with {', '.join(additions)}" if additions else "" if toolkit["packages"] else ", links only"
    return f"{toolkit['version']} ({toolkit['profile']}{content})"


class InstallToolkit(NamedTuple):
    toolkit: Toolkit
    replaces: str  # the version that the prefix holds of this minor, if any
    damage: str  # why that one is replaced by the same packages
    cost: Cost

    def describe(self) -> Description:
        new = f"CUDA {title(self.toolkit)}"
        if self.damage:
            return Description(f"replace the files of {new}: {self.damage}", f"restore the old files of {new}", True)
        if self.replaces:
            old = f"CUDA {self.replaces}"
            return Description(f"replace {old} with {new}", f"replace {new} with {old}", removes=True)
        return Description(f"install {new}", f"remove {new}")

    def check_unused(self, snapshot: Snapshot) -> None:
        """Raise if this would take packages from under a process. A repair puts the same ones back."""
        held = snapshot.state["toolkits"].get(minor_of(self.toolkit))
        if self.replaces and not self.damage and held and held["packages"]:
            in_use.check_unused(snapshot.prefix, minor_of(held))

    def stage(self, work: Workspace) -> Edits:
        from cudaenv.toolkit import install

        minor, staged = minor_of(self.toolkit), work.new_path()
        folder = work.prefix.toolkit(minor)
        if self.cost.prefix_bytes:
            events.listener.note("The cache is on another file system than the prefix, so files are copied")
        install.fill_folder(work.client, minor, work.state["toolkits"][minor]["packages"], staged, folder, self.damage)
        self.check_unused(work.snapshot)  # again, since a download takes minutes
        return _swap_folder(work, folder, staged, folders.foreign_files(folder))


class RemoveToolkit(NamedTuple):
    name: str  # of the folder
    version: str

    def describe(self) -> Description:
        return Description(f"remove CUDA {self.version}", f"restore CUDA {self.version}", removes=True)

    def stage(self, work: Workspace) -> Edits:
        folder, links = work.prefix.toolkit(self.name), work.prefix.view(self.name)
        edits = _swap_folder(work, links, None, view.foreign_files(links))
        return edits | _swap_folder(work, folder, None, folders.foreign_files(folder))


def _swap_folder(work: Workspace, folder: Path, staged: Path | None, foreign: list[str]) -> Edits:
    """Return the edits that put `staged`, or nothing, in place of `folder`, and carry its `foreign` files over."""
    edits = Edits()
    if foreign:
        staged = staged or work.new_path()
        events.listener.note(f"Left in {folder}, since cudaenv did not make them: {', '.join(foreign[:5])}")
    for name in foreign:
        assert staged
        nearest = files.nearest_existing(staged / name)
        if nearest != staged / name and (nearest.is_dir() or not staged.exists()):
            files.link_or_copy(folder / name, staged / name)
        elif not files.is_copy_of(folder / name, staged / name):
            kept = kept_path(work.prefix, folder / name, "is not the toolkit's own file of that name")
            edits[kept] = work.same_file(folder / name)
    if staged or os.path.lexists(folder):
        edits[folder] = staged
    return edits
