"""Which prefix a command means."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv.errors import CudaenvError, UsageError
from cudaenv.model.prefix import Prefix

MANIFEST, LOCK = "cudaenv.toml", "cudaenv.lock"


def is_env(path: Path) -> bool:
    return any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta", "opt/cudaenv", "bin/python3"))


def is_conda_base(path: Path) -> bool:
    root = os.environ.get("MAMBA_ROOT_PREFIX")
    return (path / "condabin").is_dir() or bool(root and os.path.realpath(root) == os.path.realpath(path))


def own_envs(folder: Path) -> list[Path]:
    """Return the envs that a project's folder holds, or that its trainer was told to keep elsewhere."""
    from cudaenv.project import trainers

    found = list(filter(is_env, trainers.moved_envs(folder)))
    found = found or [folder / name for name in trainers.identify(folder)["envs"] if is_env(folder / name)]
    return list({path.resolve(): path for path in found}.values())


def active_env() -> Path | None:
    active = (os.environ.get(variable) for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "_CUDAENV_PREFIX"))
    return next((Path(path) for path in active if path and not is_conda_base(Path(path))), None)


def find(chosen: str | None) -> Prefix:
    """Return the prefix given with --prefix, else the project's, else the active env."""
    if chosen is not None and not chosen.strip():
        raise UsageError("bad-prefix", "--prefix is empty", "give the env's folder, or leave the option out")
    prefix = Prefix(chosen or _implied(Path.cwd()))
    prefix.check_not_inside_env()
    return prefix


def _implied(folder: Path) -> str | Path:
    if (folder / MANIFEST).exists():
        from cudaenv.project import manifest

        if named := manifest.read(folder / MANIFEST).prefix:
            return named
    envs = own_envs(folder)
    if len(envs) > 1:
        names = [os.path.relpath(path) for path in envs]
        message = f"this folder has several envs: {', '.join(names)}"
        raise CudaenvError("ambiguous-prefix", message, f"name the one that you use: --prefix {names[0]}")
    if found := envs[0] if envs else active_env():
        return found
    from cudaenv.project import trainers

    trainer = trainers.identify(folder)
    hint = "name one with --prefix DIR (it is made if absent), or activate one; conda's base is never taken unasked"
    if trainer["name"]:
        hint = f"let {trainer['name']} make its env first (`{trainer['setup']}`), or {hint}"
    raise CudaenvError("no-prefix", "found no env in this folder, and none is active", hint)
