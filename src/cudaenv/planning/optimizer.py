"""The part of a plan that makes bitsandbytes load a binary that works: its release, its imports and the binary."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaenv.actions.binaries import PlaceBinaries, RemoveBinaries
from cudaenv.actions.files import PlaceFile
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.inside import placement
from cudaenv.journal.plan import Action
from cudaenv.model import libraries, torch_builds
from cudaenv.model.versions import numbers
from cudaenv.optimizer import accept, choice, package, rules
from cudaenv.optimizer import wheels as installers
from cudaenv.optimizer.package import NAME, Copy
from cudaenv.planning import wheels
from cudaenv.probe.python import Env, why_no_cuda_torch
from cudaenv.probe.snapshot import Snapshot


class OptimizerPlan(NamedTuple):
    release: str = ""
    binary: str = ""  # the file that the loader will open
    actions: Sequence[Action] = ()
    notes: Sequence[str] = ()
    installs: str = ""  # the release that it takes from the index, which the lock then records
    error: CudaenvError | None = None


def _release(snapshot: Snapshot, env: Env, exact: str, pin: str) -> str:
    """Return `exact`, else the installed release, else the newest within `pin` that suits the env."""
    if exact:
        return exact
    copy = package.find(env)
    return copy.release if copy else choice.choose_release(env, snapshot.machine.capabilities, pin)


def sonames(snapshot: Snapshot, exact: str = "", pin: str = "") -> list[str]:
    """Return the CUDA libraries that bitsandbytes links, whether it is installed or about to be."""
    env = snapshot.env
    if env and env.cuda:
        with suppress(CudaenvError):  # `plan` reports it
            linked = rules.of(_release(snapshot, env, exact, pin)).libraries
            return [soname for name in linked if (soname := libraries.main_soname(name, env.cuda[0]))]
    return []


def plan(
    snapshot: Snapshot, client: Client, exact: str = "", pin: str = "", given: Path | None = None
) -> OptimizerPlan:
    """Plan for the release `exact`, which replaces any other, and for the user's own binary if one is `given`."""
    env, release = snapshot.env, ""
    if env is None or why_no_cuda_torch(env):
        return OptimizerPlan(notes=[why_no_cuda_torch(env)] if env else [])
    try:
        release = _release(snapshot, env, exact, pin)
        return _plan_release(snapshot, client, env, release, given)
    except CudaenvError as error:
        return OptimizerPlan(release, error=error)


def not_asked_for() -> OptimizerPlan:
    return OptimizerPlan(notes=["the project does not name it; `cudaenv optimizer` installs it"])


def _plan_release(snapshot: Snapshot, client: Client, env: Env, release: str, given: Path | None) -> OptimizerPlan:
    prefix, repair, imported = snapshot.prefix, snapshot.state["repair"], package.find(env)
    choice.check_importable(release, env, snapshot.machine.capabilities, f"bitsandbytes {release} cannot work here")
    must_install = imported is None or rules.parse_release(imported.release) != rules.parse_release(release)
    if imported and not must_install:
        copy, present = imported, package.own_binaries(prefix, imported, repair)
    else:
        _check_replaceable(env, imported)
        client.hold_cache()
        copy = package.at(installers.fetch(env, release, client.settings.offline))
        present = package.binaries(copy.folder)

    stored = package.store(prefix) / "given" / f"{copy.release}.so"
    found = _binaries(snapshot, client, env, copy, present, given or _if_usable(snapshot, env, copy, stored))
    actions: list[Action] = []
    if given and not placement.same(str(given), str(stored)):
        actions.append(PlaceFile(prefix.relative(stored), given, replaces=stored.exists()))
    is_placed = not must_install and _is_placed(snapshot, copy, found.placements)
    if repair and not is_placed:
        actions.append(RemoveBinaries(repair))
    # A venv can import its base's copy, which other envs use too. The venv then gets a copy of its own.
    is_shared = copy.info is not None and (copy.folder.is_symlink() or not prefix.contains(copy.folder))
    folder = copy.folder
    if must_install or (is_shared and found.placements and not is_placed):
        _check_replaceable(env, imported)
        actions += wheels.installation(snapshot, NAME, copy.release, unpacked=copy.info)
        folder = env.site / NAME
    for name in rules.missing_imports(release, env):
        actions += wheels.installation(snapshot, name, arguments=_import_arguments(env, name))
    if found.placements and not is_placed:
        displaced = package.store(prefix) / "displaced"  # RemoveBinaries has put these back by then
        moved = {path: copy.folder / path.name for path in found.placements.values() if path.parent == displaced}
        moved |= {given: stored} if given else {}
        actions.append(PlaceBinaries(folder, {name: moved.get(path, path) for name, path in found.placements.items()}))
    return OptimizerPlan(release, found.opened, actions, found.notes, copy.release if must_install else "")


def _check_replaceable(env: Env, copy: Copy | None) -> None:
    """Raise unless a copy installed in the env's own site-packages would be imported in place of `copy`."""
    sites = [site.resolve() for site in env.sites]
    own = env.site.resolve()
    if copy and not (copy.info and copy.folder.parent.resolve() in sites[sites.index(own) if own in sites else 0 :]):
        message = f"Python imports bitsandbytes from {copy.folder}, ahead of anything installed in the env"
        raise CudaenvError("bnb-source-shadow", message, "remove that copy or leave its folder, then try again")


def _if_usable(snapshot: Snapshot, env: Env, copy: Copy, binary: Path) -> Path | None:
    gpus = snapshot.machine.capabilities
    return binary if binary.exists() and not accept.fault(binary, rules.of(copy.release), env.cuda, gpus) else None


def _binaries(
    snapshot: Snapshot, client: Client, env: Env, copy: Copy, present: dict[str, Path], given: Path | None
) -> choice.Binaries:
    def fetch_wheel() -> Path:
        try:
            client.hold_cache()
            return installers.fetch(env, copy.release, client.settings.offline)
        except CudaenvError as error:
            message = f"{copy.folder} has no fitting binary, and no wheel of {copy.release} could be had"
            hint = "compile it with `cudaenv build`, or remove that copy and run `cudaenv optimizer`"
            raise CudaenvError("bnb-source-shadow", message, hint, error.cause) from None

    target = choice.Target(env, [gpu.capability for gpu in snapshot.machine.gpus], snapshot.variables)
    return choice.binaries(target, copy, present, given, fetch_wheel)


def _is_placed(snapshot: Snapshot, copy: Copy, placements: dict[str, Path]) -> bool:
    """Return whether the recorded repair is exactly `placements`, and is in place."""
    repair = snapshot.state["repair"]
    placed = package.placed_binaries(snapshot.prefix, copy, repair)
    if placed.keys() != placements.keys() or (repair and not placed):
        return False
    return all(
        placement.same(str(path), str(source))
        for name, source in placements.items()
        for path in (placed[name], copy.folder / name)
    )


def _import_arguments(env: Env, name: str) -> list[str]:
    """Return how to ask the installer for one of bitsandbytes' imports, so that it suits the env's numpy and torch."""
    assert env.torch
    if name not in ("numpy", "scipy"):
        return ["--only-binary=:all:", "--no-deps", name]
    if numpy := env.distributions.get("numpy"):
        limit = f"=={numpy.version}"
    else:
        limit = "<2" if numbers(env.torch.version) < torch_builds.FIRST_FOR_NUMPY_2 else ""
    return ["--only-binary=:all:", *([name] if name != "numpy" else []), f"numpy{limit}"]
