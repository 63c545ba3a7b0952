"""A prefix: the folder that receives toolkits, and cudaenv's state in it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.model import state
from cudaenv.model.state import State
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.system import files, locks


class Prefix:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.root = self.path / "opt/cudaenv"
        self.state_file = self.root / "state.json"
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

    def toolkit(self, minor: str) -> Path:
        return self.root / "toolkits" / minor

    def view(self, minor: str) -> Path:
        return self.root / "views" / minor

    def current(self) -> str | None:
        link = self.root / "current"
        return os.path.basename(os.readlink(link)) if link.is_symlink() else None

    def select(self, minor: str) -> bool:
        return files.symlink(self.root / "current", f"views/{minor}")

    def find(self, version: Version | None = None) -> str:
        """The installed toolkit that `version` names; by default the current one."""
        toolkits = self.read()["toolkits"]
        if version is None and (current := self.current()) in toolkits:
            return str(current)
        wanted = version or ()
        held = sorted(toolkits, key=numbers)
        for minor in reversed(held):
            if numbers(toolkits[minor]["version"])[: len(wanted)] == wanted:
                return minor
        raise CudaenvError(
            "not-installed",
            f"{self} has no CUDA {dotted(wanted) or 'toolkit'}",
            f"run `cudaenv add {dotted(wanted) or 'VERSION'}`",
            cause=f"it holds {', '.join(toolkits[minor]['version'] for minor in held)}" if held else "",
        )

    def read(self) -> State:
        """The record of what to undo cannot be worked out again, so it is written twice and either copy serves."""
        damage = ""
        for path in (self.state_file, self.state_file.with_suffix(".copy")):
            try:
                return self._parse(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except ValueError as error:
                damage = damage or str(error)
        if damage:
            hint = "delete it and state.copy, then run `cudaenv sync`; `remove --all` may then miss earlier changes"
            raise CudaenvError("bad-state", f"{self.state_file} is damaged", hint, damage)
        return state.empty()

    @property
    def has_state(self) -> bool:
        return self.state_file.exists() or self.state_file.with_suffix(".copy").exists()

    def _parse(self, path: Path) -> State:
        found: State = json.loads(path.read_bytes())
        if isinstance(found, dict) and isinstance(found.get("format"), int) and found["format"] > state.FORMAT:
            raise CudaenvError("newer-format", f"{path} was written by a newer cudaenv", "upgrade cudaenv")
        if not state.is_whole(found):
            raise ValueError("fields are missing or have the wrong type")
        return found

    def write(self, new: State) -> bool:
        text = json.dumps(new, indent=1, sort_keys=True) + "\n"
        changed = files.write(self.state_file, text)
        return files.write(self.state_file.with_suffix(".copy"), text) or changed

    def check_writable(self) -> None:
        nearest = files.nearest_existing(self.root)
        if not nearest.is_dir():  # a link that leads nowhere counts too
            raise CudaenvError(
                "bad-prefix", f"{nearest} is not a folder", "give --prefix an env's folder, or a new name"
            )
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise CudaenvError(
                "read-only", f"{nearest} is read-only", "choose a --prefix that you can write to, or run as its owner"
            )

    @contextmanager
    def locked(self) -> Iterator[State]:
        """Hold the prefix for a change and yield its state. A prefix that ends up with no state is left as found."""
        self.check_writable()
        with ExitStack() as stack:
            while True:
                missing = [path for path in reversed(self.root.parents) if not path.exists()]
                with suppress(FileNotFoundError):  # the holder that we waited for took the folder away
                    stack.enter_context(locks.held(self.root / ".lock", str(self)))
                    break
                self.check_writable()
            found = self.read()
            if not self.has_state:
                # An opt that holds only our folder was made by a cudaenv that is waiting, or was killed.
                ours = [self.root.parent] if files.listdir(self.root.parent) == [self.root.name] else []
                found["created"] = [os.path.relpath(path, self.path) for path in missing or ours]
            try:
                yield found
            finally:
                if not self.has_state:
                    files.remove(self.root / ".lock")
                    for name in ["opt/cudaenv", *reversed(found["created"])]:
                        with suppress(OSError):
                            os.rmdir(os.path.normpath(self.path / name))
