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


def find(chosen: str | None) -> Prefix:
    if chosen is not None:
        if not chosen.strip():
            raise UsageError("bad-prefix", "--prefix is empty", "give the env's folder, or leave the option out")
        return Prefix(chosen)
    folder = Path.cwd()
    if (folder / MANIFEST).exists():
        from cudaenv.project import manifest

        if named := manifest.read(folder / MANIFEST).prefix:
            return Prefix(named)
    from cudaenv.project import trainers

    trainer = trainers.identify(folder)
    candidates = list(filter(is_env, trainers.moved_envs(folder)))
    candidates = candidates or [folder / name for name in trainer["envs"] if is_env(folder / name)]
    candidates = list({path.resolve(): path for path in candidates}.values())
    if len(candidates) > 1:
        names = [os.path.relpath(path) for path in candidates]
        message = f"this folder has several envs: {', '.join(names)}"
        raise CudaenvError("ambiguous-prefix", message, f"name the one that you use: --prefix {names[0]}")
    if candidates:
        return Prefix(candidates[0])
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "_CUDAENV_PREFIX"):
        if (active := os.environ.get(variable)) and not is_conda_base(Path(active)):
            return Prefix(active)
    hint = "name one with --prefix DIR (it is made if absent), or activate one; conda's base is never taken unasked"
    if trainer["name"]:
        hint = f"let {trainer['name']} make its env first (`{trainer['setup']}`), or {hint}"
    raise CudaenvError("no-prefix", "found no env in this folder, and none is active", hint)
