"""Whether a file or a wheel is still the one that cudaenv made. A name or a place is no proof; a record is."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State, Wheel
from cudaenv.system import files

INSTALLER = "cudaenv"
LINK = "link "  # in the state's files, this and the target stand in place of a checksum


def owns_file(prefix: Prefix, state: State, name: str) -> bool:
    path, recorded = prefix.path / name, state["files"].get(name, "")
    if not recorded.startswith(LINK):
        return path.is_file() and not path.is_symlink() and files.checksum_of(path) == recorded
    target = recorded.removeprefix(LINK)
    if path.is_symlink():
        return os.readlink(path) == target
    return path.is_file() and files.is_copy_of(path, path.parent / target)  # as `cp -rL` leaves it


def installed_wheel(wheel: Wheel, info: Path, version: str) -> bool:
    """Return whether the .dist-info `info` is of the very copy that `wheel` records."""
    installer = info / "INSTALLER"
    if wheel["version"] not in ("", version) or not installer.is_file():
        return False
    if installer.read_bytes().strip() == INSTALLER.encode():
        return True
    # Version 0.1 installed from the index, so a copy from a path or a URL is the user's, unless cudaenv built it.
    is_from_index = not (info / "direct_url.json").exists()
    return installer.stat().st_mtime_ns <= wheel["installed_before"] and (is_from_index or bool(wheel["built_from"]))


def built_checksums(state: State) -> set[str]:
    """Return checksums among which are those of the builds' results that the prefix holds."""
    return {*state["files"].values(), *(wheel["built_from"] for wheel in state["wheels"].values())}
