"""Bringing a prefix to its desired state, and the outcome that `add`, `optimizer`, `sync` and `doctor --fix` report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from cudaenv import events
from cudaenv.actions.records import UpdateProject
from cudaenv.actions.toolkits import InstallToolkit
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError, OptimizerError
from cudaenv.journal.journal import Journal
from cudaenv.journal.plan import Check, Plan
from cudaenv.model.desired import Desired, Package
from cudaenv.planning import checks, compilers, toolkits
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
    nvcc_problem: str  # why it failed to compile, if it was checked
    packages: list[Package]  # those to link
    download_bytes: int
    disk_bytes: int
    optimizer: OptimizerOutcome
    checks: list[str]
    actions: list[str]  # the plan
    removals: list[str]  # those of `actions` that remove or replace something


class Nvcc(Enum):
    """What a command does about a toolkit's nvcc."""

    IGNORE = auto()
    CHECK = auto()
    MAKE_WORK = auto()  # with a brought GCC if need be


class Applied(NamedTuple):
    """The plan that was kept, what its checks found, and how bitsandbytes fared."""

    plan: Plan
    found: dict[str, str]
    optimizer: OptimizerPlan | None
    error: CudaenvError | None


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
    nvcc: Nvcc = Nvcc.MAKE_WORK,
    new_torch: checks.TorchWorks | None = None,
) -> Outcome:
    """Plan and apply `desired`. The toolkits `minors` are checked, every file of them if `thorough`.

    If only bitsandbytes cannot be made to work, the plan is applied without it, unless it is required.
    """

    def apply(desired: Desired, installs: list[InstallToolkit], of_toolkits: list[Check]) -> Applied:
        optimizer = plan_optimizer() if plan_optimizer else None
        if not (error := optimizer.error if optimizer else None):
            changes = [*installs, *(optimizer.actions if optimizer else ())]
            all_checks = [*of_toolkits, checks.ConsumersWork(optimizer.binary if optimizer else "", False, new_torch)]
            release = (optimizer.installs if optimizer else "") or desired["locked_release"]
            plan = toolkits.plan(snapshot, desired | {"locked_release": release}, changes, all_checks, project)
            try:
                return Applied(plan, journal.apply(plan, snapshot, client), optimizer, None)
            except OptimizerError as failure:
                error = failure
        if optimizer_is_required:
            return Applied(Plan(desired), {}, optimizer, error)
        plan = toolkits.plan(snapshot, desired, installs, [*of_toolkits, checks.ConsumersWork("", True)], project)
        return Applied(plan, journal.apply(plan, snapshot, client), optimizer, error)

    snapshot.prefix.check_executable()
    wanted, downloaded_earlier = dict(desired["toolkits"]), 0
    with_nvcc = [minor for minor in minors if nvcc != Nvcc.IGNORE and resolve.has_nvcc(wanted[minor]["packages"])]
    may_bring = set(with_nvcc if nvcc == Nvcc.MAKE_WORK else ())
    wanted |= {minor: compilers.with_compiler(snapshot, client, wanted[minor]) for minor in may_bring}
    while True:
        desired = toolkits.with_known_hashes(snapshot, desired | {"toolkits": wanted})
        installs = toolkits.installations(snapshot, client, desired, minors, thorough)
        if not journal.dry_run:
            install.check_room(snapshot.prefix, [action.cost for action in installs])
        of_toolkits: list[Check] = [checks.NcclLoads(minor) for minor in minors if installs]
        of_toolkits += [compilers.NvccCompiles(minor, minor in may_bring) for minor in with_nvcc]
        try:
            outcome = _outcome(snapshot, minors, apply(desired, installs, of_toolkits), journal.dry_run)
            return outcome | {"download_bytes": outcome["download_bytes"] + downloaded_earlier}
        except compilers.SystemCompilerFails as failure:
            events.listener.note(f"nvcc fails with this system's compiler, so it gets its own: {failure}")
            downloaded_earlier += sum(action.cost.download_bytes for action in installs)
            may_bring.remove(failure.minor)
            try:
                wanted[failure.minor] = compilers.with_own_compiler(snapshot, client, wanted[failure.minor])
            except CudaenvError as error:  # the libraries are still of use
                events.listener.warn(error.message)


def _outcome(snapshot: Snapshot, minors: Sequence[str], applied: Applied, dry_run: bool) -> Outcome:
    plan, found, desired = applied.plan, applied.found, applied.plan.desired
    installs = [action for action in plan.actions if isinstance(action, InstallToolkit)]
    subject = minors[0] if len(minors) == 1 else desired["selected"]
    toolkit = desired["toolkits"][subject]
    return Outcome(
        prefix=str(snapshot.prefix),
        dry_run=dry_run,
        changed=bool(plan.actions),
        cuda=subject,
        version=toolkit["version"],
        profile=toolkit["profile"],
        source=toolkit["source"],
        nvcc=resolve.has_nvcc(toolkit["packages"]),
        nvcc_problem=found.pop(compilers.FAILURE, ""),
        packages=[package for action in installs for package in action.toolkit["packages"]],
        download_bytes=sum(action.cost.download_bytes for action in installs),
        disk_bytes=sum(action.cost.cache_bytes + action.cost.prefix_bytes for action in installs),
        optimizer=_optimizer_outcome(applied.optimizer, applied.error, found, dry_run),
        checks=[text for name, text in found.items() if name not in (checks.OPTIMIZER, checks.BINARY)],
        actions=plan.action_texts(),
        removals=plan.removal_texts(),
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
