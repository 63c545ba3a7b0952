"""`torch`: swap torch and what is tied to it, then bring the toolkit, bitsandbytes and the builds along."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from cudaenv import events
from cudaenv.actions.wheel_sets import describe
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.journal.journal import Journal
from cudaenv.manage import torch_followers, torch_users, torch_warnings, torch_wheels, wheel_sets
from cudaenv.manage.torch_followers import Followed
from cudaenv.manage.torch_wheels import Chosen
from cudaenv.model import torch_builds
from cudaenv.model.torch_builds import TorchBuild
from cudaenv.model.versions import dotted, numbers
from cudaenv.planning import torch_choice
from cudaenv.planning.checks import TorchWorks
from cudaenv.planning.torch_choice import Wish
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe import package_binaries
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import pins, torch_pins
from cudaenv.system.secrets import redact
from cudaenv.wheels import settings
from cudaenv.wheels.uv import Uv


class Changed(TypedDict):
    name: str
    old: str  # empty if it is new
    new: str  # empty if it goes
    size: int  # of its wheel; 0 if unknown
    reason: str  # why it changes; empty for torch


class TorchOutcome(TypedDict):
    prefix: str
    dry_run: bool
    changed: bool
    torch: str
    cuda: str
    packages: list[Changed]
    download_bytes: int
    checks: list[str]
    notes: list[str]
    actions: list[str]
    removals: list[str]


def change(
    journal: Journal, snapshot: Snapshot, client: Client, wish: Wish, channel: str, may_break: bool
) -> TorchOutcome:
    if (env := snapshot.env) is None:
        hint = f"make an env there first: python3 -m venv {shlex.quote(str(snapshot.prefix))}"
        raise CudaenvError("bad-prefix", f"{snapshot.prefix} has no Python", hint)
    outcome = TorchOutcome(
        prefix=str(snapshot.prefix),
        dry_run=journal.dry_run,
        changed=False,
        torch=env.torch.version if env.torch else "",
        cuda=dotted(env.cuda),
        packages=[],
        download_bytes=0,
        checks=[],
        notes=[],
        actions=[],
        removals=[],
    )
    if (
        env.torch
        and env.cuda
        and wish.allows(numbers(env.torch.version), env.cuda)
        and not torch_choice.fault(env, snapshot.machine)
    ):
        torch_choice.check_driver_knows_cards(snapshot.machine)
        if not snapshot.machine.gpus:
            outcome["notes"].append("There is no GPU here to check it against; --gpu and --driver name the target's.")
        return outcome
    torch_choice.check_changeable(snapshot, env)
    listings = pins.read(snapshot)
    near = Wish(numbers(env.torch.version)[:3], env.cuda) if env.torch else Wish(*torch_pins.wanted(listings))
    if not (snapshot.machine.gpus or snapshot.machine.driver or any(wish) or near.cuda):
        hint = "name the target, as in --gpu 4090 --driver 550, or the build, as in `cudaenv torch 2.8 --cuda 12.8`"
        raise UsageError("no-gpu-here", "there is no GPU here to choose a torch for", hint)
    index = settings.torch_index(snapshot.variables)
    builds = torch_choice.candidates(env, snapshot.machine, bool(index), wish, near)
    with wheel_sets.installer(snapshot, env, client) as uv:
        chosen = torch_wheels.first_available(env, client, uv, builds)
        sets, result = _install(journal, snapshot, client, uv, chosen, channel, may_break)
    build = chosen.build
    # The project may pin companions that the env lacks.
    matching = {
        name: torch_builds.companion_specifier(name, build.release, False) for name in torch_builds.companions()
    }
    versions = {name: specifier[2:] for name, specifier in matching.items() if specifier}
    versions |= {name: version for wheels in sets for name, version in wheels.versions.items()}
    versions |= {"bitsandbytes": result.optimizer} if result.optimizer else {}
    swaps = [describe(wheels.swaps, env.site) for wheels in sets]
    return outcome | {
        "changed": True,
        "torch": build.version,
        "cuda": dotted(build.cuda),
        "packages": _changed(sets),
        "download_bytes": sum(sum(wheels.sizes.values()) for wheels in sets) + result.download_bytes,
        "checks": result.checks,
        "notes": torch_pins.departures(
            snapshot, listings, versions, redact(f"{index}/{build.tag}") if build.tag else ""
        ),
        "actions": [*(swap.do for swap in swaps), *result.actions],
        "removals": [*(swap.do for swap in swaps if swap.removes), *result.removals],
    }


def _install(
    journal: Journal, snapshot: Snapshot, client: Client, uv: Uv, chosen: Chosen, channel: str, may_break: bool
) -> tuple[list[WheelSet], Followed]:
    """Return the sets of wheels that were swapped, and what followed them."""
    env, build, wheels = uv.env, chosen.build, chosen.wheels
    future = snapshot.supposing(torch_wheels.afterwards(env, build, wheels))
    compiled = {package.name for package in package_binaries.in_env(env) if package.uses_torch}
    named = torch_warnings.left_behind(snapshot, uv, chosen, compiled)
    for warning in [*named.values(), *torch_warnings.doubtful(env, build, wheels)]:
        events.listener.warn(warning)
    followers = torch_followers.plan(snapshot, future, client, channel)
    watched = {} if journal.dry_run else torch_users.watched(env, wheels, named)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(torch_users.working, snapshot, watched)
        source = wheel_sets.fetch(journal, uv, wheels)
        if not journal.dry_run:
            torch_wheels.check_device_code(snapshot, build, source)
            torch_followers.fetch(future, client, followers)
    check = TorchWorks(wheels.versions, working.result())
    wheel_sets.swap(journal, snapshot, env, wheels, source)
    after = future if journal.dry_run else snapshot.renewed()
    followed = torch_followers.apply(journal, after, client, channel, followers, check)
    rebuilt = torch_followers.rebuild(journal, snapshot, client)
    after = after if journal.dry_run else snapshot.renewed()
    errors = torch_users.failures(after, check.others) if rebuilt and check.failures else check.failures
    is_down = env.torch is not None and build.release < numbers(env.torch.version)[:3]
    mended = torch_users.mend(journal, after, client, check.others, errors, compiled, is_down)
    _accept_broken(mended.broken, mended.broken if may_break else named, build)
    followed = followed._replace(actions=followed.actions + rebuilt, removals=followed.removals + rebuilt)
    return [wheels, *mended.moved], followed


def _accept_broken(broken: dict[str, str], expected: Collection[str], build: TorchBuild) -> None:
    """Raise if a package no longer imports that the user had no word of beforehand."""
    if others := sorted(broken.keys() - set(expected)):
        message = f"{', '.join(others)} would no longer import with {build.title}, and no other release helps"
        hint = f"nothing was changed; uninstall {others[0]}, name another torch, or accept this with --allow-broken"
        raise CudaenvError("would-break", message, hint, "\n".join(f"{name}: {broken[name]}" for name in others))
    for name, problem in broken.items():
        events.listener.warn(f"{name} does not import now ({problem}); replace it, or run `cudaenv undo`")


def _changed(sets: list[WheelSet]) -> list[Changed]:
    found: dict[str, Changed] = {}
    for wheels in sets:
        for name, old, new in wheels.swaps:
            first, size = found[name]["old"] if name in found else old, wheels.sizes.get(name, 0)
            found[name] = Changed(name=name, old=first, new=new, size=size, reason=wheels.reasons.get(name, ""))
    return list(found.values())
