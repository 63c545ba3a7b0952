"""The folders of links that go on LD_LIBRARY_PATH.

The loader skips a link that dangles. That lets the folders stay right while packages come and go:

1. What the installed torch uses. Each link passes through torch's .dist-info, so all die with that torch.
2. Where a torch wheel would keep each library in torch/lib.
3. Where NVIDIA's wheels would keep it, from CUDA 13 on.
4. Where they would keep it before CUDA 13.
5. The toolkit's own, for what the env does not supply; then those of a toolkit of another major that a package needs.

Those are made for the env's own site-packages. `further_sites` lets activation find the wheels in any other.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from cudaenv.activation.variables import BASE_SITES, LATER_SITES, LINK_FOLDERS, PYTHONS
from cudaenv.model import libraries
from cudaenv.model.platform import PLATFORM
from cudaenv.model.prefix import Prefix
from cudaenv.probe import copies
from cudaenv.probe.python import Env
from cudaenv.system import files

FIRST_SHARED_WHEELS = 13
RUNTIME = "libcudart.so"


class EnvLibraries(NamedTuple):
    """The env and its own CUDA libraries by soname, read once for all views."""

    env: Env | None
    libraries: dict[str, Path]

    @classmethod
    def of(cls, prefix: Prefix, env: Env | None) -> EnvLibraries:
        return cls(env, copies.in_env(prefix, env))


def library_folders(toolkit: Path) -> list[Path]:
    """Return the library folders of both layouts. Beside a targets folder, lib holds links into it, and the extras."""
    return [toolkit / PLATFORM.target_folder / "lib", toolkit / "lib"]


def toolkit_libraries(toolkit: Path, major: int) -> dict[str, Path]:
    return copies.merge([copies.in_folder(folder, major) for folder in library_folders(toolkit)], major)


def folders(
    env_libraries: EnvLibraries, toolkit: Path, major: int, of_other_majors: dict[str, Path]
) -> dict[str, dict[str, str]]:
    """Return the absolute target of each link, by folder."""
    env, own = env_libraries
    torch_major = env.cuda[0] if env and env.cuda else major
    newest = max(major, torch_major, FIRST_SHARED_WHEELS)
    known = libraries.known(newest)
    from_toolkit = toolkit_libraries(toolkit, major)

    def plain_names(sonames: dict[str, Path], of_major: int) -> dict[str, str]:
        fitting = (known[name] for name in sorted(sonames) if of_major in known[name].majors and "builtins" not in name)
        return {library.plain: library.soname for library in fitting}

    def links(paths: dict[str, Path], plain: dict[str, str]) -> dict[str, str]:
        found = {name: str(path) for name, path in paths.items()}
        found.update({name: found[soname] for name, soname in plain.items() if soname in found})
        return found

    def companions(paths: dict[str, Path]) -> dict[str, Path]:
        # A library looks for these beside the name it was opened by, which is the link's.
        places = {(path.parent, known[name].beside) for name, path in paths.items() if known[name].beside}
        return {**{path.name: path for folder, pattern in sorted(places) for path in folder.glob(pattern)}, **paths}

    pinned: dict[str, str] = {}
    if env and env.torch:
        pinned = links(companions(own), plain_names(own, torch_major))
        if (torch := env.distributions.get("torch")) and torch.info.is_dir():
            site = os.path.realpath(torch.info.parent)
            pinned = {
                name: f"{site}/{torch.info.name}/../{os.path.relpath(_real(path), site)}"
                for name, path in pinned.items()
            }

    plain = plain_names({**from_toolkit, **own}, major)
    # Old bitsandbytes takes any one of the libcudart.so files on the path, so there must be only one.
    runtime = plain.pop(RUNTIME, "")
    expected: list[dict[str, Path]] = [{}, {}, {}]
    for library in known.values() if env else ():
        assert env
        expected[0][library.soname] = env.site / "torch/lib" / library.soname
        if max(library.majors) >= FIRST_SHARED_WHEELS:
            shared = (
                torch_major
                if torch_major in library.majors and torch_major >= FIRST_SHARED_WHEELS
                else max(library.majors)
            )
            expected[1][library.soname] = env.site / f"nvidia/cu{shared}/lib" / library.soname
        expected[2][library.soname] = env.site / "nvidia" / library.wheel / "lib" / library.soname

    # A toolkit's copy stays behind the env's as a reserve, but never completes a family that the env has part of.
    families = {known[name].family for name in own}
    last = {name: path for name, path in from_toolkit.items() if name in own or known[name].family not in families}
    last.update({name: path for name, path in own.items() if not (env and path.is_relative_to(env.site))})
    # Another major gets only the names that are left, and no plain one.
    families |= {known[name].family for name in from_toolkit}
    left = {name: path for name, path in of_other_majors.items() if known[name].family not in families}
    rest = links(companions(left), {}) | links(companions(last), plain)
    if runtime and RUNTIME not in pinned:
        rest[RUNTIME] = str({**last, **own}[runtime])
    found = dict(zip(LINK_FOLDERS, [pinned, *(links(paths, plain) for paths in expected), rest], strict=True))
    for folder, named in _nvvm_links(env, toolkit, major).items():
        found[folder].update(named)
    return found


def _nvvm_links(env: Env | None, toolkit: Path, major: int) -> dict[str, dict[str, str]]:
    """Return links to the compiler library that numba opens. Its soname is the same in every CUDA release."""
    own = toolkit / "nvvm/lib64"
    names = [name for name in files.listdir(own) if re.fullmatch(r"libnvvm\.so(\.\d+)?", name)]
    found = {LINK_FOLDERS[-1]: {name: str(own / name) for name in names}}
    if env and names:
        shared = f"{env.site}/nvidia/cu{max(major, FIRST_SHARED_WHEELS)}/lib"
        found[LINK_FOLDERS[2]] = dict.fromkeys(names, f"{shared}/{names[-1]}")
        found[LINK_FOLDERS[3]] = dict.fromkeys(names, f"{env.site}/nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so")
    return found


def further_sites(prefix: Prefix, env: Env | None) -> dict[str, str]:
    """Return links to where wheels can arrive besides the env's site-packages: under a later Python, or in a base."""
    later = {
        name: prefix.path / "lib" / python / "site-packages" for name, python in zip(LATER_SITES, PYTHONS, strict=True)
    }
    found = {name: str(site) for name, site in later.items() if not (env and site.exists())}
    bases = [site for site in env.sites if site.resolve() != env.site.resolve()] if env else []
    return found | {f"{name}/nvidia": str(site / "nvidia") for name, site in zip(BASE_SITES, bases, strict=False)}


def _real(path: str) -> str:
    """Return `path` with its folder resolved. The last part may be a link that is meant to be followed later."""
    folder, name = os.path.split(path)
    return f"{os.path.realpath(folder)}/{name}"
