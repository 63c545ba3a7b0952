"""The format of `state.json`: what a prefix holds, and the records that prove what cudaenv made in it."""

import json
from typing import TypedDict

from cudaenv.model.desired import Desired, nothing

FORMAT = 2


class Wheel(TypedDict):
    """A distribution that cudaenv installed. It is ours only while its INSTALLER file says so too."""

    version: str
    site: str  # the folder that it is in, relative to the prefix
    built_from: str  # the checksum of the wheel file, if it came from `cudaenv build`
    missed_by: list[str]  # .dist-info folders that already required it, and did without
    installed_before: int  # version 0.1 left INSTALLER as pip wrote it; a copy older than this time (in ns) is ours


class Repair(TypedDict):
    """Binaries placed in a copy of bitsandbytes. `inside/placement.py` reads this too."""

    package: str  # its folder, relative to the prefix
    release: str
    release_marker: str  # a file, relative to `package`, that changes or goes when the release does
    checksum: int  # the marker's CRC-32
    placed: dict[str, int]  # with their CRC-32; each is kept in opt/cudaenv/optimizer/placed
    displaced: list[str]  # earlier files of the same names, kept in opt/cudaenv/optimizer/displaced
    hand_placed: list[str]  # those of `displaced` that no wheel has


class State(Desired):
    """Paths are relative to the prefix. `selected` is not stored here: the link `current` holds it."""

    format: int
    files: dict[str, str]  # files that cudaenv wrote, with their checksums
    folders: list[str]  # folders that it made
    scripts: dict[str, str]  # a venv's scripts that hold our blocks, with the checksum that they had without them
    wheels: dict[str, Wheel]
    repair: Repair | None


def empty() -> State:
    return State(**nothing(), format=FORMAT, files={}, folders=[], scripts={}, wheels={}, repair=None)


def serialized(state: State) -> bytes:
    stored = {key: value for key, value in state.items() if key != "selected"}
    return json.dumps(stored, indent=1, sort_keys=True).encode() + b"\n"
