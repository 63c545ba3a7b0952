"""The wheels for a new torch: the first suitable build that the indexes have, and what moves with it."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.model import torch_builds
from cudaenv.model.torch_builds import TorchBuild
from cudaenv.model.versions import dotted, numbers
from cudaenv.planning import torch_choice
from cudaenv.planning import wheel_sets as planned_sets
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe import installed
from cudaenv.probe.python import Distribution, Env, Torch, distributions_under, read_torch
from cudaenv.probe.snapshot import Snapshot
from cudaenv.wheels import leftovers, moves
from cudaenv.wheels.uv import Request, Unresolvable, Uv

MOST_TRIES = 12


class Chosen(NamedTuple):
    build: TorchBuild
    wheels: WheelSet
    stranded: dict[str, str]


def first_available(env: Env, client: Client, uv: Uv, builds: list[TorchBuild]) -> Chosen:
    errors = []
    for build in builds[:MOST_TRIES]:
        try:
            with events.listener.step(f"Resolving {build.title}"):
                return _resolved(env, client, uv, build)
        except Unresolvable as error:
            errors.append(error)
    hint = "check pip's or uv's indexes and constraints, and CUDAENV_TORCH_INDEX, or name another release"
    raise CudaenvError("unavailable", f"the indexes have no {builds[0].title} for this env", hint, errors[0].cause)


def _resolved(env: Env, client: Client, uv: Uv, build: TorchBuild) -> Chosen:
    specifiers, numpy = {"torch": f"==={build.version}"}, env.distributions.get("numpy")
    limits: tuple[str, ...] = ()
    if build.release < torch_builds.FIRST_FOR_NUMPY_2:
        # Packages of that time import pkg_resources.
        limits = ("numpy<2",) if "setuptools" in env.distributions else ("numpy<2", "setuptools<80")
        specifiers |= {"numpy": "<2"} if numpy and numbers(numpy.version) >= (2,) else {}
    companions = {
        name: torch_builds.companion_specifier(name, build.release, is_exact=not build.tag)
        for name in torch_builds.companions()
        if name in env.distributions and not installed.is_from_source(env.distributions[name].info)
    }
    # A companion can have one version number in several CUDA builds.
    forced = {"torch", *(companions if env.cuda != build.cuda else ())}
    found = moves.solve(env, uv, Request(specifiers, build.tag, limits), companions, forced)
    found.reasons.update({"numpy": "torch before 2.3 needs NumPy 1"} if "numpy" in specifiers else {})
    removed = leftovers.find(env, found.needed, build.cuda[0])
    return Chosen(build, planned_sets.of(env, client, uv, found, removed, build.tag, "torch"), found.stranded)


def afterwards(env: Env, build: TorchBuild, wheels: WheelSet) -> Env:
    """Return the env as far as it can be known before the swap."""
    kept = {
        name: found for name, found in env.distributions.items() if name not in {swap.name for swap in wheels.swaps}
    }
    new = {
        name: Distribution(version, env.site / f"{name}-{version}.dist-info")
        for name, version in wheels.versions.items()
    }
    return env._replace(torch=Torch(env.site / "torch", build.version, build.cuda), distributions=kept | new)


def check_device_code(snapshot: Snapshot, build: TorchBuild, source: Path) -> None:
    """Hold the downloaded torch against what the data says of it."""
    torch = read_torch(distributions_under(source)["torch"].info.parent / "torch")
    hint = "nothing was changed; name another release or --cuda"
    if not torch.cuda or not snapshot.machine.runs(torch.cuda[0]):
        kind = f"CUDA {dotted(torch.cuda)}" if torch.cuda else "the CPU"
        raise CudaenvError("bad-index", f"the index's {build.title} is a build for {kind}", hint)
    if lacking := torch_choice.lacking_code(torch.folder, snapshot.machine):
        raise CudaenvError("no-kernel-image", f"{build.title} has no code for {snapshot.machine.titles(lacking)}", hint)
