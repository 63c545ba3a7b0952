"""The packages that a change of torch leaves broken, or may."""

from __future__ import annotations

from cudaenv.manage.torch_wheels import Chosen
from cudaenv.model import recipes, torch_builds
from cudaenv.model.torch_builds import TorchBuild
from cudaenv.model.versions import numbers
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe import installed
from cudaenv.probe.python import Env
from cudaenv.probe.snapshot import Snapshot
from cudaenv.wheels import moves
from cudaenv.wheels.uv import Uv


def left_behind(snapshot: Snapshot, uv: Uv, chosen: Chosen, extensions: set[str]) -> dict[str, str]:
    """Return a warning for each package that stays as it is, and will not fit the new torch."""
    env, (build, wheels, stranded) = uv.env, chosen
    is_same_abi = env.torch and (numbers(env.torch.version)[:2], env.cuda[:1]) == (build.release[:2], build.cuda[:1])
    rebuilt = {
        name for name, wheel in snapshot.state["wheels"].items() if wheel["built_from"] and snapshot.state["builds"]
    }
    compiled = extensions | {
        name for name in torch_builds.companions() if name in env.distributions and not is_same_abi
    }
    return {
        name: f"{name} was built for the old torch; if no other release fits, {_way_to_rebuild(uv, name)}"
        if name in compiled
        else f"{name} requires {stranded[name]}, and has no release that fits {build.title}"
        for name in sorted({*stranded, *(() if is_same_abi else compiled)} - {*wheels.versions, *rebuilt})
    }


def _way_to_rebuild(uv: Uv, name: str) -> str:
    found = uv.env.distributions.get(name)
    if found is None or (found.info / "direct_url.json").exists():
        return "give its source to `cudaenv build`"
    version = found.version.partition("+")[0]
    if moves.is_from_index(found) and uv.has_only_wheels(name, version):
        return "give its git URL to `cudaenv build`"
    return f"install a build for the new one, or run `cudaenv build {name}=={version}`"


def doubtful(env: Env, build: TorchBuild, wheels: WheelSet) -> list[str]:
    """Return a warning for each package whose extra `torch` rules this one out, and for what torch itself changes."""
    old = numbers(env.torch.version) if env.torch else build.release
    changes = recipes.load("torch")["changes"]
    return [text for release, text in changes.items() if old < numbers(release) <= build.release] + [
        f"{name} {found.version} is made for torch{wanted.specifier}, so it may need another release afterwards"
        for name, found in env.distributions.items()
        if name not in wheels.versions
        if (wanted := installed.of_extra(found.info, "torch")) and build.version not in wanted.specifier
    ]
