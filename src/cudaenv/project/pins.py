"""What the project declares for the env: which files count, in which order, and what they say of bitsandbytes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from cudaenv import events
from cudaenv.model.versions import Version, numbers
from cudaenv.probe import project_files
from cudaenv.probe.project_root import DEPENDENCY_FILES, trainer_in
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import envs, pixi
from cudaenv.project.dependencies import conda, locks, pip, pyproject
from cudaenv.project.dependencies.listing import Listing
from cudaenv.project.trainers import Trainer

Reader = Callable[[Listing, Path], None]

OPTIMIZER = "bitsandbytes"
# By the file's name, else by its suffix.
READERS: dict[str, Reader] = {
    "uv.lock": locks.read_uv,
    "poetry.lock": locks.read_poetry,
    "pdm.lock": locks.read_standard,
    "pylock.toml": locks.read_standard,
    "Pipfile.lock": locks.read_pipenv,
    "pixi.lock": conda.read_pixi_lock,
    "pixi.toml": conda.read_pixi_manifest,
    "pyproject.toml": pyproject.read,
    "uv.toml": pyproject.read_uv_settings,
    "Pipfile": pyproject.read_pipfile,
    "setup.cfg": pip.read_setup_cfg,
    "setup.py": pip.read_setup_py,
    ".yml": conda.read_environment,
    ".yaml": conda.read_environment,
    ".py": pip.read_script,
    ".sh": pip.read_script,
}
CONDA_FILES = ("pixi.lock", "pixi.toml", "environment.yml", "environment.yaml")


def read(snapshot: Snapshot) -> list[Listing]:
    """Return what each of the project's files declares, the one that counts most first."""
    listings = [_read(snapshot, name, events.listener.warn) for name in _names(snapshot)]
    manifests = [listing for listing in listings if listing.name in ("pyproject.toml", "pixi.toml")]
    return [
        listing
        for listing in listings
        if not (listing.name.endswith(".lock") and any(_is_stale(listing, manifest) for manifest in manifests))
    ]


def optimizer_pin(listings: list[Listing]) -> str | None:
    """Return the project's version specifier for bitsandbytes: empty for any version, None if it is not named."""
    named = [dependency for listing in listings for dependency in listing.named(OPTIMIZER)]
    limits = [limit for listing in listings for limit in listing.constraints if limit.name == OPTIMIZER]
    return next((str(found.specifier) for found in [*named, *limits] if found.specifier), "") if named else None


def torch_pin(listings: list[Listing]) -> Version:
    """Return the release of torch that the project fixes, such as (2, 1) for `torch==2.1.*`; empty if it fixes none."""
    for listing in listings:
        for dependency in listing.named("torch") + listing.named("pytorch"):
            for clause in dependency.specifier:
                release = numbers(clause.version)
                if len(release) > 1 and (clause.operator.startswith("==") or (clause.operator == "~=" and release[2:])):
                    return release[:2]
    return ()


def files_read(snapshot: Snapshot) -> Iterator[Path]:
    """Yield every path whose presence or content can change what `read` returns."""
    trainer = trainer_in(snapshot.folder)
    names = [*_preferred(snapshot, trainer), *trainer.get("old_driver", {}).get("pins", []), *trainer["pins"]]
    for name in names + _in_working_folder(snapshot):
        if name.endswith(".lock"):  # it is slow to parse, and includes no other file
            yield snapshot.folder / name
        else:
            yield from _read(snapshot, name, lambda warning: None).files


def patterns_read(folder: Path) -> list[str]:
    """Return the patterns whose matches `read` takes."""
    return [str(folder / name) for name in trainer_in(folder)["pins"] if "*" in name]


def variables_read(folder: Path) -> list[str]:
    """Return the names of the variables that can change what `read` returns."""
    trainer = trainer_in(folder)
    names = [name.removeprefix("$") for name in trainer["pins"] if name.startswith("$")]
    return [*names, trainer["pins_from"]] if "pins_from" in trainer else names


def _names(snapshot: Snapshot) -> list[str]:
    trainer = trainer_in(snapshot.folder)
    names = _preferred(snapshot, trainer)
    if "old_driver" in trainer and not snapshot.machine.runs(trainer["old_driver"]["cuda"]):
        names += trainer["old_driver"]["pins"]
    names += trainer["pins"]
    if local := _in_working_folder(snapshot):
        is_roots_env = snapshot.prefix.path.resolve() in [env.resolve() for env in envs.own(snapshot.folder)]
        names = names + local if is_roots_env else local + names
    return list(dict.fromkeys(names))


def _in_working_folder(snapshot: Snapshot) -> list[str]:
    """Return the files of a subfolder that the user is in, such as one of a repository's examples."""
    subfolder = snapshot.working_folder.relative_to(snapshot.folder)
    return [str(subfolder / name) for name in DEPENDENCY_FILES] if subfolder.parts else []


def _preferred(snapshot: Snapshot, trainer: Trainer) -> list[str]:
    """Return the files that come first, because the user named them or because this kind of env is made from them."""
    names = list(filter(None, [snapshot.variables.get(trainer.get("pins_from", ""))]))
    if snapshot.prefix.path.resolve() == envs.uv_env(snapshot.folder).resolve():
        names += trainer.get("uv_pins", [])
    if os.path.isdir(snapshot.prefix.path / "conda-meta"):
        names += CONDA_FILES
    return names


def _paths(folder: Path, name: str) -> list[Path]:
    return sorted(folder.glob(name)) if name in trainer_in(folder)["pins"] and "*" in name else [folder / name]


def _read(snapshot: Snapshot, name: str, warn: Callable[[str], None]) -> Listing:
    prefix = snapshot.prefix.path
    env_name = prefix.name if prefix.parent.name == "envs" and pixi.is_workspace(snapshot.folder) else pixi.DEFAULT
    listing = Listing(name, snapshot.env.version if snapshot.env else (), env_name)
    if name.startswith("$"):
        pip.search_text(listing, snapshot.variables.get(name.removeprefix("$"), ""))
        return listing
    for path in _paths(snapshot.folder, name):
        if not os.path.isfile(path):
            listing.files.append(path)
            continue
        try:
            (READERS.get(path.name) or READERS.get(path.suffix, pip.read_requirements))(listing, path)
        except (OSError, ValueError, SyntaxError, RecursionError, TypeError, AttributeError, KeyError) as error:
            is_misshapen = isinstance(error, TypeError | AttributeError | KeyError)
            cause = "an entry is missing or has the wrong type" if is_misshapen else error
            warn(f"{name} is damaged ({cause}), so its pins may be missed; correct it, or name the version yourself")
            listing.declares_any = True
            pip.search_text(listing, project_files.text(path))
    return listing


def _is_stale(lock: Listing, manifest: Listing) -> bool:
    """Return whether the manifest has been edited to exclude the locked torch or bitsandbytes."""
    for name in ("torch", OPTIMIZER):
        locked = [found.exact_version for found in lock.named(name) if found.exact_version]
        wanted = [found.specifier for found in manifest.named(name)]
        if locked and wanted and not any(any(specifier.filter(locked, prereleases=True)) for specifier in wanted):
            return True
    return False
