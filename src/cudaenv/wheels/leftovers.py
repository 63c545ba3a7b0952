"""NVIDIA's wheels that only the old torch needed. Left in place, they would overlap the new torch's."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from cudaenv.model import libraries
from cudaenv.probe import installed, package_binaries
from cudaenv.probe.python import Env

CAME_WITH_TORCH = ("nvidia-", "cuda-", "triton", "pytorch-triton")


def find(env: Env, needed: Collection[str], major: int) -> list[str]:
    """Return those that can go, once torch is for this CUDA `major` and takes the distributions `needed`."""
    required = {name: installed.required_names(found.info) for name, found in env.distributions.items()}
    old = _reached(["torch"], required, lambda name: name.startswith(CAME_WITH_TORCH)) - {"torch", *needed}
    old |= {"pytorch-triton"} & env.distributions.keys() if "triton" in needed else set()  # the same files
    old = {name for name in old if env.distributions[name].info.parent == env.site}
    if not old:
        return []
    sonames = _used_without_torch(env, major)
    in_use = [
        name for name in old if any(installed.record(env.distributions[name].info, f"/{soname},") for soname in sonames)
    ]
    others = [name for name in env.distributions if name not in old and name not in needed]
    return sorted(old - _reached([*others, *in_use], required, old.__contains__))


def _reached(starts: Iterable[str], required: dict[str, set[str]], follows: Callable[[str], bool]) -> set[str]:
    found = [name for name in starts if name in required]
    for name in found:
        found += [other for other in required[name] if other in required and follows(other) and other not in found]
    return set(found)


def _used_without_torch(env: Env, major: int) -> set[str]:
    """Return the libraries that packages such as CTranslate2 use, and that the new torch's wheels will not have."""
    known, names = libraries.known(), set()
    for package in (package for package in package_binaries.in_env(env) if not package.uses_torch):
        for path, binary in package.binaries.items():
            names |= {*binary.needed, *package.opened_later(path)}
    return {name for name in names if name in known and (major not in known[name].majors or name.endswith(".so.8"))}


def rivals(env: Env, names: Iterable[str]) -> list[str]:
    """Return the wheels of another CUDA major that share files with those of `names`, and that nothing requires."""
    stems = {name[:-2] for name in names if name.startswith("nvidia-")}
    found = [name for name in env.distributions if name[:-2] in stems and name not in names]
    dependents = installed.dependents(env.site, found) if found else {}
    return [name for name in found if all(info.startswith("nvidia_") for info in dependents[name])]
