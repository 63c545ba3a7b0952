"""What activation does to the environment, as data. `sh` and `fish` render it; `apply` performs it.

An activation records how to undo itself in `_CUDAENV_*` variables, so any of the three can undo any other, and what
Python's start-up hook did. Every value names one toolkit's view, never `current`, so a program keeps its toolkit.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cudaenv.inside import startup
from cudaenv.model import recipes
from cudaenv.model.platform import PLATFORM

# The start-up hook can import nothing of ours, so what it shares with activation is defined there.
PREFIX, VIEW, SWITCH = startup.PREFIX, startup.VIEW, startup.SWITCH
UNSET, SET, SETTINGS, NVCC, old = startup.UNSET, startup.SET, startup.SETTINGS, startup.NVCC, startup.old
DEFAULTS, given = (*startup.COMPILERS, *startup.ARCHITECTURES), startup.given
SHELL = "_CUDAENV_SHELL"  # the process id of the interactive shell that follows `use`
# A bash script reads this file first, and so can leave the env too. bash expands the value, so it holds no path.
BASH_HOOK = "etc/cudaenv/script.bash"
BASH_ENV, BASH_ENV_VALUE = "BASH_ENV", f"${{{PREFIX}-}}/{BASH_HOOK}"
# The variables by which venvs and conda say which env is active.
ACTIVE_ENVS = ("VIRTUAL_ENV", "CONDA_PREFIX")
DIRENV = "DIRENV_DIR"  # while this is set, direnv will put earlier variables back, so a shell keeps watching

# In search order; `links` says what each holds.
LINK_FOLDERS = ("run/1-torch", "run/2-torch-lib", "run/3-wheels-shared", "run/4-wheels", "run/5-toolkit")
PYTHONS = (*(f"python3.{minor}" for minor in range(8, 20)), *(f"python3.{minor}t" for minor in range(13, 20)))
# Further places for NVIDIA's wheels: the site-packages of a Python that comes later, and those of a venv's base.
LATER_SITES = tuple(f"run/0-{python}" for python in PYTHONS)
BASE_SITES = tuple(f"run/4-wheels-base-{number}" for number in range(1, 5))
# An older nvJitLink breaks torch, so a site's folder for it is on the path even before its wheel arrives.
EARLY_WHEEL = "nvjitlink"
# The list entries that are ours, in any prefix. Hooks of format 1 made those under `current`.
OURS = (
    "*/opt/cudaenv/current/run/*",
    "*/opt/cudaenv/views/*/run/*",
    "*/opt/cudaenv/current/bin",
    "*/opt/cudaenv/views/*/bin",
)


class Search(NamedTuple):
    name: str
    folders: tuple[str, ...]  # of the view; a site stands for its wheels' folders, if it exists
    extra: str  # a folder to put after those, if it exists and is not first already; relative to the prefix


SEARCHES = (
    # kohya_ss adds WSL's driver folder only to an empty LD_LIBRARY_PATH, so whoever fills the variable must add it.
    Search("LD_LIBRARY_PATH", tuple(sorted((*LINK_FOLDERS, *LATER_SITES, *BASE_SITES))), PLATFORM.wsl_folder),
    Search("PATH", ("bin",), "bin"),
)


def added(name: str) -> str:
    return f"_CUDAENV_{name}_ADDED"


def records() -> list[str]:
    """Return the names of all the variables that an activation keeps for itself."""
    lists = [search.name for search in SEARCHES]
    return [PREFIX, VIEW, SHELL, *map(old, (*SETTINGS, BASH_ENV, *lists)), *map(added, lists), *map(given, DEFAULTS)]


def is_site(folder: str) -> bool:
    return folder in LATER_SITES or folder in BASE_SITES


def wheel_names() -> list[str]:
    """Return the folders under a site's `nvidia` that can hold CUDA's libraries, in search order."""
    known = recipes.load("libraries")
    return [*known["shared_wheels"], *sorted({library["wheel"] for library in known["library"]})]


def entries(view: Path, search: Search) -> list[str]:
    """Return what a view puts at the front of a list."""
    found = []
    for folder in search.folders:
        if not is_site(folder):
            found.append(f"{view}/{folder}")
        elif os.path.isdir(f"{view}/{folder}"):
            paths = {wheel: f"{view}/{folder}/nvidia/{wheel}/lib" for wheel in wheel_names()}
            found += [path for wheel, path in paths.items() if wheel == EARLY_WHEEL or os.path.isdir(path)]
    return found


def undo(environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` without any activation. What the user has changed since then stays."""
    env = dict(environ)
    startup.withdraw_defaults(env)
    values = {name: env.get(VIEW, "") + suffix for name, suffix in SETTINGS.items()}
    for name, value in {**values, BASH_ENV: BASH_ENV_VALUE}.items():
        before = env.get(old(name), "")
        if before and env.get(name) == value:
            del env[name]
            if before != UNSET:
                env[name] = before.removeprefix(SET)
    ours = re.compile("|".join(pattern.replace("*", ".*") for pattern in OURS), re.DOTALL)
    for name, _, _ in SEARCHES:
        if name in env:
            kept = [entry for entry in env[name].split(":") if not ours.fullmatch(entry)]
            if (extra := env.get(added(name))) in kept:
                kept.remove(extra)
            env[name] = ":".join(kept)
            if not env[name] and env.get(old(name)) == UNSET:
                del env[name]
    for name in records():
        env.pop(name, None)
    return env


def without_cudaenv(environ: Mapping[str, str]) -> dict[str, str]:
    """Return `environ` with no activation, and with Python's start-up hook turned off."""
    return {**undo(environ), SWITCH: "0"}


def apply(environ: Mapping[str, str], prefix: Path, view: Path) -> dict[str, str]:
    env = undo(environ)
    startup.set_toolkit(env, str(prefix), str(view))
    for search in SEARCHES:
        name, extra = search.name, str(prefix / search.extra)
        env[old(name)] = SET if name in env else UNSET
        front, rest = entries(view, search), env.get(name, "")
        if os.path.isdir(extra) and rest.partition(":")[0] != extra:
            env[added(name)] = extra
            front.append(extra)
        env[name] = ":".join([*front, rest] if rest else front)
    return env
