"""Whether the env's torch suits the machine, and which builds would, the smallest change first."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaenv.errors import CudaenvError, UsageError
from cudaenv.model import releases, torch_builds
from cudaenv.model.torch_builds import TorchBuild
from cudaenv.model.versions import Version, dotted, driver_text, numbers, parse_cuda
from cudaenv.probe import copies, devicecode, elf, installed, machine, python
from cudaenv.probe.devicecode import DeviceCode
from cudaenv.probe.machine import Machine
from cudaenv.probe.python import Env
from cudaenv.probe.snapshot import Snapshot

CUDA_LIBRARY = "lib/libtorch_cuda.so"


class Wish(NamedTuple):
    """What the user named. Either may be empty, or only the start of a version."""

    release: Version = ()
    cuda: Version = ()

    def allows(self, release: Version, cuda: Version) -> bool:
        return release[: len(self.release)] == self.release and cuda[: len(self.cuda)] == self.cuda


def parse_wish(version: str, cuda: str) -> Wish:
    match = re.fullmatch(r"(?:torch)?[=v ]*(\d+(?:\.\d+){0,2})(?:\.\*)?(?:\+(cu\d+))?", version.strip().lower())
    if version and not match:
        raise UsageError(
            "bad-version", f"{version!r} is not a release of torch", "write it as 2.7, 2.7.1 or 2.7.1+cu128"
        )
    named = [parse_cuda(text)[:2] for text in (match[2] if match else "", cuda) if text]
    if len(named) == 2 and named[0][: len(named[1])] != named[1]:
        raise UsageError("bad-version", f"{version} is not for CUDA {cuda}", "name the CUDA once")
    return Wish(numbers(match[1]) if match else (), named[0] if named else ())


def lacking_code(folder: Path, target: Machine) -> list[Version]:
    """Return the GPUs that the torch in `folder` has no code for."""
    with suppress(elf.NotElf):
        if target.gpus:
            return devicecode.read(folder / CUDA_LIBRARY).lacking(target.capabilities)
    return []


def fault(env: Env | None, target: Machine) -> CudaenvError | None:
    """Return why the env's CUDA torch cannot run on the target, if so."""
    if not (env and env.torch and env.cuda):
        return None
    title, hint = f"torch {env.torch.version}", "run `cudaenv torch`, which installs one that can"
    if not target.runs(env.cuda[0]):
        message = f"{title} is built for CUDA {dotted(env.cuda)}, which driver {driver_text(target.driver)} cannot run"
        return CudaenvError("driver-too-old", message, f"update the driver, or {hint}")
    if lacking := lacking_code(env.torch.folder, target):
        return CudaenvError("no-kernel-image", f"{title} has no code for {target.titles(lacking)}", hint)
    return None


def check_changeable(snapshot: Snapshot, env: Env) -> None:
    """Raise, with the step to take, if the env's torch or Python is not for cudaenv to change."""
    prefix = snapshot.prefix
    path, found = shlex.quote(str(prefix)), env.distributions.get("torch")
    again = f"then `cudaenv torch --prefix {path}`"
    interpreter = shlex.quote(str(env.python))
    own_env = f"make an env of your own: `{interpreter} -m venv own-env`, then `cudaenv torch --prefix own-env`"
    if not (prefix.is_venv or (prefix.path / "conda-meta").is_dir()) or not prefix.contains(env.site):
        raise CudaenvError("not-ours", f"{prefix} is a system's or a container's own Python", own_env)
    if env.torch is None:
        return
    title = f"torch {env.torch.version}"
    family = " ".join(name for name in ("torch", *torch_builds.companions()) if name in env.distributions)
    uninstall = f"run `{interpreter} -m pip uninstall {family}`, {again}"
    if copies.torch_is_conda(prefix) or (found and installed.installer_name(found.info) == "conda"):
        hint = f"run `conda remove --prefix {path} pytorch`, {again}; or choose another build with conda"
        raise CudaenvError("not-ours", f"{title} is a conda package", hint)
    if python.assigned(env.torch.folder / "version.py", "hip"):
        raise CudaenvError("not-ours", f"{title} is a ROCm build, for AMD's GPUs", f"for an NVIDIA GPU, {uninstall}")
    if env.torch.folder.parent.resolve() != env.site.resolve():
        raise CudaenvError("not-ours", f"{title} comes from outside the env, at {env.torch.folder}", own_env)
    is_released = re.fullmatch(r"[\d.]+(\.dev\d+)?(\+(cpu|cu\d+))?", env.torch.version)
    if not (is_released and found and (found.info / "RECORD").is_file()):
        hint = f"use an image that suits the GPU; or, to give this build up, {uninstall}"
        raise CudaenvError("not-ours", f"{title} is a container's own, or was built from source", hint)


def check_driver_knows_cards(target: Machine) -> None:
    if cards := target.cards_newer_than_driver:
        message = f"driver {driver_text(target.driver)} is older than {target.titles(cards)}, so no torch can use it"
        raise CudaenvError(
            "driver-too-old", message, f"update the driver to {max(map(releases.first_driver, cards))} or newer"
        )


def objection(build: TorchBuild, env: Env, target: Machine, has_index: bool) -> str:
    """Return why a build does not suit; empty if it does."""
    code = DeviceCode(build.architectures, frozenset(), frozenset())
    if lacking := [gpu for gpu in target.capabilities if not code.runs_on(gpu)]:
        return f"has no code for {target.titles(lacking)}"
    if not target.runs(build.cuda[0]):
        return f"needs driver {releases.major_facts(build.cuda[0])['driver']}"
    if not build.pythons[0] <= env.version[:2] <= build.pythons[1]:
        return f"is for Python {dotted(build.pythons[0])} to {dotted(build.pythons[1])}"
    if machine.glibc() < build.glibc:
        return f"needs glibc {dotted(build.glibc)}"
    return "is only on PyTorch's index, and CUDAENV_TORCH_INDEX is none" if build.tag and not has_index else ""


def candidates(env: Env, target: Machine, has_index: bool, wish: Wish, near: Wish) -> list[TorchBuild]:
    """Return the builds that suit, those closest to `near` first, or raise. With no `near` release, the newest lead."""
    check_driver_knows_cards(target)
    known = torch_builds.releases()
    # One that is newer than the data, or a later patch, may exist all the same.
    known += [
        (*named, 0)[:3]
        for named in (wish.release, near.release)
        if len(named) > 1 and not any(Wish(named).allows(one, ()) for one in known)
    ]
    minors = sorted({release[:2] for release in known})

    def distance(build: TorchBuild) -> tuple[object, ...]:
        place = minors.index(build.release[:2])
        away = abs(place - minors.index(near.release[:2])) if near.release[:2] in minors else -place
        is_other_release = build.release != near.release
        is_other_cuda = bool(near.cuda) and not Wish((), near.cuda).allows((), build.cuda)
        is_other_major = bool(near.cuda) and build.cuda[0] != near.cuda[0]
        return (
            away,
            is_other_release,
            -place,
            -build.release[2],
            is_other_cuda,
            is_other_major,
            bool(build.tag),
            -build.cuda[0],
            -build.cuda[1],
        )

    builds = [build for release in set(known) for build in torch_builds.of_release(release)]
    wished = sorted((build for build in builds if wish.allows(build.release, build.cuda)), key=distance)
    if suitable := [build for build in wished if not objection(build, env, target, has_index)]:
        return suitable
    others = [build for build in sorted(builds, key=distance) if not objection(build, env, target, has_index)]
    hint = (
        "use a newer driver or another Python; GPUs that are far apart in age need an env each (CUDA_VISIBLE_DEVICES)"
    )
    if others:
        hint = (
            f"run `cudaenv torch {dotted(others[0].release)} --cuda {dotted(others[0].cuda)}`, the nearest that suits"
        )
    elif not has_index and any(not objection(build, env, target, True) for build in builds):
        hint = "unset CUDAENV_TORCH_INDEX: PyTorch's own index has one"
    named = " ".join(
        filter(None, ["torch", dotted(wish.release), f"for CUDA {dotted(wish.cuda)}" if wish.cuda else ""])
    )
    if not wished:
        raise CudaenvError("unavailable", f"cudaenv knows no {named}", hint)
    cause = "\n".join(f"{build.title} {objection(build, env, target, has_index)}" for build in wished[:3])
    raise CudaenvError("unavailable", f"no {named} suits this machine and Python", hint, cause)


def index_tag(env: Env) -> str:
    """Return the index of PyTorch's that has companions for the env's torch; empty for the default index."""
    assert env.torch
    is_default = env.cuda == torch_builds.default_cuda(numbers(env.torch.version))
    return "" if is_default else f"cu{env.cuda[0]}{env.cuda[1]}" if env.cuda else "cpu"
