"""The selection, the state and the project's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import Edits, Workspace
from cudaenv.model import state
from cudaenv.model.state import State


class Select(NamedTuple):
    minor: str  # empty for none
    earlier: str

    def describe(self) -> Description:
        def words(minor: str) -> str:
            return f"select CUDA {minor}" if minor else "clear the selection"

        return Description(words(self.minor), words(self.earlier))

    def stage(self, work: Workspace) -> Edits:
        return {work.prefix.root / "current": work.link(f"views/{self.minor}") if self.minor else None}


class WriteState(NamedTuple):
    """Comes last, since the other actions add their records to the draft."""

    keep: bool = True

    def describe(self) -> Description:
        if self.keep:
            return Description("record the change in state.json", "take the change out of state.json")
        return Description("remove state.json", "restore state.json", removes=True)

    def stage(self, work: Workspace) -> Edits:
        text = state.serialized(work.state)
        return {path: work.file(text, like=path) if self.keep else None for path in work.prefix.state_files}


class UpdateProject(NamedTuple):
    """Only what a command touched is written, so edits that the user has not synced yet stay."""

    manifest: Path
    touched: Sequence[str]  # minor versions
    dropped: Sequence[str]
    settings: Mapping[str, object]  # fields of Desired that the command set
    lock_only: bool = False

    def describe(self) -> Description:
        names = "cudaenv.lock" if self.lock_only else "cudaenv.toml and cudaenv.lock"
        return Description(f"update {names}", f"restore {names}")

    def lists(self, minor: str) -> bool:
        from cudaenv.project import manifest

        return minor in manifest.read(self.manifest).desired["toolkits"]

    def contents(self, new: State) -> dict[Path, bytes]:
        """Return the files that change, given the prefix's new state."""
        from cudaenv.project import editing, locate, lockfile, manifest

        toolkits = {minor: new["toolkits"][minor] for minor in self.touched}
        text = self.manifest.read_bytes()
        if not self.lock_only:
            text = editing.updated(text, self.manifest, toolkits, self.dropped, new["selected"], self.settings)
        listed = manifest.parse(text, self.manifest).desired["toolkits"]
        lock_path = self.manifest.with_name(locate.LOCK)
        old = lockfile.read(lock_path, listed)
        locked = {minor: toolkit for minor, toolkit in {**old["toolkits"], **toolkits}.items() if minor in listed}
        release = (new["locked_release"] if self.touched else "") or old["locked_release"]
        lock = lockfile.serialized(locked, release)
        wanted = {self.manifest.resolve(): text, lock_path.resolve(): lock}
        return {path: content for path, content in wanted.items() if not path.exists() or path.read_bytes() != content}

    def stage(self, work: Workspace) -> Edits:
        return {path: work.file(content, like=path) for path, content in self.contents(work.state).items()}
