"""Swapping a set of wheels, for `torch`, and for `doctor --fix` to match wheels to the torch that is there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from cudaenv import events
from cudaenv.actions.wheel_sets import SwapWheels
from cudaenv.conda.client import Client
from cudaenv.journal.journal import Journal
from cudaenv.journal.plan import Check, Plan
from cudaenv.model import torch_builds
from cudaenv.model.desired import desired_part
from cudaenv.planning import checks, torch_choice, wheel_sets
from cudaenv.planning.wheel_sets import WheelSet
from cudaenv.probe.python import Env
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import pins, torch_pins
from cudaenv.system import cache_entries
from cudaenv.system.secrets import redact
from cudaenv.wheels import leftovers, moves
from cudaenv.wheels.uv import Request, Unresolvable, Uv


@contextmanager
def installer(snapshot: Snapshot, env: Env, client: Client) -> Iterator[Uv]:
    client.hold_cache()
    with cache_entries.scratch("wheels") as scratch:  # a killed cudaenv's uv goes on writing
        yield Uv(env, snapshot.variables, scratch, client.settings.offline)


def fetch(journal: Journal, uv: Uv, wheels: WheelSet) -> Path:
    """Return the folder under which the new wheels are installed; a dry run leaves it empty."""
    return (
        uv.scratch if journal.dry_run or not wheels.versions else uv.install(wheels.versions, wheels.tag, wheels.sizes)
    )


def swap(
    journal: Journal, snapshot: Snapshot, env: Env, wheels: WheelSet, source: Path, after: Sequence[Check] = ()
) -> None:
    with events.listener.step("Swapping the wheels") if not journal.dry_run else nullcontext():
        journal.apply(Plan(desired_part(snapshot.state), [SwapWheels(wheels.swaps, env.site, source)], after), snapshot)


def check(journal: Journal, snapshot: Snapshot, names: Sequence[str]) -> list[str]:
    """Run torch with those of `names` that are its companions. Return what was found to work."""
    return list(journal.apply(Plan(desired_part(snapshot.state), [], [checks.TorchWorks(names)]), snapshot).values())


def match(journal: Journal, snapshot: Snapshot, client: Client, specifiers: Mapping[str, str]) -> WheelSet | None:
    """Install these distributions anew and leave torch as it is. Warn of each that cannot be had."""
    env = snapshot.env
    assert env
    tag = torch_choice.index_tag(env) if specifiers.keys() & torch_builds.companions() else ""
    with installer(snapshot, env, client) as uv, events.listener.step(f"Resolving {', '.join(specifiers)}"):
        request = Request({}, tag, excluded=("torch",))
        for name, specifier in specifiers.items():
            wider = request._replace(specifiers={**request.specifiers, name: specifier})
            try:
                uv.resolve(wider)
                request = wider
            except Unresolvable as error:
                events.listener.warn(f"no wheel of {name}{specifier} suits this env ({error.cause})")
        if not request.specifiers:
            return None
        found = moves.solve(env, uv, request, {}, forced=set(request.specifiers))
        for name, requirement in found.stranded.items():
            events.listener.warn(f"{name} requires {requirement}, and has no release that fits the new version")
        rivals = leftovers.rivals(env, request.specifiers)
        wheels = wheel_sets.of(env, client, uv, found, rivals, tag, next(iter(request.specifiers)))
        swap(journal, snapshot, env, wheels, fetch(journal, uv, wheels))
    index = redact(f"{uv.settings.torch_index}/{tag}") if tag else ""
    for line in torch_pins.departures(snapshot, pins.read(snapshot), wheels.versions, index):
        events.listener.notice(line)
    return wheels
