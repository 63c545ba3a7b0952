"""`sync`: make the prefix match the project's files, else its own state, else its remembered request."""

from __future__ import annotations

from functools import partial

from cudaenv import events
from cudaenv.actions.records import UpdateProject
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.journal.journal import Journal
from cudaenv.manage import add, lock
from cudaenv.manage.install import Nvcc, Outcome, reconcile
from cudaenv.model.desired import Build, Desired, desired_part, parse_channel
from cudaenv.model.versions import numbers
from cudaenv.planning import optimizer, optimizer_request, wheels
from cudaenv.probe import build_sources
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import lockfile, manifest, remembered, tracking
from cudaenv.project.locate import LOCK, MANIFEST
from cudaenv.system.secrets import redact_words


def sync(
    journal: Journal, snapshot: Snapshot, client: Client, must_be_locked: bool, prefix_was_named: bool
) -> tuple[Outcome, list[Build]]:
    """Return the outcome, and the builds that are still to be done. Their paths start at the project's root."""
    prefix, folder = snapshot.prefix, snapshot.folder
    client.channels.name(parse_channel(snapshot.variables.get("CUDAENV_CHANNEL", "")))  # it may hold a login
    follows_project, is_projects_prefix = _relation(snapshot, must_be_locked, prefix_was_named)
    if follows_project:
        desired = _from_project(snapshot, client, must_be_locked)
    else:
        own = desired_part(snapshot.state)
        desired = own if own["toolkits"] else remembered.load(prefix) or own
    toolkits, builds = desired["toolkits"], desired["builds"]
    if not toolkits:
        raise CudaenvError("nothing-to-sync", f"no toolkit has been asked for in {prefix}", "run `cudaenv add VERSION`")
    desired.update(add.named_target(snapshot))  # type: ignore[typeddict-item]
    desired["builds"] = [_stored_form(snapshot, build) for build in builds]
    if desired["selected"] not in toolkits:
        desired["selected"] = max(toolkits, key=numbers)
    snapshot = Snapshot(prefix, snapshot.gpu, snapshot.driver, (desired["gpu"], desired["driver"]), snapshot.state)

    plan_optimizer = None
    if desired["optimizer"]:
        plan_optimizer = partial(_plan_optimizer, snapshot, client, desired, must_be_locked, follows_project)
    project = None
    if is_projects_prefix and not must_be_locked:
        project = UpdateProject(folder / MANIFEST, list(toolkits), [], {}, lock_only=True)
    nvcc = Nvcc.CHECK if must_be_locked or client.settings.offline else Nvcc.MAKE_WORK
    outcome = reconcile(
        journal, snapshot, client, desired, list(toolkits), project, plan_optimizer, thorough=True, nvcc=nvcc
    )
    if is_projects_prefix and not journal.dry_run and not tracking.prefixes_of(folder):
        tracking.assign(folder, prefix)
    if nvcc == Nvcc.CHECK and (problem := outcome["nvcc_problem"]):  # the prefix is what the lock asks for
        events.listener.warn(f"nvcc cannot compile on this machine ({problem}); `cudaenv add` brings a compiler")
        outcome["nvcc_problem"] = ""
    return outcome, builds


def _plan_optimizer(
    snapshot: Snapshot, client: Client, desired: Desired, must_be_locked: bool, follows_project: bool
) -> optimizer.OptimizerPlan:
    locked = desired["locked_release"]
    wanted = optimizer_request.of(snapshot, desired["release"] or locked)
    if not wanted.is_asked_for:
        return optimizer.not_asked_for()
    # A copy that the user installed outranks the locked release, except under --locked.
    must_match = must_be_locked or (follows_project and locked and wheels.our_copy(snapshot, "bitsandbytes"))
    return optimizer.plan(snapshot, client, desired["release"] or (locked if must_match else ""), wanted.pin)


def _relation(snapshot: Snapshot, must_be_locked: bool, prefix_was_named: bool) -> tuple[bool, bool]:
    """Return whether the prefix is to follow the project's files, and whether they are about it."""
    prefix, folder = snapshot.prefix, snapshot.folder
    if not (folder / MANIFEST).exists():
        if must_be_locked or (folder / LOCK).exists():
            raise CudaenvError("stale-lock", f"this folder has no {MANIFEST}", "restore it, or run `cudaenv lock`")
        return False, False
    if tracking.manifest_for(folder, prefix, snapshot.state):
        return True, True
    if not prefix_was_named and snapshot.state["toolkits"] and not prefix.path.is_relative_to(folder):
        message = f"{MANIFEST} names no prefix, and the active env {prefix} may be another project's"
        cause = f"it holds CUDA {', '.join(snapshot.state['toolkits'])}"
        raise CudaenvError("ambiguous-prefix", message, "name this project's env with --prefix", cause)
    if not tracking.prefixes_of(folder):
        return True, True
    has_own_request = bool(snapshot.state["toolkits"] or remembered.load(prefix))
    return must_be_locked or not has_own_request or not prefix_was_named, False


def _from_project(snapshot: Snapshot, client: Client, must_be_locked: bool) -> Desired:
    listed = manifest.read(snapshot.folder / MANIFEST).desired
    locked = lockfile.read(snapshot.folder / LOCK, listed["toolkits"])
    if must_be_locked and (stale := lock.stale_parts(listed, locked)):
        message = f"{LOCK} does not match {MANIFEST} for {', '.join(stale)}"
        raise CudaenvError("stale-lock", message, "run `cudaenv lock`, and commit the result")
    earlier = snapshot.state if snapshot.state["toolkits"] else remembered.load(snapshot.prefix) or snapshot.state
    release = listed["release"] or locked["locked_release"] or earlier["locked_release"]
    toolkits = lock.resolved(snapshot, client, listed, locked)
    return listed | {"toolkits": toolkits, "locked_release": release}


def _stored_form(snapshot: Snapshot, build: Build) -> Build:
    """Return a build of `cudaenv.toml` as the state records it: without secrets, and with an absolute path."""
    source = build_sources.stored_text(build["source"], snapshot.folder)
    return build | {"source": source, "options": redact_words(build["options"])}
