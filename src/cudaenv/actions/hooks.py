"""The shell hooks, and the blocks in a venv's own scripts that call them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cudaenv.activation import hooks
from cudaenv.journal.plan import Description
from cudaenv.journal.workspace import Edits, Workspace
from cudaenv.system import files


class WriteHooks(NamedTuple):
    contents: Mapping[str, bytes]

    def describe(self) -> Description:
        return Description("write the activation hooks", "put the activation hooks back as they were")

    def stage(self, work: Workspace) -> Edits:
        edits = Edits()
        for name, content in self.contents.items():
            mode = 0o755 if name == hooks.RUN else 0
            edits |= work.own(name, work.file(content, like=work.prefix.path / name, mode=mode))
        return edits


def _original(work: Workspace, name: str) -> Path:
    return work.prefix.root / "originals" / os.path.basename(name)


class HookScripts(NamedTuple):
    """The script itself is kept, so that `remove --all` restores its owner too, or the link that it was."""

    names: Sequence[str]

    def describe(self) -> Description:
        listed = " and ".join(self.names)
        return Description(f"add cudaenv's blocks to {listed}", f"restore {listed}")

    def stage(self, work: Workspace) -> Edits:
        edits = Edits()
        for name, content in hooks.venv_scripts(work.prefix).items():
            path = work.prefix.path / name
            if name in self.names:
                if (text := path.read_bytes()) == hooks.without_blocks(text):
                    work.state["scripts"][name] = files.checksum(text)
                    edits[_original(work, name)] = work.same_file(path)
                work.state["scripts"].setdefault(name, "")
                edits[path] = work.file(content, like=path)
        return edits


class UnhookScripts(NamedTuple):
    names: Sequence[str]

    def describe(self) -> Description:
        listed = " and ".join(self.names)
        return Description(f"remove cudaenv's blocks from {listed}", f"add cudaenv's blocks to {listed}", removes=True)

    def stage(self, work: Workspace) -> Edits:
        edits = Edits()
        for name in self.names:
            path, original, checksum = work.prefix.path / name, _original(work, name), work.state["scripts"].get(name)
            text = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
            if (plain := hooks.without_blocks(text)) != text:
                unedited = files.checksum(plain) == checksum and os.path.lexists(original)
                if unedited and not original.is_symlink():
                    unedited = original.stat().st_mode == path.stat().st_mode and original.read_bytes() == plain
                edits[path] = work.same_file(original) if unedited else work.file(plain, like=path)
            if checksum:
                edits[original] = None
        return edits
