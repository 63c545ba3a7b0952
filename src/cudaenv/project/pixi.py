"""Where pixi keeps a workspace's envs."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv.probe.project_files import has_any, has_tool, is_env
from cudaenv.system import files

DEFAULT = "default"


def is_workspace(folder: Path) -> bool:
    return has_any(folder, "pixi.toml", "pixi.lock") or has_tool(folder, "pixi")


def envs(folder: Path) -> list[Path]:
    """Return the installed envs. With `detached-environments`, pixi leaves a link to the folder that holds them."""
    parent = folder / ".pixi/envs"
    parent = Path(os.path.realpath(parent)) if os.path.islink(parent) else parent
    found = [parent / name for name in files.listdir(parent) if is_env(parent / name)]
    return found if found and is_workspace(folder) else []


def envs_in_use(folder: Path) -> list[Path]:
    """Return the env of this workspace's `pixi shell`, else the default one, else all that are installed."""
    installed = envs(folder)
    shell_root = os.environ.get("PIXI_PROJECT_ROOT") or folder
    named = os.environ.get("PIXI_ENVIRONMENT_NAME") if os.path.realpath(shell_root) == str(folder) else None
    if named:
        return [env for env in installed if env.name == named]
    active = [env for env in installed if str(env) == os.environ.get("CONDA_PREFIX")]
    return active or [env for env in installed if env.name == DEFAULT] or installed
