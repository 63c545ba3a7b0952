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
    others = r"lib(cuda|culibos|cufilt|nv|checkpoint|pcsamplingutil|lapack_static|metis_static)"
    take(shared, "lib64", "|".join([*sorted(stems), others, "stubs$"]))
    targets = toolkit / PLATFORM.target_folder
    take(targets / "include", "include")
    take(toolkit / "include", "include", "cudnn|nccl" if targets.is_dir() else "")
    # NVIDIA's own installer keeps CUPTI apart, so builds look in both places.
    for folder, pattern in (
        ("include", r"cupti|nvperf|generated_\w+_meta|cuda_stdint|Open(acc|mp)$"),
        ("lib64", r"lib(cupti|nvperf|checkpoint|pcsamplingutil)"),
    ):
        take(toolkit / "extras/CUPTI" / folder, folder)
        is_cupti = re.compile(f"{folder}/({pattern})").match
        found.update({f"extras/CUPTI/{name}": target for name, target in found.items() if is_cupti(name)})
    data = recipes.load("toolkits")["packages"]
    for name in files.listdir(toolkit):
        for pattern in data["elsewhere"].get(name.rstrip("-.0123456789"), ()):
            for path in (*(toolkit / name).glob(pattern), *(toolkit / name).glob(f"20*/{pattern}")):
                found.setdefault(f"bin/{path.name}", str(path))
    take(toolkit / "bin", "bin", data["programs"])
    found.pop("bin/nvcc.profile", None)
    for name in ("nvvm", "compute-sanitizer"):
        if (toolkit / name).is_dir():
            found[name] = str(toolkit / name)
    if any(name.startswith("lib64/") for name in found):
        found["lib"] = "lib64"
    return found
