"""The packages that use torch. Only importing them tells which releases fail with another torch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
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
from cudaenv.probe import importing, installed
from cudaenv.probe.python import Env, canonical_name
from cudaenv.probe.snapshot import Snapshot
from cudaenv.wheels import leftovers, moves
from cudaenv.wheels.uv import Request, Unresolvable, Uv

# The release to try is the last before the torch that came this many minors after the new one. Most packages support a
# torch for a year or two; one that is compiled fits only the torch of its own time.
MINORS_LATER_GOING_DOWN, MINORS_LATER_GOING_UP = range(9, 0, -1), (1, 99)


class Mended(NamedTuple):
    moved: list[WheelSet]
    broken: dict[str, str]  # what still fails, with its error


class StillFails(Replan):
    pass


class Imports(NamedTuple):
    names: Collection[str]

    def run(self, work: Workspace) -> dict[str, str]:
        if failures(work.snapshot, self.names):
            raise StillFails
        return {}


def watched(env: Env, wheels: WheelSet, compiled: Collection[str]) -> set[str]:
    """Return the distributions that a swap could break, other than those that torch's own check imports."""
    users = {name for name, found in env.distributions.items() if "torch" in installed.required_names(found.info)}
    of_torch = installed.required_names(env.distributions["torch"].info) if "torch" in env.distributions else set()
    moved = {name for name in wheels.versions if not name.startswith(leftovers.CAME_WITH_TORCH)} - of_torch
    checked = {"torch", "bitsandbytes", *(wheels.versions.keys() & torch_builds.companions())}
    return ({*users, *moved, *compiled} & env.distributions.keys()) - checked


def failures(snapshot: Snapshot, names: Collection[str]) -> dict[str, str]:
    """Return the error of each of these distributions that does not import in the activated env."""
    prefix, selected = snapshot.prefix, snapshot.state["selected"]
    environ = variables.apply(snapshot.variables, prefix.path, prefix.view(selected)) if selected else None
    return importing.failures(snapshot.env, names, environ or snapshot.variables) if snapshot.env else {}


def mend(
    journal: Journal, snapshot: Snapshot, client: Client, broken: dict[str, str], working: set[str], is_down: bool
) -> Mended:
    """Give each `broken` distribution a release that imports, where there is one. Those `working` must stay so."""
    moved = []
    tried: set[str] = set()
    while untried := broken.keys() - tried:
        snapshot = snapshot.renewed()
        assert snapshot.env
        name = _most_basic(snapshot.env, untried)
        tried.add(name)
        if wheels := _move(journal, snapshot, client, name, working, is_down):
            moved.append(wheels)
            still = failures(snapshot.renewed(), broken.keys() - {name})
            working, broken = working | (broken.keys() - still.keys()), still
    return Mended(moved, broken)


def _most_basic(env: Env, names: set[str]) -> str:
    """Return one that requires none of the others, since they may fail only because it does."""

    def count(name: str) -> int:
        required = installed.applying(env.distributions[name].info, env.version)
        return len(names & {canonical_name(one.name) for one in required})

    return min(sorted(names), key=count)


def _move(
    journal: Journal, snapshot: Snapshot, client: Client, name: str, working: set[str], is_down: bool
) -> WheelSet | None:
    env = snapshot.env
    assert env and env.torch
    if not moves.is_from_index(env.distributions[name]):
        return None
    staying = ("torch", "triton", "bitsandbytes", *torch_builds.companions())
    with wheel_sets.installer(snapshot, env, client) as uv:
        for version in _releases_to_try(uv, env, name, numbers(env.torch.version), is_down):
            with events.listener.step(f"Trying {name} {version}"), suppress(Unresolvable, StillFails):
                found = moves.solve(env, uv, Request({name: f"==={version}"}, excluded=staying), {}, set())
                if found.stranded:
                    continue
                reasons = {**found.reasons, name: "the old release does not import with this torch"}
                wheels = planned_sets.of(env, client, uv, found._replace(reasons=reasons), [], "", name)
                affected = _affected(env, found.versions, working)
                source = wheel_sets.fetch(journal, uv, wheels)
                wheel_sets.swap(journal, snapshot, env, wheels, source, [Imports({name, *affected})])
                return wheels
    return None


def _releases_to_try(uv: Uv, env: Env, name: str, torch: Version, is_down: bool) -> Iterator[str]:
    specifier = ("<" if is_down else ">") + env.distributions[name].version
    seen = {""}
    for minors in MINORS_LATER_GOING_DOWN if is_down else MINORS_LATER_GOING_UP:
        if (version := uv.newest(name, specifier, torch_builds.day_of_later(torch, minors))) not in seen:
            seen.add(version)
            yield version


def _affected(env: Env, moving: Mapping[str, str], working: set[str]) -> set[str]:
    """Return those of `working` that move, or that use one that does."""
    infos = {name: env.distributions[name].info for name in working}
    return {
        name for name, info in infos.items() if not moving.keys().isdisjoint({name, *installed.required_names(info)})
    }
