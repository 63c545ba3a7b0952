"""The env's Python and its packages, read from files: nothing heavy is imported."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import Version, numbers
from cudaenv.system import files, process

WATCHED = ("torch", "bitsandbytes", "tensorflow", "triton", "onnxruntime", "paddle", "pip")


class Distribution(NamedTuple):
    version: str
    info: Path  # its .dist-info or .egg-info


class Torch(NamedTuple):
    folder: Path
    version: str
    cuda: Version  # empty for a CPU or ROCm build


class Env(NamedTuple):
    python: Path
    version: Version
    site: Path  # where installers put packages
    include: Path
    sites: list[Path]  # every folder of installed packages that it searches
    packages: dict[str, Path]  # for those of WATCHED that it can import, the folder it would import
    distributions: dict[str, Distribution]
    torch: Torch | None

    @property
    def cuda(self) -> Version:
        return self.torch.cuda if self.torch else ()


def inspect(prefix: Prefix, folder: Path) -> Env | None:
    """Ask the prefix's Python, if it has one, what a program started in `folder` would import."""
    python = prefix.python
    if python is None:
        return None
    result = process.run_inside(python, "facts", *WATCHED, timeout=60)
    if result.returncode:
        raise CudaenvError(
            "broken-python",
            f"{python} does not start, or is older than 3.8",
            "repair or recreate the env, then try again",
            cause=process.output_tail(result),
        )
    facts = ast.literal_eval(result.stdout.splitlines()[-1])
    sites = [Path(entry) for entry in facts["path"] if entry.endswith(("site-packages", "dist-packages"))]
    packages = {name: Path(place) for name, place in facts["packages"].items() if place}
    if os.path.isfile(folder / "bitsandbytes/__init__.py"):
        packages["bitsandbytes"] = folder / "bitsandbytes"
    found: dict[str, Distribution] = {}
    for site in reversed(sites):
        found.update(distributions(site))
    torch = read_torch(packages["torch"]) if "torch" in packages else None
    return Env(python, facts["version"], Path(facts["site"]), Path(facts["include"]), sites, packages, found, torch)


def canonical_name(name: str) -> str:
    from packaging.utils import canonicalize_name

    return canonicalize_name(name)


def parse_info_name(folder: str) -> tuple[str, str] | None:
    """Return the distribution and the version that a .dist-info or .egg-info is named after."""
    match = re.fullmatch(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info", folder)
    return (canonical_name(match[1]), match[2]) if match else None


def distributions(site: Path) -> dict[str, Distribution]:
    """Return what is installed in one folder, by the folder names: opening each METADATA takes fifty times as long."""
    parsed = ((parse_info_name(name), name) for name in files.listdir(site))
    return {found[0]: Distribution(found[1], site / name) for found, name in parsed if found}


def distributions_under(prefix: Path) -> dict[str, Distribution]:
    """Return what an installer has put under a `--prefix`."""
    sites = sorted([*prefix.glob("lib*/*/*-packages"), *prefix.glob("local/lib*/*/*-packages")])
    return {name: found for site in sites for name, found in distributions(site).items()}


def assigned(path: Path, name: str) -> str:
    """Return the string that a source file gives to `name`, as a variable, a keyword or a dictionary key."""
    text = path.read_text(encoding="utf-8", errors="replace") if os.path.isfile(path) else ""
    start = rf"""(?<![\w.'"-]){name}(?::[^=\n]+=|\s*=)|["']{name}["']:|\(["']{name}["'],"""
    match = re.search(rf"""(?:{start})\s*["']([^"'\n]+)["']""", text)
    return match[1] if match else ""


def read_torch(folder: Path) -> Torch:
    source = folder / "version.py"
    return Torch(folder, assigned(source, "__version__"), numbers(assigned(source, "cuda"))[:2])


def tensorflow_cuda(env: Env) -> tuple[Version, str]:
    """Return the CUDA version and cuDNN major that the env's TensorFlow was built for; empty for none or a CPU
    build.
    """
    if "tensorflow" not in env.packages:
        return (), ""
    info = env.packages["tensorflow"] / "python/platform/build_info.py"
    return numbers(assigned(info, "cuda_version"))[:2], assigned(info, "cudnn_version").partition(".")[0]


def why_no_cuda_torch(env: Env | None) -> str:
    """Return why the env has no CUDA torch; empty if it has one."""
    if env is None:
        return "the prefix has no Python"
    if env.torch is None:
        return "the env has no torch"
    return "" if env.cuda else f"torch {env.torch.version} is not a CUDA build"
