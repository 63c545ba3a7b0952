"""Single files and folders that the state records as ours."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import IF_EMPTY, Edits, Workspace, kept_path
from cudaenv.model import ownership


class PlaceFile(NamedTuple):
    """Copy a build's result, or a binary that the user gave, into the prefix."""

    name: str
    source: Path
    replaces: bool

    def describe(self) -> Description:
        if self.replaces:
            return Description(f"replace {self.name}", f"restore the earlier {self.name}", removes=True)
        return Description(f"write {self.name}", f"remove {self.name}")

    def stage(self, work: Workspace) -> Edits:
        path, edits = work.prefix.path / self.name, Edits()
        if self.replaces and not ownership.owns_file(work.prefix, work.state, self.name):
            edits[kept_path(work.prefix, path, "is not the file that cudaenv put there")] = work.same_file(path)
        return edits | work.own(self.name, work.copy(self.source))


class RemoveFiles(NamedTuple):
    names: Sequence[str]

    def describe(self) -> Description:
        listed = ", ".join(self.names)
        return Description(f"remove {listed}", f"restore {listed}", removes=True)

    def stage(self, work: Workspace) -> Edits:
        return {work.prefix.path / name: None for name in self.names}


class RemoveFolders(NamedTuple):
    names: Sequence[str]

    def describe(self) -> Description:
        return Description(
            "remove the folders that cudaenv made, if they are empty",
            "restore the folders that were removed",
            removes=True,
        )

    def stage(self, work: Workspace) -> Edits:
        return {work.prefix.path / name: IF_EMPTY for name in sorted(set(self.names), key=len, reverse=True)}
