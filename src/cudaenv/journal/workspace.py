"""Where actions prepare their files, on the prefix's file system."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from cudaenv import events
from cudaenv.model.prefix import Prefix
from cudaenv.system import files

if TYPE_CHECKING:
    from cudaenv.conda.client import Client
    from cudaenv.model.state import State
    from cudaenv.probe.snapshot import Snapshot

IF_EMPTY = Path()
# What each path should hold: something staged, nothing (None), or nothing if it is an empty folder (IF_EMPTY).
# No path may lie inside another, except inside an IF_EMPTY folder that comes later.
Edits = dict[Path, Path | None]


def kept_path(prefix: Prefix, path: Path, why: str) -> Path:
    """Return a new name, which cudaenv never deletes, for a file that cannot stay at `path`. Tell the user."""
    kept = prefix.root / "kept" / os.urandom(3).hex() / path.name
    events.listener.warn(f"{path} {why}; it is kept as {kept}")
    return kept


class Workspace:
    def __init__(self, folder: Path, snapshot: Snapshot, state: State, client: Client | None) -> None:
        self.folder, self.prefix = folder, snapshot.prefix
        self.snapshot = snapshot  # an action that changes the env's packages renews it
        self.state = state  # the draft, in which actions record what they make
        self._client = client

    @property
    def client(self) -> Client:
        assert self._client, "this plan needs a client"
        return self._client

    def new_path(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"new-{os.urandom(6).hex()}"

    def file(self, content: bytes, like: Path | None = None, mode: int = 0) -> Path:
        """Stage a file. It gets the mode and owner of `like`, if that exists."""
        path = self.new_path()
        path.write_bytes(content)
        if like and like.is_file():
            shutil.copymode(like, path)
            files.copy_owner(like.resolve(), path)
        elif mode:
            path.chmod(mode)
        return path

    def link(self, target: str) -> Path:
        path = self.new_path()
        path.symlink_to(target)
        return path

    def same_file(self, source: Path) -> Path:
        """Stage another name for a file or link in the prefix."""
        path = self.new_path()
        files.link_or_copy(source, path)
        return path

    def copy(self, source: Path) -> Path:
        """Stage a copy of a file from elsewhere, so that a later write to either leaves the other alone."""
        return Path(shutil.copy(source, self.new_path()))

    def own(self, name: str, staged: Path) -> Edits:
        """Return the edit that puts a staged file at `name` in the prefix, and record the file as ours."""
        self.state["files"][name] = files.checksum_of(staged)
        return {self.prefix.path / name: staged}
