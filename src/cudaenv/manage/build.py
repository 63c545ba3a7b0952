"""`build`: supply the toolkit, build in the cache, and install what was made. It is all one change."""

from __future__ import annotations

import os
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TypedDict

from cudaenv import events
from cudaenv.build import approvals, making, requirements, source, systems
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.journal.journal import Journal
from cudaenv.journal.plan import Plan
from cudaenv.manage import add
from cudaenv.manage.install import OptimizerOutcome, Outcome, reconcile
from cudaenv.model.desired import Build, Toolkit, desired_part, minor_of
from cudaenv.model.versions import dotted, numbers
from cudaenv.optimizer import wheels
from cudaenv.planning import requests, results, selection
from cudaenv.probe import build_sources
from cudaenv.probe.python import canonical_name
from cudaenv.probe.snapshot import Snapshot


class Built(TypedDict):
    source: str
    system: str
    cuda: str
    gpus: list[str]
    dry_run: bool
    cached: bool
    changed: bool
    wheels: list[str]
    libraries: list[str]
    toolkit: Outcome | None
    optimizer: OptimizerOutcome | None
    actions: list[str]
    removals: list[str]


def build(
    journal: Journal,
    snapshot: Snapshot,
    client: Client,
    wanted: Build,
    channel: str = "",
    rebuild: bool = False,
    remember: bool = True,
) -> Built:
    """Build a source and install the results. A dry run plans to install them too, if the cache has them.

    Without `remember`, the build is one that is stored already, and its path starts at the project's root.
    """
    client.hold_cache()
    folder = snapshot.working_folder if remember else snapshot.folder
    identify = partial(source.identify, wanted, folder, snapshot.env, client.settings.offline, not remember)
    origin = identify()
    gpus = snapshot.machine.capabilities
    if not gpus:
        raise UsageError("no-gpu-here", "there is no GPU here to build for", "name the target's, as in --gpu 8.6")
    system = wanted["system"] or "its own build system"
    if origin.kind == "folder":  # a wrong folder is found before a toolkit is downloaded
        system = systems.candidates(Path(origin.place), wanted["system"], wanted["options"], snapshot.env)[0]
    toolkit = requests.for_build(snapshot, client, channel, add.project_defaults(snapshot))
    minor = minor_of(toolkit)
    target = systems.BuildTarget(numbers(minor), snapshot.prefix.view(minor), gpus)
    make = partial(making.make, client=client, wanted=wanted, target=target, again=rebuild, strict=remember)
    # A cached result needs no compiler, and `sync` has seen to the toolkit already.
    is_held = toolkit is snapshot.state["toolkits"].get(minor) and _remembers_target(snapshot)
    made = make(snapshot, toolkit=toolkit, origin=origin, only_cached=True) if is_held else None
    added = None if made or (is_held and not remember) else _add_toolkit(journal, snapshot, client, toolkit)
    built = Built(
        source=origin.name,
        system=system,
        cuda=minor,
        gpus=list(map(dotted, gpus)),
        dry_run=journal.dry_run,
        cached=False,
        changed=added is not None,
        wheels=[],
        libraries=[],
        toolkit=added if added and added["packages"] else None,
        optimizer=None,
        actions=list(added["actions"]) if added else [],
        removals=list(added["removals"]) if added else [],
    )
    snapshot = snapshot.renewed() if added else snapshot
    toolkit = snapshot.state["toolkits"].get(minor, toolkit)  # it may have gained a compiler
    if built["toolkit"] and origin.tree:  # it may have been edited during the download
        origin = identify()
    made = made or make(snapshot, toolkit=toolkit, origin=origin, only_cached=journal.dry_run)
    if made is None:
        action = f"build {origin.name}, and install the results in place of any of the same names"
        built["changed"] = True
        built["actions"].append(action)
        built["removals"].append(action)
        return built
    built["system"], built["cached"] = made.system, made.cached
    stored = source.stored_form(wanted, origin)
    _install(journal, snapshot, client, made.results, built, stored, remember)
    if not journal.dry_run:
        approvals.give(snapshot, stored)
        _name_lacking_requirements(snapshot, built)
    return built


def _remembers_target(snapshot: Snapshot) -> bool:
    return add.named_target(snapshot).items() <= snapshot.state.items()


def _add_toolkit(journal: Journal, snapshot: Snapshot, client: Client, toolkit: Toolkit) -> Outcome | None:
    """Give the prefix the toolkit and a compiler for it. The selection stays. Return None if it had both."""
    minor, settings = minor_of(toolkit), add.named_target(snapshot)
    desired = add.with_toolkit(snapshot, toolkit, settings) | {"selected": snapshot.state["selected"] or minor}
    project = selection.project_update(snapshot, [minor], settings=settings)
    outcome = reconcile(journal, snapshot, client, desired, [minor], project)
    if problem := outcome["nvcc_problem"]:  # the build's own options may name a compiler that works
        events.listener.warn(f"nvcc cannot compile a small program, so the build may fail too: {problem}")
    return outcome if outcome["changed"] else None


def _install(
    journal: Journal, snapshot: Snapshot, client: Client, made: list[Path], built: Built, stored: Build, remember: bool
) -> None:
    """Install a build's results, and record that in `built`."""
    found = results.plan(snapshot, made, _folder_name(snapshot, built["source"], stored))
    if found.optimizer_binary and not any(name.startswith("bitsandbytes-") for name in found.wheels):
        _check_optimizer_is_wanted(snapshot, found.optimizer_binary)
    built["wheels"], built["libraries"] = found.wheels, found.libraries
    desired, project = desired_part(snapshot.state), None
    if remember:
        settings = add.named_target(snapshot)
        desired.update(settings)  # type: ignore[typeddict-item]
        if stored not in desired["builds"]:
            earlier = _builds_before(snapshot, stored)
            later = [other for other in desired["builds"][len(earlier) :] if not _is_same(snapshot, other, stored)]
            desired["builds"] = [*earlier, stored, *later]
        project = selection.project_update(snapshot, settings={**settings, "builds": [stored]})
    plan = Plan(desired, selection.with_records(snapshot, desired, found.actions, project))
    journal.apply(plan, snapshot, client)
    built["changed"] |= bool(found.actions)
    built["actions"] += plan.action_texts()
    built["removals"] += plan.removal_texts()
    if found.is_optimizer and (snapshot := snapshot.renewed()).env and snapshot.env.cuda:
        repaired = add.repair_optimizer(journal, snapshot, client, "", binary=found.optimizer_binary)
        if error := repaired["optimizer"]["error"]:
            raise CudaenvError(**error)
        built["optimizer"] = repaired["optimizer"]
        built["changed"] |= repaired["changed"]
        built["actions"] += repaired["actions"]
        built["removals"] += repaired["removals"]


def _name_lacking_requirements(snapshot: Snapshot, built: Built) -> None:
    """A wheel is installed without its dependencies, so that nothing else in the env changes."""
    env = snapshot.renewed().env if built["wheels"] and built["changed"] else None
    for name in (canonical_name(wheel.partition("-")[0]) for wheel in built["wheels"]):
        if env and name in env.distributions and (lacking := requirements.lacking(env, name)):
            events.listener.warn(f"{name} needs packages that the env lacks: {wheels.install_command(env, *lacking)}")


def _is_same(snapshot: Snapshot, one: Build, other: Build) -> bool:
    return build_sources.are_same(one["source"], other["source"], snapshot.folder)


def _builds_before(snapshot: Snapshot, stored: Build) -> list[Build]:
    """Return the remembered builds that come before that of this source; all, if it has none yet."""
    return list(takewhile(lambda other: not _is_same(snapshot, other, stored), snapshot.state["builds"]))


def _folder_name(snapshot: Snapshot, name: str, stored: Build) -> str:
    """Return the folder for a build's libraries. Of two source folders with one name, the second gets NAME-2."""
    folders = [Path(other["source"]) for other in _builds_before(snapshot, stored) if os.path.isdir(other["source"])]
    namesakes = sum(folder.resolve().name == name for folder in folders)
    return f"{name}-{namesakes + 1}" if namesakes else name


def _check_optimizer_is_wanted(snapshot: Snapshot, binary: Path) -> None:
    """Raise unless the env has bitsandbytes or has asked for it, since its binary alone is of no use."""
    if not add.optimizer_wanted(snapshot, add.project_defaults(snapshot)).is_asked_for:
        message = f"the build made {binary.name}, but the env has no bitsandbytes"
        hint = (
            "install the source's release with `cudaenv optimizer --release X`, then build again: the result is cached"
        )
        raise CudaenvError("bad-binary", message, hint)
