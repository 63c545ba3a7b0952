"""Bringing a prefix to its desired state, and the outcome that `add`, `optimizer`, `sync` and `doctor --fix` report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from cudaenv.actions.records import UpdateProject
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError, OptimizerError
from cudaenv.journal.journal import Journal
from cudaenv.journal.plan import Check, Plan
from cudaenv.model.desired import Desired, Package
from cudaenv.planning import checks, toolkits
from cudaenv.probe.snapshot import Snapshot
from cudaenv.toolkit import install, resolve

if TYPE_CHECKING:
    from cudaenv.planning.optimizer import OptimizerPlan


class OptimizerOutcome(TypedDict):
    status: str  # skipped, planned, ready, repaired or failed
    release: str
    binary: str
    steps: list[str]
    notes: list[str]
    error: dict[str, str] | None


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
    optimizer: OptimizerOutcome
    checks: list[str]
    actions: list[str]  # the plan
    removals: list[str]  # those of `actions` that remove or replace something


def reconcile(
    journal: Journal,
    snapshot: Snapshot,
    client: Client,
    desired: Desired,
    minors: Sequence[str],
    project: UpdateProject | None,
    plan_optimizer: Callable[[], OptimizerPlan] | None = None,
    optimizer_is_required: bool = False,
    thorough: bool = False,
) -> Outcome:
    """Plan and apply `desired`. The toolkits `minors` are checked, every file of them if `thorough`.

    If only bitsandbytes cannot be made to work, the plan is applied without it, unless it is required.
    """
    snapshot.prefix.check_executable()
    desired = toolkits.with_known_hashes(snapshot, desired)
    installs = toolkits.installations(snapshot, client, desired, minors, thorough)
    if not journal.dry_run:
        install.check_room(snapshot.prefix, [action.cost for action in installs])
    nccl: list[Check] = [checks.NcclLoads(minor) for minor in minors if installs]
    optimizer = plan_optimizer() if plan_optimizer else None
    error = optimizer.error if optimizer else None
    if not error:
        changes = [*installs, *(optimizer.actions if optimizer else ())]
        consumers = checks.ConsumersWork(optimizer.binary if optimizer else "")
        release = (optimizer.installs if optimizer else "") or desired["locked_release"]
        plan = toolkits.plan(snapshot, desired | {"locked_release": release}, changes, [*nccl, consumers], project)
        try:
            found = journal.apply(plan, snapshot, client)
        except OptimizerError as failure:
            error = failure
    if error and optimizer_is_required:
        plan, found, installs = Plan(desired), {}, []
    elif error:
        plan = toolkits.plan(snapshot, desired, installs, [*nccl, checks.ConsumersWork("", True)], project)
        found = journal.apply(plan, snapshot, client)

    subject = minors[0] if len(minors) == 1 else desired["selected"]
    toolkit, descriptions = desired["toolkits"][subject], [action.describe() for action in plan.actions]
    return Outcome(
        prefix=str(snapshot.prefix),
        dry_run=journal.dry_run,
        changed=bool(plan.actions),
        cuda=subject,
        version=toolkit["version"],
        profile=toolkit["profile"],
        source=toolkit["source"],
        nvcc=resolve.has_nvcc(toolkit["packages"]),
        packages=[package for action in installs for package in action.toolkit["packages"]],
        download_bytes=sum(action.cost.download_bytes for action in installs),
        disk_bytes=sum(action.cost.cache_bytes + action.cost.prefix_bytes for action in installs),
        optimizer=_optimizer_outcome(optimizer, error, found, journal.dry_run),
        checks=[text for name, text in found.items() if name not in (checks.OPTIMIZER, checks.BINARY)],
        actions=[description.do for description in descriptions],
        removals=[description.do for description in descriptions if description.removes],
    )


def _optimizer_outcome(
    plan: OptimizerPlan | None, error: CudaenvError | None, found: dict[str, str], dry_run: bool
) -> OptimizerOutcome:
    outcome = OptimizerOutcome(status="skipped", release="", binary="", steps=[], notes=[], error=None)
    if plan is None:
        return outcome
    outcome["release"], outcome["binary"] = plan.release, found.get(checks.BINARY, plan.binary)
    if error:
        return outcome | {"status": "failed", "error": error.as_dict()}
    outcome["notes"] = [*plan.notes, *([found[checks.OPTIMIZER]] if checks.OPTIMIZER in found else [])]
    outcome["steps"] = [action.describe().do for action in plan.actions]
    if plan.release:
        outcome["status"] = "ready" if not plan.actions else "planned" if dry_run else "repaired"
    return outcome
