"""`add`, and `optimizer` and `doctor --fix`, which add the least that will do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.journal.journal import Journal
from cudaenv.manage.install import Nvcc, Outcome, reconcile
from cudaenv.model.desired import Desired, Toolkit, desired_part, minor_of
from cudaenv.planning import optimizer_request, requests, selection
from cudaenv.probe.python import why_no_cuda_torch
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import manifest, tracking
from cudaenv.project.locate import MANIFEST

if TYPE_CHECKING:
    from cudaenv.planning.checks import TorchWorks
    from cudaenv.planning.optimizer import OptimizerPlan


def project_defaults(snapshot: Snapshot) -> manifest.Manifest | None:
    """Return the project's file, unless it is about another prefix."""
    path = snapshot.folder / MANIFEST
    if not path.exists():
        return None
    is_about_prefix = tracking.manifest_for(snapshot.folder, snapshot.prefix, snapshot.state)
    return manifest.read(path) if is_about_prefix or not tracking.prefixes_of(snapshot.folder) else None


def named_target(snapshot: Snapshot) -> dict[str, Any]:
    """Return the fields of Desired that --gpu and --driver set."""
    return {key: value for key, value in (("gpu", snapshot.gpu), ("driver", snapshot.driver)) if value}


def with_toolkit(snapshot: Snapshot, toolkit: Toolkit, settings: dict[str, Any]) -> Desired:
    """Return the prefix's desired state with `toolkit` selected, and with the fields in `settings`."""
    minor, desired = minor_of(toolkit), desired_part(snapshot.state)
    desired.update(settings)  # type: ignore[typeddict-item]
    return desired | {"toolkits": {**desired["toolkits"], minor: toolkit}, "selected": minor}


def optimizer_wanted(snapshot: Snapshot, project: manifest.Manifest | None) -> optimizer_request.OptimizerRequest:
    """Return what the user and the project have asked of bitsandbytes."""
    return optimizer_request.of(snapshot, (project.desired if project else snapshot.state)["release"])


def add(journal: Journal, snapshot: Snapshot, client: Client, given: Toolkit, with_optimizer: bool) -> Outcome:
    project, settings = project_defaults(snapshot), named_target(snapshot)
    with_optimizer = with_optimizer and (project is None or project.desired["optimizer"])
    if with_optimizer != snapshot.state["optimizer"]:
        settings["optimizer"] = with_optimizer
    wanted = optimizer_wanted(snapshot, project) if with_optimizer else None
    sonames = []
    if snapshot.env and ((wanted and wanted.is_asked_for) or "bitsandbytes" in snapshot.env.packages):
        from cudaenv.planning import optimizer

        sonames = optimizer.sonames(snapshot, pin=wanted.pin if wanted else "")
    toolkit = requests.for_add(snapshot, client, given, project, sonames)
    plan_optimizer: Callable[[], OptimizerPlan] | None = None
    if snapshot.env and wanted:
        from cudaenv.planning import optimizer

        plan_optimizer = optimizer.not_asked_for
        if wanted.is_asked_for or (wanted.project_is_silent and toolkit["profile"] != "needed"):
            plan_optimizer = partial(optimizer.plan, snapshot, client, pin=wanted.pin)
    return select(journal, snapshot, client, toolkit, settings, False, plan_optimizer)


def repair_optimizer(
    journal: Journal, snapshot: Snapshot, client: Client, channel: str, release: str = "", binary: Path | None = None
) -> Outcome:
    if why := why_no_cuda_torch(snapshot.env):
        raise CudaenvError("cpu-torch", f"bitsandbytes needs a CUDA torch, and {why}", "install one in this env first")
    return add_least(journal, snapshot, client, channel, [], True, release, binary, optimizer_is_required=True)


def add_least(
    journal: Journal,
    snapshot: Snapshot,
    client: Client,
    channel: str,
    sonames: Sequence[str],
    with_optimizer: bool,
    release: str = "",
    binary: Path | None = None,
    optimizer_is_required: bool = False,
    major: int = 0,
    parts: Sequence[str] = (),
) -> Outcome:
    """Keep the selected toolkit, renew links and hooks, and add packages only for libraries that are nowhere else."""
    from cudaenv.planning import optimizer

    project, settings, pin = project_defaults(snapshot), named_target(snapshot), ""
    if with_optimizer:
        settings |= {} if snapshot.state["optimizer"] else {"optimizer": True}
        settings |= {"release": release} if release else {}
        pin, selected = optimizer_wanted(snapshot, project).pin, snapshot.state["selected"]
        if snapshot.env and (not selected or selected.startswith(f"{snapshot.env.cuda[0]}.")):
            sonames = [*sonames, *optimizer.sonames(snapshot, release, pin)]
    toolkit = requests.smallest(snapshot, client, channel, project, sonames, major, parts)
    plan_optimizer = partial(optimizer.plan, snapshot, client, release, pin, binary) if with_optimizer else None
    return select(journal, snapshot, client, toolkit, settings, True, plan_optimizer, optimizer_is_required)


def select(
    journal: Journal,
    snapshot: Snapshot,
    client: Client,
    toolkit: Toolkit,
    settings: dict[str, Any],
    is_repair: bool,
    plan_optimizer: Callable[[], OptimizerPlan] | None,
    optimizer_is_required: bool = False,
    new_torch: TorchWorks | None = None,
) -> Outcome:
    """Install and select `toolkit`, and record it with `settings` in the project's files."""
    desired, minors = with_toolkit(snapshot, toolkit, settings), [minor_of(toolkit)]
    if is_repair:
        nvcc, project = Nvcc.IGNORE, selection.project_update_for_repair(snapshot, minors[0], settings)
    else:
        nvcc, project = Nvcc.MAKE_WORK, selection.project_update(snapshot, minors, settings=settings)
    return reconcile(
        journal,
        snapshot,
        client,
        desired,
        minors,
        project,
        plan_optimizer,
        optimizer_is_required,
        nvcc=nvcc,
        new_torch=new_torch,
    )
