"""Which prefix a command means."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv import events
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.model.prefix import Prefix
from cudaenv.probe import project_root
from cudaenv.probe.project_files import is_env
from cudaenv.system import files

MANIFEST, LOCK = project_root.MANIFEST, "cudaenv.lock"


def is_conda_base(path: Path) -> bool:
    root = os.environ.get("MAMBA_ROOT_PREFIX")
    return (path / "condabin").is_dir() or bool(root and os.path.realpath(root) == os.path.realpath(path))


def active_env() -> Path | None:
    active = [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")]
    if "_CUDAENV_PATH_OLD" in os.environ:  # activation sets it; the start-up hook of cudaenv's own Python does not
        active.append(os.environ.get("_CUDAENV_PREFIX"))
    return next((Path(path) for path in active if path and not is_conda_base(Path(path))), None)


def find(chosen: str | None) -> Prefix:
    """Return the prefix given with --prefix, else the project's, else the active env."""
    if chosen is not None and not chosen.strip():
        raise UsageError("bad-prefix", "--prefix is empty", "give the env's folder, or leave the option out")
    prefix = Prefix(chosen or _implied(Path.cwd()))
    prefix.check_not_inside_env()
    if chosen and not os.path.lexists(prefix.path):
        _warn_of_similar_env(prefix.path)
    return prefix


def _implied(working_folder: Path) -> Path:
    folder = project_root.find(working_folder)
    if (folder / MANIFEST).exists():
        from cudaenv.project import manifest

        if named := manifest.read(folder / MANIFEST).prefix:
            return folder / os.path.expanduser(named)
    from cudaenv.project import envs

    active = active_env()
    if active and folder != working_folder and not project_root.owns_subfolders(folder):
        return active
    found = envs.in_use(folder, active)
    if base := next(filter(is_conda_base, found), None):
        name = project_root.trainer_in(folder)["name"] or "this project"
        message = f"{name} would run in conda's base env, {base}, which is never taken unasked"
        hint = f"run `conda deactivate` or activate another env; or, to change base, give --prefix {base}"
        raise CudaenvError("no-prefix", message, hint)
    if len(found) > 1:
        found = [path for path in found if active and path.resolve() == active.resolve()] or found
    if len(found) > 1:
        names = [_shown(path) for path in found]
        message = f"this project has several envs: {', '.join(names)}"
        raise CudaenvError("ambiguous-prefix", message, f"name the one that you use: --prefix {names[0]}")
    if found:
        return found[0]
    command = envs.setup_command(folder)
    owner = envs.project_of(active) if active and command else None
    if active and (owner is None or folder.resolve().is_relative_to(owner.resolve())):
        return active
    hint = "name one with --prefix DIR (it is made if absent), or activate one; conda's base is never taken unasked"
    if command:
        name = project_root.trainer_in(folder)["name"] or "the project"
        hint = f"let {name} make its env first (`{command}`), or {hint}"
    where = "this folder" if folder == working_folder else folder
    others = f"the active one belongs to {owner}" if owner else "none is active"
    raise CudaenvError("no-prefix", f"found no env in {where}, and {others}", hint)


def _warn_of_similar_env(missing: Path) -> None:
    """Name an env beside `missing`, or one of the project's, that the user may have meant."""
    import difflib

    from cudaenv.project import envs

    nearby = [missing.parent / name for name in files.listdir(missing.parent)]
    nearby += envs.own(project_root.find(Path.cwd()))
    by_name: dict[str, list[Path]] = {}
    for path in nearby:
        by_name.setdefault(path.name.lower(), []).append(path)
    similar = difflib.get_close_matches(missing.name.lower(), by_name, n=len(by_name) or 1)
    if meant := next((path for name in similar for path in by_name[name] if is_env(path)), None):
        events.listener.warn(f"{_shown(missing)} does not exist; did you mean the env {_shown(meant)}?")


def _shown(path: Path) -> str:
    """Return the shorter of the absolute path and the one from the working folder."""
    return min(os.path.relpath(path), str(path), key=len)
