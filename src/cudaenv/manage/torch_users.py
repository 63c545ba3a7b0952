"""The packages that use torch. Only importing them tells which releases fail with another torch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cudaenv import events
from cudaenv.activation import variables
from cudaenv.conda.client import Client
from cudaenv.journal.journal import Journal, Replan
from cudaenv.journal.workspace import Workspace
from cudaenv.manage import wheel_sets
from cudaenv.model import torch_builds
from cudaenv.model.versions import Version, numbers
from cudaenv.planning import wheel_sets as planned_sets
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe import importing, installed, package_binaries
from cudaenv.probe.importing import Modules
from cudaenv.probe.python import Env, canonical_name
from cudaenv.probe.snapshot import Snapshot
from cudaenv.probe.torch_symbols import TorchSymbols
from cudaenv.wheels import leftovers, moves
from cudaenv.wheels.uv import Request, Unresolvable, Uv

# The release to try is the last before the torch that came this many minors after the new one. Most packages support a
# torch for a year or two; one that is compiled fits only the torch of its own time.
MINORS_LATER_GOING_DOWN: Sequence[int] = range(9, 0, -1)
MINORS_LATER_GOING_UP, MINORS_LATER_IF_COMPILED = (1, 99), (1,)


class Mended(NamedTuple):
    moved: list[WheelSet]
    broken: dict[str, str]  # what still fails, with its error


class StillFails(Replan):
    pass


class Works(NamedTuple):
    modules: Modules
    name: str  # the distribution on trial

    def run(self, work: Workspace) -> dict[str, str]:
        if unfit_extensions(work.snapshot, [self.name]) or failures(work.snapshot, self.modules):
            raise StillFails
        return {}


def watched(env: Env, wheels: WheelSet, named: Collection[str]) -> Modules:
    """Return what a swap could break, other than what torch's own check imports."""
    required = _required(env)
    users = {"torch", *named}
    users |= {name for name, found in env.distributions.items() if installed.is_from_source(found.info)}
    users |= {name for name in env.distributions if importing.imports_torch(env, name)}
    users |= {name for name, found in env.distributions.items() if installed.of_extra(found.info, "torch")}
    while more := {name for name in required if required[name] & users} - users:
        users |= more
    of_torch = {name for name in wheels.versions if name.startswith(leftovers.CAME_WITH_TORCH)}
    moved = wheels.versions.keys() - of_torch - required.get("torch", set())
    checked = {"torch", "bitsandbytes", *of_torch, *(wheels.versions.keys() & torch_builds.companions())}
    return importing.modules(env, (users | _with_dependents(required, moved)) - checked)


def _required(env: Env) -> dict[str, set[str]]:
    return {
        name: {canonical_name(one.name) for one in installed.applying(found.info, env.version)}
        for name, found in env.distributions.items()
    }


def _with_dependents(required: dict[str, set[str]], names: Collection[str]) -> set[str]:
    return {name for name, own in required.items() if not {name, *own}.isdisjoint(names)}


def failures(snapshot: Snapshot, modules: Modules) -> dict[str, str]:
    """Return the error of each of these modules that does not import in the activated env."""
    prefix, selected = snapshot.prefix, snapshot.state["selected"]
    environ = variables.apply(snapshot.variables, prefix.path, prefix.view(selected)) if selected else None
    return importing.failures(snapshot.env, modules, environ or snapshot.variables) if snapshot.env else {}


def unfit_extensions(snapshot: Snapshot, names: Collection[str]) -> set[str]:
    """Return those of `names` whose binaries need symbols that torch lacks. Many import all the same."""
    env = snapshot.env
    if not (names and env and env.torch):
        return set()
    symbols, packages = TorchSymbols(env.torch), (one for one in package_binaries.in_env(env) if one.name in names)
    return {package.name for package in packages if any(symbols.absent(package, package.binaries))}


def working(snapshot: Snapshot, modules: Modules) -> Modules:
    failing = failures(snapshot, modules)
    return {module: name for module, name in modules.items() if module not in failing}


def mend(
    journal: Journal,
    snapshot: Snapshot,
    client: Client,
    worked: Modules,
    errors: dict[str, str],
    extensions: Collection[str],
    is_down: bool,
) -> Mended:
    """Find other releases for the distributions with `errors`, and for those `extensions` that do not fit."""
    moved = []
    tried: set[str] = set()
    unfit = unfit_extensions(snapshot, set(extensions) & set(worked.values()))
    while untried := {*unfit, *(worked[module] for module in errors)} - tried:
        assert snapshot.env
        required = _required(snapshot.env)
        name = min(sorted(untried), key=lambda name: len(required[name] & untried))  # the others may fail with it
        tried.add(name)
        own = {module: name for module in worked if worked[module] == name}
        steps = MINORS_LATER_GOING_DOWN if is_down else MINORS_LATER_GOING_UP
        steps = MINORS_LATER_IF_COMPILED if name in extensions else steps
        wheels = _move(journal, snapshot, client, name, own, is_down, steps)
        snapshot = snapshot.renewed()
        if wheels:
            moved.append(wheels)
            errors = failures(snapshot, {module: worked[module] for module in errors if module not in own})
            unfit = unfit_extensions(snapshot, unfit - tried)
    return Mended(moved, {worked[module]: error for module, error in errors.items()})


def _move(
    journal: Journal, snapshot: Snapshot, client: Client, name: str, own: Modules, is_down: bool, steps: Sequence[int]
) -> WheelSet | None:
    env = snapshot.env
    assert env and env.torch
    if not moves.is_from_index(env.distributions[name]):
        return None
    staying = ("torch", "triton", "bitsandbytes", *torch_builds.companions())
    required = _required(env)
    sound: Modules = {}  # what a trial touches, and must leave working
    seen: set[str] = set()
    with wheel_sets.installer(snapshot, env, client) as uv:
        for version in _releases_to_try(uv, env, name, numbers(env.torch.version), is_down, steps):
            with events.listener.step(f"Trying {name} {version}"), suppress(Unresolvable, StillFails):
                found = moves.solve(env, uv, Request({name: f"==={version}"}, excluded=staying), {}, set())
                if found.stranded:
                    continue
                reasons = {**found.reasons, name: "the old release fails with this torch"}
                wheels = planned_sets.of(env, client, uv, found._replace(reasons=reasons), [], "", name)
                affected = importing.modules(env, _with_dependents(required, found.versions) - {name, *staying})
                sound |= working(snapshot, {module: one for module, one in affected.items() if module not in seen})
                seen |= affected.keys()
                source = wheel_sets.fetch(journal, uv, wheels)
                wheel_sets.swap(journal, snapshot, env, wheels, source, [Works(own | sound, name)])
                return wheels
    return None


def _releases_to_try(uv: Uv, env: Env, name: str, torch: Version, is_down: bool, steps: Sequence[int]) -> Iterator[str]:
    present, seen = env.distributions[name].version, {""}
    if not uv.newest(name, f"=={present}", ""):
        return  # it came from elsewhere, so the index's project of that name may be a stranger's
    specifier = ("<" if is_down else ">") + present
    for minors in steps:
        if (version := uv.newest(name, specifier, torch_builds.day_of_later(torch, minors))) not in seen:
            seen.add(version)
            yield version
