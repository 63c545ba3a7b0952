"""The copy of bitsandbytes that the env's Python imports."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from cudaenv.errors import CudaenvError
from cudaenv.inside import placement
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Repair
from cudaenv.probe import python
from cudaenv.probe.python import Env
from cudaenv.system import files

NAME = "bitsandbytes"


class Copy(NamedTuple):
    folder: Path
    release: str
    release_marker: Path  # changes or goes when the release does
    info: Path | None  # the .dist-info of an installed wheel; None for a source tree


def find(env: Env) -> Copy | None:
    return at(env.packages[NAME]) if NAME in env.packages else None


def at(folder: Path) -> Copy:
    installed = python.distributions(folder.parent).get(NAME)
    if installed and (installed.info / "METADATA").is_file():
        return Copy(folder, installed.version, installed.info / "METADATA", installed.info)
    sources = [(folder.parent / "setup.py", "version"), (folder / "__init__.py", "__version__")]
    for source, variable in [*sources, (folder.parent / "pyproject.toml", "version")]:
        if (release := python.assigned(source, variable))[:1].isdigit():
            return Copy(folder, release, source, None)
    if installed or (installed := python.distributions(folder.parent.parent).get(NAME)):
        return Copy(folder, installed.version, folder / "__init__.py", None)
    raise CudaenvError(
        "bnb-source-shadow",
        f"Python imports bitsandbytes from {folder}, which does not say what release it is",
        "remove that copy or leave its folder, then run `cudaenv optimizer`",
    )


def store(prefix: Prefix) -> Path:
    return prefix.root / "optimizer"


def repaired_folder(prefix: Prefix, repair: Repair) -> Path:
    folder = prefix.path / repair["package"]
    return folder.resolve() if repair["package"].startswith("..") else folder


def placed_binaries(prefix: Prefix, copy: Copy, repair: Repair | None) -> dict[str, Path]:
    """Return our own copies of the binaries that were placed in this copy of bitsandbytes."""
    names = list(repair["placed"]) if repair and is_repaired(prefix, copy, repair) else []
    return {name: store(prefix) / "placed" / name for name in names}


def is_repaired(prefix: Prefix, copy: Copy, repair: Repair) -> bool:
    """Return whether `repair` was made to this very copy and release."""
    same_place = os.path.realpath(prefix.path / repair["package"]) == os.path.realpath(copy.folder)
    return same_place and placement.checksum(str(copy.release_marker)) == repair["checksum"]


def binaries(folder: Path) -> dict[str, Path]:
    names = (name for name in files.listdir(folder) if name.startswith("libbitsandbytes_cuda") and name.endswith(".so"))
    return {name: folder / name for name in names}


def own_binaries(prefix: Prefix, copy: Copy, repair: Repair | None) -> dict[str, Path]:
    """Return the copy's CUDA binaries as they would be without our repair."""
    found = binaries(copy.folder)
    for name in repair["placed"] if repair else ():
        if repair and placement.is_placed(repair, str(copy.folder / name)):
            del found[name]
            if name in repair["displaced"] and is_repaired(prefix, copy, repair):
                found[name] = store(prefix) / "displaced" / name
    return found
