"""The env that a trainer's launcher enters (`recipes/trainers.toml`). Its scripts are read, never run."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from cudaenv.probe import project_files
from cudaenv.probe.project_files import is_env

Trainer = dict[str, Any]


def lines(path: Path) -> list[str]:
    """Return the file's lines without comments."""
    return [re.sub(r"(^|\s)#.*", "", line) for line in project_files.text(path).splitlines()]


def envs(folder: Path, trainer: Trainer) -> dict[str, Path]:
    """Return those of the trainer's envs that exist, by their usual names, wherever the user has moved them."""
    moved = {name: _variable(folder, trainer, variable) for name, variable in trainer.get("moved_by", {}).items()}
    places = {name: folder / os.path.expanduser(moved.get(name) or name) for name in trainer["envs"]}
    return {name: place for name, place in places.items() if is_env(place)}


def envs_in_use(folder: Path, trainer: Trainer) -> list[Path]:
    """Return the env that each of the trainer's launchers would enter from this shell."""
    found = envs(folder, trainer)
    rule = trainer.get("active")
    # A checkout that only has another launcher's env is run with that launcher.
    if rule and (rule["instead_of"] in found or not found) and (active := _active_env(folder, rule)):
        found[rule["instead_of"]] = active
    if len(found) > 1 and "conda" in trainer:
        uses_conda = _uses_conda(folder, trainer["conda"])
        return [place for name, place in found.items() if (name == trainer["conda"]["env"]) == uses_conda]
    return list(found.values())[: 1 if trainer.get("takes_first") else None]


def _variable(folder: Path, trainer: Trainer, name: str) -> str:
    """Return a variable's value after the launcher has read the user's settings file."""
    value = os.environ.get(name, "")
    for line in lines(folder / trainer["settings"]) if "settings" in trainer else []:
        if match := re.fullmatch(rf"""\s*(?:export\s+)?{name}=(["']?)(.*)\1\s*""", line):
            value = os.path.expandvars(match[2])
    return value


def _active_env(folder: Path, rule: dict[str, str]) -> Path | None:
    """Return the active env if the launcher stays in it."""
    if not (active := os.environ.get(rule["variable"])):
        return None
    script = "\n".join(lines(folder / rule["launcher"]))
    if "activate" in script and rule["variable"] not in script:  # an older release, which always enters its own env
        return None
    # It runs the first Python on PATH, so a venv that was activated on top of a conda env wins.
    stacked = {f"{path}/bin": path for path in (active, os.environ.get("VIRTUAL_ENV")) if path}
    return Path(next((stacked[entry] for entry in os.get_exec_path() if entry in stacked), active))


def _uses_conda(folder: Path, rule: dict[str, Any]) -> bool:
    import shutil

    default = re.search(rf"\$\{{{rule['unless']}:-(\w+)\}}", project_files.text(folder / rule["launcher"]))
    prefers_venv = os.environ.get(rule["unless"]) or (default[1] if default else "true")
    program = next(filter(None, map(os.environ.get, rule["program"])), "conda")
    return prefers_venv != "true" and shutil.which(program) is not None
