"""Where poetry keeps a project's env, worked out from its settings: starting poetry takes most of a second."""

from __future__ import annotations

import os
import re
from pathlib import Path

from cudaenv.probe.project_files import has_any, has_tool, is_env, table, toml
from cudaenv.system import files


def is_project(folder: Path) -> bool:
    if has_any(folder, "poetry.lock", "poetry.toml"):
        return True
    return not has_any(folder, "uv.lock", "pixi.lock") and has_tool(folder, "poetry")


def envs(folder: Path) -> list[Path]:
    """Return the project's `.venv`, else the env chosen with `poetry env use`, else its envs for every Python."""
    if is_env(folder / ".venv") and _setting(folder, "virtualenvs.in-project").lower() in ("", "true", "1"):
        return [folder / ".venv"]
    parent = _envs_folder(folder)
    if not (names := files.listdir(parent)):
        return []
    pattern = re.escape(f"{_env_name(folder)}-py") + (re.escape(_chosen_python(folder)) or r"[\d.]+t?")
    return [parent / name for name in names if re.fullmatch(pattern, name) and is_env(parent / name)]


def prefers_active_env(folder: Path) -> bool:
    """Return whether poetry would use an active env, as it does until one is chosen with `poetry env use`."""
    is_active = bool(os.environ.get("VIRTUAL_ENV", os.environ.get("CONDA_PREFIX")))
    return is_active and os.environ.get("CONDA_DEFAULT_ENV") != "base" and not _chosen_python(folder)


def _chosen_python(folder: Path) -> str:
    choices = toml(_envs_folder(folder) / "envs.toml")
    return str(table(choices, _env_name(folder)).get("minor", "")) if choices else ""


def _env_name(folder: Path) -> str:
    """Return the name of the project's envs, without the Python version that ends it."""
    import base64
    import hashlib

    content = toml(folder / "pyproject.toml")
    name = table(content, "project").get("name") or table(content, "tool", "poetry").get("name") or "non-package-mode"
    normalized = re.sub(r"[-_.]+", "-", str(name)).lower().replace(" ", "_")
    digest = hashlib.sha256(os.fsencode(os.path.realpath(folder))).digest()
    return f"{normalized[:42]}-{base64.urlsafe_b64encode(digest).decode()[:8]}"


def _envs_folder(folder: Path) -> Path:
    cache = _setting(folder, "cache-dir") or _user_folder("XDG_CACHE_HOME", "~/.cache")
    data = _setting(folder, "data-dir") or os.environ.get("POETRY_HOME")
    path = _setting(folder, "virtualenvs.path") or "{cache-dir}/virtualenvs"
    path = path.replace("{cache-dir}", cache)
    path = path.replace("{data-dir}", data or _user_folder("XDG_DATA_HOME", "~/.local/share"))
    return folder / os.path.expanduser(path)


def _setting(folder: Path, name: str) -> str:
    """Return a setting from its variable, else from the project's poetry.toml, else from the user's config.toml."""
    if value := os.environ.get("POETRY_" + re.sub(r"[.-]", "_", name).upper()):
        return value
    *tables, key = name.split(".")
    config = os.environ.get("POETRY_CONFIG_DIR") or _user_folder("XDG_CONFIG_HOME", "~/.config")
    found = (table(toml(path, key), *tables) for path in (folder / "poetry.toml", Path(config, "config.toml")))
    return next((str(settings[key]) for settings in found if key in settings), "")


def _user_folder(variable: str, default: str) -> str:
    """Return one of poetry's XDG folders. Importing platformdirs for it would slow down `run`."""
    return os.path.join(os.environ.get(variable) or os.path.expanduser(default), "pypoetry")
