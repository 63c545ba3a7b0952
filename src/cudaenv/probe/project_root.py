"""The root of the project that the working folder lies in."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cudaenv.model import recipes
from cudaenv.probe.project_files import has_any, has_tool, is_env, table, toml

MANIFEST = "cudaenv.toml"
# Only a project's root has these, while a pyproject.toml or a list of requirements can belong to one of its parts.
ROOT_FILES = (MANIFEST, "pixi.toml", "pixi.lock", "uv.lock", "poetry.lock", "poetry.toml")
DEPENDENCY_FILES = ("pyproject.toml", "requirements.txt", "environment.yml", "environment.yaml", "setup.py", "Pipfile")


def trainer_in(folder: Path) -> dict[str, Any]:
    """Return the entry of `recipes/trainers.toml` for a folder. That for any other folder has an empty name."""
    trainers: list[dict[str, Any]] = recipes.load("trainers")["trainer"]
    return next(trainer for trainer in trainers if all(has_any(folder, mark) for mark in trainer["marks"]))


def find(start: Path) -> Path:
    """Return the nearest folder at or above `start` that is a project's root, or else `start`."""
    if has_any(start, *ROOT_FILES):  # the usual case, for which nothing is parsed
        return start
    package = None  # the nearest folder that is a Python package
    fallback = None  # the nearest folder that lists dependencies
    left_repository = False
    for folder in _upwards(start):
        if not left_repository and has_any(folder, MANIFEST, "pixi.toml"):
            return folder
        if trainer_in(folder)["name"]:  # its extensions are packages and repositories of their own
            return folder
        if package and package in workspace_members(folder):
            return folder
        if left_repository:
            continue
        if has_tool(folder, "pixi") or (package is None and _is_root(folder, start)):
            return folder
        if package is None and _is_package(folder):
            package = folder
        if fallback is None and has_any(folder, *DEPENDENCY_FILES):
            fallback = folder
        left_repository = has_any(folder, ".git")
    return package or fallback or start


def owns_subfolders(folder: Path) -> bool:
    """Return whether a tool or a launcher uses this folder's env from its subfolders too."""
    is_managed = has_any(folder, *ROOT_FILES) or bool(trainer_in(folder)["name"]) or _is_package(folder)
    return is_managed or any(has_tool(folder, name) for name in ("uv", "poetry", "pixi"))


def workspace_members(folder: Path) -> list[Path]:
    """Return the members of the uv workspace that has its root in `folder`."""
    workspace = table(toml(folder / "pyproject.toml", "workspace"), "tool", "uv", "workspace")
    if not workspace:
        return []
    import glob

    def matching(key: str) -> set[Path]:
        patterns = workspace[key] if isinstance(workspace.get(key), list) else []
        return {folder / name for pattern in patterns for name in glob.glob(str(pattern), root_dir=folder)}

    return sorted(member for member in matching("members") - matching("exclude") if has_any(member, "pyproject.toml"))


def paths_read(start: Path) -> list[Path]:
    """Return the paths whose presence or content can change the root."""
    trainers = recipes.load("trainers")["trainer"]
    marks = {*ROOT_FILES, *DEPENDENCY_FILES, ".git", *trainers[-1]["envs"]}
    marks.update(trainer["marks"][0] for trainer in trainers if trainer["marks"])
    return [folder / name for folder in _upwards(start) for name in sorted(marks)]


def _upwards(start: Path) -> Iterator[Path]:
    """Yield `start` and its parents, short of those that hold unrelated things: the home folder, /tmp and /."""
    yield start
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for folder in () if start == home else start.parents[:-1]:
        if folder == home or not os.access(folder, os.X_OK) or folder.stat().st_mode & stat.S_ISVTX:
            return
        yield folder


def _is_root(folder: Path, start: Path) -> bool:
    if has_any(folder, *ROOT_FILES):
        return True
    holds_env = any(is_env(folder / name) for name in trainer_in(folder)["envs"])
    if holds_env and (folder == start or has_any(folder, ".git", *DEPENDENCY_FILES)):
        return True
    return has_tool(folder, "poetry") or bool(workspace_members(folder))


def _is_package(folder: Path) -> bool:
    return "project" in toml(folder / "pyproject.toml", "project")
