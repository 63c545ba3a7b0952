"""A conventional CUDA_HOME (bin, include, lib64, nvvm) over either layout of conda's packages."""

from __future__ import annotations

import re
from pathlib import Path

from cudaenv.activation.links import library_folders
from cudaenv.model import libraries, recipes
from cudaenv.model.platform import PLATFORM
from cudaenv.system import files


def entries(toolkit: Path) -> dict[str, str | bytes]:
    """Links, by their path in the view, to the toolkit's CUDA files and to nothing that its dependencies brought."""
    found: dict[str, str | bytes] = {}

    def take(source: Path, folder: str, pattern: str = "") -> None:
        for name in files.listdir(source):
            if re.match(pattern, name):
                found.setdefault(f"{folder}/{name}", str(source / name))

    stems = {library.plain.removesuffix(".so") for library in libraries.known().values()}
    own, shared = library_folders(toolkit)
    take(own, "lib64")
    take(shared, "lib64", "|".join([*sorted(stems), r"lib(cuda|culibos|nv|lapack_static|metis_static)", "stubs$"]))
    targets = toolkit / PLATFORM.target_folder
    take(targets / "include", "include")
    take(toolkit / "include", "include", "cudnn|nccl" if targets.is_dir() else "")
    take(toolkit / "bin", "bin", recipes.load("toolkits")["packages"]["programs"])
    found.pop("bin/nvcc.profile", None)
    if (toolkit / "nvvm").is_dir():
        found["nvvm"] = str(toolkit / "nvvm")
    if any(name.startswith("lib64/") for name in found):
        found["lib"] = "lib64"
    return found
