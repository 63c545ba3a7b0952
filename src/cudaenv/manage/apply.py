"""The one path by which a prefix changes: plan, apply, verify, else undo."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.manage import session, verify
from cudaenv.manage.context import Context
from cudaenv.model import releases
from cudaenv.model.state import Package, Toolkit, Wishes
from cudaenv.model.versions import driver_text, numbers
from cudaenv.optimizer import repair
from cudaenv.probe.machine import Machine
from cudaenv.system import files
from cudaenv.toolkit import folders, install, nccl, resolve


class Change(NamedTuple):
    toolkits: dict[str, Toolkit]  # all that the prefix is to hold
    select: str
    wishes: Wishes
    optimizer: repair.Wish | None
    examine: list[str]  # toolkits to install if they are absent or damaged
    judge: Callable[[], None] | None = None  # raises to have the change undone
    thorough: bool = False


class Outcome(TypedDict):
    prefix: str
    dry_run: bool
    changed: bool
    cuda: str
    version: str
    profile: str
    source: str
    nvcc: bool
    packages: list[Package]  # those to link
    download_bytes: int
    disk_bytes: int
    optimizer: repair.Result
    checks: list[str]


def check_driver(machine: Machine, major: int) -> None:
    if not machine.runs(major):
        newest = releases.newest_major(machine.driver)
        older = f"run `cudaenv add {newest}`, " if newest else ""
        raise CudaenvError(
            "driver-too-old",
            f"CUDA {major} cannot run on this driver",
            f"{older}update the driver, or name the machine that will run it with --driver",
            f"it needs {releases.major_facts(major)['driver']} or newer, and this is {driver_text(machine.driver)}",
        )


def carry_out(context: Context, change: Change) -> Outcome:
    prefix, state, env, machine, client, dry_run = context
    costs = {}
    for minor in change.examine:
        toolkit, folder = change.toolkits[minor], prefix.toolkit(minor)
        if not folders.holds(folder, minor, toolkit) or folders.damaged(folder, toolkit["packages"], change.thorough):
            if toolkit["packages"]:
                check_driver(machine, numbers(minor)[0])
            costs[minor] = install.cost(prefix, toolkit["packages"])
        elif minor in state["toolkits"]:  # the same files, whose sha256 a label's index does not give
            toolkit["packages"] = state["toolkits"][minor]["packages"]
    total = install.Cost(
        [], *(sum(getattr(cost, field) for cost in costs.values()) for field in install.Cost._fields[1:])
    )
    subject = change.examine[0] if len(change.examine) == 1 else change.select
    selected = change.toolkits[subject]
    skipped = repair.why_skipped(env) if change.optimizer else "not asked for"
    job = (
        repair.Job(prefix, state, env, machine, change.optimizer, client.settings.offline)
        if env and change.optimizer and not skipped
        else None
    )
    outcome = Outcome(
        prefix=str(prefix),
        dry_run=dry_run,
        changed=bool(costs) or prefix.current() != change.select or state["toolkits"].keys() != change.toolkits.keys(),
        cuda=subject,
        version=selected["version"],
        profile=selected["profile"],
        source=selected["source"],
        nvcc=resolve.has_nvcc(selected["packages"]),
        packages=[package for minor in costs for package in change.toolkits[minor]["packages"]],
        download_bytes=total.download,
        disk_bytes=total.cache_bytes + total.prefix_bytes,
        optimizer=job.preview() if job and dry_run else repair.result("skipped", skipped),
        checks=[],
    )
    if not dry_run:
        install.check_room(prefix, total)
        _commit(context, change, costs, job, outcome)
    return outcome


def _commit(
    context: Context, change: Change, costs: dict[str, install.Cost], job: repair.Job | None, outcome: Outcome
) -> None:
    prefix, state, env, _, client, _ = context
    before, was_selected = copy.deepcopy(state), prefix.current() or ""
    untouched = not (before["toolkits"] or before["wheels"] or before["repair"])
    try:
        session.begin(prefix, was_selected)
        prefix.write(state)  # the folders that the lock made
        for minor, cost in costs.items():
            install.stage(client, prefix, minor, change.toolkits[minor]["packages"], cost)
            if folders.holds(prefix.toolkit(minor), minor, change.toolkits[minor]):  # but damaged
                files.remove(prefix.toolkit(minor) / folders.IDENTITY)
        session.begin(prefix, change.select)
        state["toolkits"], state["wishes"] = change.toolkits, change.wishes
        outcome["changed"] |= prefix.write(state)
        outcome["changed"] |= session.settle(prefix, state, env, change.select)
        for minor in costs:
            nccl.check(prefix, env, minor)
        if job:
            outcome["optimizer"] = job.run()
            outcome["changed"] |= outcome["optimizer"]["status"] == "repaired"
        if env:
            outcome["checks"] = verify.no_harm(prefix, job.env if job else env, job)
        if change.judge:
            change.judge()
    except BaseException:
        try:
            if untouched:
                session.clear(prefix, state, env)
            else:
                state["toolkits"], state["wishes"] = before["toolkits"], before["wishes"]
                session.begin(prefix, was_selected)
                prefix.write(state)
                session.settle(prefix, state, env, was_selected)
                session.finish(prefix, state)
        except OSError as error:  # a full disk, say: the first failure is the one to report
            events.listener.warn(f"could not undo everything ({error}); the next cudaenv command will")
        raise
    session.finish(prefix, state)
