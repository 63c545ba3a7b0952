"""Which libraries a running command and its children sought, and which they got, from glibc's LD_DEBUG."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from cudaenv.model import libraries

SOUGHT = re.compile(rb"\tfile=(lib[^/\s]+) \[\d+\];  (needed|dynamically loaded) by (.*) \[\d+\]")
LOADED = re.compile(rb"\t(?:file=(\S+) \[\d+\];  generating link map|calling init: (.*))")
LARGEST = 1 << 20  # a file that has grown past this is emptied once it has been read


class Trace:
    """The loader writes a file for each process. `collect` reads what is new, and frees the space."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.variables = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "trace")}
        self.sought: dict[str, str] = {}  # by name, the file that first asked
        self.loaded: set[str] = set()  # names
        self.linked: set[str] = set()  # the names that some binary links, and does not merely try
        self._offsets: dict[str, int] = {}

    def collect(self) -> None:
        for name in os.listdir(self.folder):
            has_ended = not os.path.exists(f"/proc/{name.rpartition('.')[2]}")
            with suppress(OSError), open(self.folder / name, "r+b") as file:
                file.seek(self._offsets.pop(name, 0))
                text = file.read()
                lines = text[: text.rfind(b"\n") + 1]
                self._read(lines)
                if has_ended:
                    os.unlink(self.folder / name)
                elif file.tell() > LARGEST:
                    file.truncate(0)  # the loader appends
                else:
                    self._offsets[name] = file.tell() - len(text) + len(lines)

    def _read(self, lines: bytes) -> None:
        for name, how, asker in SOUGHT.findall(lines):
            self.sought.setdefault(os.fsdecode(name), os.fsdecode(asker))
            if how == b"needed":
                self.linked.add(os.fsdecode(name))
        paths = {os.fsdecode(name or path) for name, path in LOADED.findall(lines)}
        self.loaded.update(libraries.unhashed(os.path.basename(path)) for path in paths)

    def missing(self, complained_of: bytes) -> dict[str, str]:
        """Return who asked for each library that was never loaded.

        Another version serves in its place, unless a binary links this one or the program's output complains of it.
        """
        stems = {name.partition(".so")[0] for name in self.loaded}
        unserved = (
            name
            for name in self.sought
            if name in self.linked
            or name.partition(".so")[0] not in stems
            or re.search(re.escape(os.fsencode(name)) + rb"(?!\.?\d)", complained_of)
        )
        return {name: self.sought[name] for name in unserved if name not in self.loaded}
