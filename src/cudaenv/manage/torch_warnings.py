"""The packages that a change of torch leaves broken, or may."""

from __future__ import annotations

from cudaenv import events
from cudaenv.activation import variables
from cudaenv.model import torch_builds
from cudaenv.model.torch_builds import TorchBuild
from cudaenv.model.versions import numbers
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe import importing, installed, package_binaries
from cudaenv.probe.python import Env
from cudaenv.probe.snapshot import Snapshot
from cudaenv.wheels import leftovers


def left_behind(
    snapshot: Snapshot, env: Env, build: TorchBuild, wheels: WheelSet, stranded: dict[str, str]
) -> list[str]:
    """Return a warning for each package that stays as it is, and will not fit the new torch."""
    is_same_abi = env.torch and (numbers(env.torch.version)[:2], env.cuda[:1]) == (build.release[:2], build.cuda[:1])
    rebuilt = {
        name for name, wheel in snapshot.state["wheels"].items() if wheel["built_from"] and snapshot.state["builds"]
    }
    compiled = {package.name for package in package_binaries.in_env(env) if package.uses_torch}
    compiled |= {name for name in torch_builds.companions() if name in env.distributions and not is_same_abi}
    lines = []
    for name in sorted({*stranded, *(() if is_same_abi else compiled)} - {*wheels.versions, *rebuilt}):
        found = env.distributions.get(name)
        if name not in compiled:
            lines.append(f"{name} requires {stranded[name]}, and has no release that fits {build.title}")
        elif found and not (found.info / "direct_url.json").exists():
            command = f"cudaenv build {name}=={found.version.partition('+')[0]}"
            lines.append(
                f"{name} was built for the old torch; afterwards, install a build for the new one, or run `{command}`"
            )
        else:
            lines.append(f"{name} was built for the old torch; afterwards, give its source to `cudaenv build`")
    return lines


def doubtful(env: Env, build: TorchBuild, wheels: WheelSet) -> list[str]:
    """Return a warning for each package whose extra for torch asks for another release, as in transformers."""
    return [
        f"{name} {found.version} is made for torch{wanted.specifier}, so it may need another release afterwards"
        for name, found in env.distributions.items()
        if name not in wheels.versions
        for wanted in installed.requirements(found.info / "METADATA")
        if wanted.name == "torch" and 'extra == "torch"' in str(wanted.marker) and build.version not in wanted.specifier
    ]


def of_failing_imports(snapshot: Snapshot, wheels: WheelSet) -> None:
    """Import what has moved and what uses torch. Metadata does not tell every release that fails with another torch."""
    env, prefix = snapshot.env, snapshot.prefix
    assert env
    users = {name for name, found in env.distributions.items() if "torch" in installed.required_names(found.info)}
    moved = {
        swap.name
        for swap in wheels.swaps
        if swap.old and swap.new and not swap.name.startswith(leftovers.CAME_WITH_TORCH)
    }
    names = (users | moved) - {"torch", "bitsandbytes", *(wheels.versions.keys() & torch_builds.companions())}
    activated = variables.apply(snapshot.variables, prefix.path, prefix.view(snapshot.state["selected"]))
    with events.listener.step("Importing the packages that use torch"):
        for name, problem in importing.failures(env, names, activated).items():
            events.listener.warn(f"{name} does not import now ({problem}); install another release, or `cudaenv undo`")
