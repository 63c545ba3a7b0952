"""The CUDA libraries that the env's binaries ask for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv.model import libraries, recipes
from cudaenv.model.versions import numbers
from cudaenv.probe import declared, elf, package_binaries, python
from cudaenv.probe.python import Env

# bitsandbytes ships a binary for every CUDA and loads one; the optimizer asks for that one's libraries.
# Triton's own copies of NVIDIA's tools, and test programs, are never loaded into a training run.
SKIPPED = {"__pycache__", "bitsandbytes", "include", "stubs", "test", "tests", "triton"}


def shared_objects(env: Env) -> Iterator[Path]:
    for site in env.sites:
        for folder, folders, names in os.walk(site):
            folders[:] = [name for name in folders if name not in SKIPPED and not name.endswith("-info")]
            yield from (Path(folder, name) for name in names if ".so" in name and re.search(r"\.so(\.[\d.]+)?$", name))


def linked(env: Env, major: int = 0) -> dict[str, Path]:
    """Return each CUDA soname in some DT_NEEDED, with one file that needs it."""
    known = libraries.known(major)
    found: dict[str, Path] = {}
    for path in shared_objects(env):
        with suppress(elf.NotElf):
            found.update({soname: path for soname in elf.dynamic(path).needed if soname in known})
    return found


def openers(env: Env) -> Iterator[tuple[Path, list[str], bool]]:
    """Yield programs in the env that open libraries at run time: their file, the packages, and whether libcuda.so."""
    for rule in recipes.load("libraries")["opens"]:
        for path in (site / rule["file"] for site in env.sites):
            if path.exists():
                yield path, rule["packages"], rule.get("driver", False)


def tensorflow(env: Env) -> dict[str, Path]:
    """Return what a CUDA TensorFlow opens.

    Beside a CUDA torch it is taken to be there for TensorBoard, and needs nothing.
    """
    cuda, cudnn = python.tensorflow_cuda(env)
    if not cuda or env.cuda:
        return {}
    packages = recipes.load("libraries")["tensorflow"]["packages"]
    sonames = [*(libraries.main_soname(package, cuda[0]) for package in packages), f"libcudnn.so.{cudnn}"]
    return {soname: env.packages["tensorflow"] for soname in sonames if soname in libraries.known(cuda[0])}


def paddle(env: Env) -> dict[str, Path]:
    """Return what a CUDA PaddlePaddle opens. It asks for plain names, which beside torch are those of torch's CUDA."""
    folder = env.packages.get("paddle", Path(os.devnull))
    cuda, cudnn = (
        numbers(python.assigned(folder / "version/__init__.py", f"{name}_version")) for name in ("cuda", "cudnn")
    )
    if not (cuda and cudnn) or env.cuda[:1] not in ((), cuda[:1]):
        return {}
    sonames = [libraries.main_soname("libcublas", cuda[0]), f"libcudnn.so.{cudnn[0]}"]
    return {soname: folder for soname in sonames if soname in libraries.known(cuda[0])}


def in_env(env: Env, major: int) -> dict[str, Path]:
    """Return every CUDA soname asked for, with one file that asks. Plain names are read as those of `major`."""
    found = {**tensorflow(env), **paddle(env), **linked(env, major)}
    found.update({soname: package.metadata for package in declared.in_env(env) for soname in package.sonames})
    for package in package_binaries.in_env(env):
        found.update({soname: path for path in package.binaries for soname in package.opened_later(path)})
    for path, packages, _ in openers(env):
        found.update({soname: path for name in packages if (soname := libraries.main_soname(name, major))})
    return found
