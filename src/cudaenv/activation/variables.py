"""What activation does to the environment, as data. `sh` and `fish` render it; `apply` performs it.

An activation records how to undo itself in `_CUDAENV_*` variables, so any of the three can undo any other.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cudaenv.model.platform import PLATFORM

PREFIX, VIEW = "_CUDAENV_PREFIX", "_CUDAENV_VIEW"
UNSET, SET = "unset", "set:"
# In search order; `links` says what each holds.
LINK_FOLDERS = ("run/1-torch", "run/2-torch-lib", "run/3-wheels-shared", "run/4-wheels", "run/5-toolkit")
# The list entries that are ours, in any prefix.
OURS = (
    "*/opt/cudaenv/current/run/*",
    "*/opt/cudaenv/views/*/run/*",
    "*/opt/cudaenv/current/bin",
    "*/opt/cudaenv/views/*/bin",
)


class Setting(NamedTuple):
    name: str
    suffix: str  # follows the view's path
    when: str  # set only if the view has this: a CUDA_HOME with nothing in it would break builds that work


class Search(NamedTuple):
    name: str
    folders: tuple[str, ...]  # of the view
    extra: str  # a folder to put after those, if it exists and is not first already; relative to the prefix


SETTINGS = (
    Setting("CUDA_HOME", "", "lib64"),
    Setting("CUDA_PATH", "", "lib64"),
    Setting("CUDAToolkit_ROOT", "", "lib64"),
    Setting("CUDACXX", "/bin/nvcc", "bin/nvcc"),
)
# kohya_ss adds WSL's driver folder only to an empty LD_LIBRARY_PATH, so whoever fills the variable must add it.
SEARCHES = (Search("LD_LIBRARY_PATH", LINK_FOLDERS, PLATFORM.wsl_folder), Search("PATH", ("bin",), "bin"))


def old(name: str) -> str:
    return f"_CUDAENV_{name}_OLD"


def added(name: str) -> str:
    return f"_CUDAENV_{name}_ADDED"


def undo(environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` without any activation. What the user has changed since then stays."""
    env = dict(environ)
    view = env.pop(VIEW, "")
    env.pop(PREFIX, None)
    for name, suffix, _ in SETTINGS:
        before = env.pop(old(name), "")
        if before and env.get(name) == view + suffix:
            del env[name]
            if before != UNSET:
                env[name] = before.removeprefix(SET)
    ours = re.compile("|".join(pattern.replace("*", ".*") for pattern in OURS), re.DOTALL)
    for name, _, _ in SEARCHES:
        before, extra = env.pop(old(name), ""), env.pop(added(name), None)
        if name in env:
            entries = [entry for entry in env[name].split(":") if not ours.fullmatch(entry)]
            if extra in entries:
                entries.remove(extra)
            env[name] = ":".join(entries)
            if not env[name] and before == UNSET:
                del env[name]
    return env


def apply(environ: Mapping[str, str], prefix: Path, view: Path) -> dict[str, str]:
    env = {**undo(environ), PREFIX: str(prefix), VIEW: str(view)}
    for name, suffix, when in SETTINGS:
        if (view / when).exists():
            env[old(name)] = SET + env[name] if name in env else UNSET
            env[name] = f"{view}{suffix}"
    for name, folders, extra in SEARCHES:
        env[old(name)] = SET if name in env else UNSET
        entries = [f"{view}/{folder}" for folder in folders]
        rest = env.get(name, "")
        if os.path.isdir(prefix / extra) and rest.partition(":")[0] != str(prefix / extra):
            env[added(name)] = str(prefix / extra)
            entries.append(str(prefix / extra))
        env[name] = ":".join([*entries, rest] if rest else entries)
    return env
