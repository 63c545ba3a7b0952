"""The format of `state.json`: what a prefix holds, and every change made outside `opt/cudaenv`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TypedDict

FORMAT = 1
PROFILES = ("needed", "runtime", "dev", "full")


class Package(TypedDict):
    """A conda package. `channel` is a name, or for `--channel URL` that URL without its credentials."""

    name: str
    version: str
    build: str
    channel: str
    subdir: str
    filename: str
    size: int
    md5: str
    sha256: str


class Toolkit(TypedDict):
    requested: str  # the version as asked for: "12.4" or "12.4.0"
    version: str  # the version found: "12.4.1"
    profile: str
    extras: list[str]
    needed: list[str]  # packages added because the env's binaries lack them
    channel: str  # as asked for; empty for the default
    source: str  # where the CUDA packages came from; empty if there are none
    packages: list[Package]


class Repair(TypedDict):
    """Binaries placed in a copy of bitsandbytes. `inside/startup.py` reads this too."""

    package: str  # its folder, relative to the prefix
    release: str
    witness: str  # a file, relative to `package`, that changes or goes when the release does
    checksum: int  # the witness's CRC-32
    placed: list[str]  # each is kept in opt/cudaenv/optimizer/placed
    displaced: list[str]  # shipped files of the same names, kept in opt/cudaenv/optimizer/displaced


class Build(TypedDict):
    source: str
    system: str
    options: list[str]


class Wishes(TypedDict, total=False):
    """What the user asked for besides toolkits."""

    gpu: str
    driver: str
    optimizer: bool
    release: str
    builds: list[Build]


class State(TypedDict):
    format: int
    toolkits: dict[str, Toolkit]  # by minor version
    wishes: Wishes
    created: list[str]  # files and folders, relative to the prefix, parents first
    edited: list[str]  # files that hold our marked blocks
    wheels: dict[str, str]  # distributions we installed, with their versions ("" until the installer has finished)
    repair: Repair | None


def empty() -> State:
    return State(format=FORMAT, toolkits={}, wishes={}, created=[], edited=[], wheels={}, repair=None)


def _fits(value: object, kinds: Mapping[str, type]) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), kind) for key, kind in kinds.items())


def is_toolkit(found: Toolkit) -> bool:
    package = {key: int if key == "size" else str for key in Package.__required_keys__}
    toolkit = {key: list if key in ("extras", "needed", "packages") else str for key in Toolkit.__required_keys__}
    return _fits(found, toolkit) and all(_fits(entry, package) for entry in found["packages"])


def is_whole(found: State) -> bool:
    """Whether something read from disk has the shape of a state."""
    shape = {key: type(value) for key, value in empty().items() if value is not None}
    return _fits(found, shape) and "repair" in found and all(map(is_toolkit, found["toolkits"].values()))


def is_usable(package: Package) -> bool:
    """Whether a record's words can be file names, and it has a hash to prove its download."""
    words = (package["name"], package["version"], package["build"], package["subdir"], package["filename"])
    hashes = package["md5"] + package["sha256"]
    return (
        all(re.fullmatch(r"\w[\w.+!=-]*", word) for word in words) and re.fullmatch(r"[0-9a-fA-F]+", hashes) is not None
    )
