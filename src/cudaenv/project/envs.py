"""The envs that belong to a project, and the one that its tools would use."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from cudaenv.probe.project_files import has_any, is_env
from cudaenv.probe.project_root import DEPENDENCY_FILES, ROOT_FILES, trainer_in
from cudaenv.project import pixi, poetry, trainers


def uv_env(folder: Path) -> Path:
    return folder / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def own(folder: Path) -> list[Path]:
    """Return the envs that a project's folder holds, or that its tools keep elsewhere."""
    return _distinct([*_by_name(folder), *pixi.envs(folder), *_of_poetry(folder)])


def in_use(folder: Path, active: Path | None) -> list[Path]:
    """Return the env that the project's launcher or package manager would use; several if nothing decides."""
    trainer = trainer_in(folder)
    if trainer["name"] and (found := trainers.envs_in_use(folder, trainer)):
        return _distinct(found)
    found = pixi.envs_in_use(folder)
    if has_any(folder, "uv.lock") and is_env(uv_env(folder)):
        found.append(uv_env(folder))
    if poetry.is_project(folder):
        if active and not found and poetry.prefers_active_env(folder):
            return [active]
        found += poetry.envs(folder)
    found = found or _by_name(folder)
    if found or has_any(folder, ".venv"):
        return _distinct(found)
    # poetry also serves projects that have no sign of it but an env in its cache.
    cached = _of_poetry(folder)
    return [] if cached and active and poetry.prefers_active_env(folder) else cached


def setup_command(folder: Path) -> str:
    """Return the command that makes the project's env; empty if there is no telling."""
    if command := trainer_in(folder)["setup"]:
        return str(command)
    if pixi.is_workspace(folder):
        return "pixi install"
    if poetry.is_project(folder):
        return "poetry install"
    return "uv sync" if has_any(folder, "uv.lock") else ""


def project_of(env: Path) -> Path | None:
    """Return the project whose folder holds `env`, if there is one."""
    folder = env.parents[2] if env.match(".pixi/envs/*") else env.parent
    return folder if has_any(folder, *ROOT_FILES, *DEPENDENCY_FILES) and folder != Path.home() else None


def _by_name(folder: Path) -> list[Path]:
    found = trainers.envs(folder, trainer_in(folder))
    if os.environ.get("UV_PROJECT_ENVIRONMENT") and has_any(folder, "pyproject.toml"):
        if is_env(uv_env(folder)):
            return [uv_env(folder)]
        found.pop(".venv", None)
    return list(found.values())


def _of_poetry(folder: Path) -> list[Path]:
    return poetry.envs(folder) if has_any(folder, "pyproject.toml") else []


def _distinct(paths: Iterable[Path]) -> list[Path]:
    return list({path.resolve(): path for path in paths}.values())
