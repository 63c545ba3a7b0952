"""A prefix: the folder that receives toolkits. This module only reads it; the journal is its only writer."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.model import schema, state
from cudaenv.model.state import State
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.system import files

ENV_MARKS = ("pyvenv.cfg", "conda-meta")
ENV_FOLDERS = ("bin", "lib", "lib64", "include", "conda-meta")


class Prefix:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.root = self.path / "opt/cudaenv"
        # The records cannot be worked out again, so they are written twice and either copy serves.
        self.state_files = (self.root / "state.json", self.root / "state.copy")
        self.journal = self.root / "journal"
        # In LD_LIBRARY_PATH glibc splits at the signs and expands the words, and nothing quotes them.
        if bad := re.search(r"[:;]|\$(ORIGIN|LIB|PLATFORM)\b|\$\{(ORIGIN|LIB|PLATFORM)\}", str(self.path)):
            raise CudaenvError(
                "bad-prefix",
                f"the prefix {self.path} has a {bad[0]!r} in its path, which LD_LIBRARY_PATH cannot hold",
                "rename that folder, or choose another --prefix",
            )

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_venv(self) -> bool:
        return (self.path / "pyvenv.cfg").is_file()

    @property
    def python(self) -> Path | None:
        return next((path for name in ("python", "python3") if (path := self.path / "bin" / name).exists()), None)

    @property
    def has_state(self) -> bool:
        return any(map(os.path.exists, self.state_files))

    @property
    def is_in_mid_change(self) -> bool:
        """Whether a command is changing the prefix, or was killed while it did."""
        return (self.journal / "pending").exists() or (not self.has_state and self.journal.exists())

    def toolkit(self, minor: str) -> Path:
        return self.root / "toolkits" / minor

    def view(self, minor: str) -> Path:
        return self.root / "views" / minor

    def contains(self, path: Path) -> bool:
        return path.is_relative_to(self.path) or path.resolve().is_relative_to(self.path.resolve())

    def relative(self, path: Path) -> str:
        """Return the name under which records hold `path`, so that they stay true when the project is moved."""
        text, base = str(path), f"{self.path}/"
        if text.startswith(base):
            return text.removeprefix(base)
        return os.path.relpath(path.parent.resolve() / path.name, self.path.resolve())

    def selected(self) -> str:
        """Return the minor version of the selected toolkit; empty if there is none."""
        link = self.root / "current"
        if link.is_symlink():
            return os.path.basename(os.readlink(link))
        copied = link / "version"  # `cp -rL` turns the link into a folder
        return copied.read_text().strip() if copied.is_file() else ""

    def read(self, check: bool = True) -> State:
        """Return the state. Quick commands pass `check=False`: two equal copies then count as valid."""
        damage = ""
        for path in self.state_files:
            try:
                return self._parse(path, check)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except ValueError as error:
                damage = damage or str(error)
        if damage:
            hint = "move it and state.copy away, then run `cudaenv sync`; `remove --all` may then miss earlier changes"
            raise CudaenvError("bad-state", f"{self.state_files[0]} is damaged, or is not cudaenv's", hint, damage)
        return state.empty()

    def _parse(self, path: Path, check: bool) -> State:
        text, copy = path.read_bytes(), self.state_files[1]
        content = json.loads(text)
        if schema.format_of(content, state.FORMAT, path) == 1:
            from cudaenv.model import format_1

            content = format_1.read_state(content, self.path, path.stat().st_mtime_ns)
        found: State = content | {"selected": self.selected()}
        if check or found.keys() != State.__required_keys__ or not (copy.is_file() and copy.read_bytes() == text):
            return schema.checked(found, State)
        return found

    def find(self, held: State, version: Version = ()) -> str:
        """Return the minor of the toolkit that `version` names; by default the selected one."""
        toolkits = held["toolkits"]
        if not version and held["selected"] in toolkits:
            return held["selected"]
        minors = sorted(toolkits, key=numbers)
        for minor in reversed(minors):
            if numbers(toolkits[minor]["version"])[: len(version)] == version:
                return minor
        raise CudaenvError(
            "not-installed",
            f"{self} has no CUDA {dotted(version) or 'toolkit'}",
            f"run `cudaenv add {dotted(version) or 'VERSION'}`",
            cause=f"it holds {', '.join(toolkits[minor]['version'] for minor in minors)}" if minors else "",
        )

    def check_not_inside_env(self) -> None:
        """Refuse a part of an env, such as venv/bin, that was named in place of the env."""
        for folder in () if self.has_state else (self.path, *self.path.parents):
            if folder.name in ENV_FOLDERS and any(os.path.exists(folder.parent / mark) for mark in ENV_MARKS):
                message = f"{self} is a part of the env {folder.parent}, not an env"
                raise CudaenvError("bad-prefix", message, f"give the env itself: --prefix {folder.parent}")

    def check_writable(self) -> None:
        nearest = files.nearest_existing(self.root)
        if not nearest.is_dir():  # a link that leads nowhere counts too
            hint = "give --prefix an env's folder, or a new name"
            raise CudaenvError("bad-prefix", f"{nearest} is not a folder", hint)
        if not os.access(nearest, os.W_OK | os.X_OK):
            hint = "choose a --prefix that you can write to, or run as its owner"
            raise CudaenvError("read-only", f"{nearest} is read-only", hint)

    def check_executable(self) -> None:
        if files.forbids_programs(self.root):
            message = f"{self} is on a file system mounted noexec, so its programs and libraries cannot run"
            raise CudaenvError("noexec", message, "choose a --prefix on another file system, or mount it with exec")


def in_the_way(path: Path) -> CudaenvError:
    """Return the error for something that cudaenv would have to overwrite, and cannot prove that it made."""
    message = f"{path} is in the way, and cudaenv did not make it"
    return CudaenvError("in-the-way", message, "move it elsewhere, then run the command again")
