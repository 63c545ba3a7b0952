"""The plan that gives a prefix its desired toolkits, with their views, hooks and the selection."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from cudaenv.actions.hooks import HookScripts, WriteHooks
from cudaenv.actions.records import UpdateProject
from cudaenv.actions.toolkits import InstallToolkit, title
from cudaenv.actions.views import RenewViews, wanted_views
from cudaenv.activation import hooks, view
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.journal import history
from cudaenv.journal.plan import Action, Check, Plan
from cudaenv.model import releases
from cudaenv.model.desired import Desired
from cudaenv.model.versions import driver_text, numbers
from cudaenv.planning import removal, selection
from cudaenv.planning.checks import StartupScriptsCompile
from cudaenv.probe.machine import Machine
from cudaenv.probe.snapshot import Snapshot
from cudaenv.toolkit import folders, install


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


def installations(
    snapshot: Snapshot, client: Client, desired: Desired, minors: Iterable[str], thorough: bool
) -> list[InstallToolkit]:
    """Return the actions that install those of `minors` that are absent, different or damaged."""
    prefix, actions = snapshot.prefix, []
    for minor in minors:
        toolkit, held, folder = desired["toolkits"][minor], snapshot.state["toolkits"].get(minor), prefix.toolkit(minor)
        same_packages = folders.holds(folder, minor, toolkit)
        damage = folders.damage(folder, toolkit["packages"], thorough) if same_packages else ""
        if same_packages and not damage:
            continue
        if toolkit["packages"]:
            check_driver(snapshot.machine, numbers(minor)[0])
            install.check_path_length(folder)
        replaces = title(held) if held and folder.exists() else ""
        actions.append(InstallToolkit(toolkit, replaces, damage, install.cost(client, prefix, toolkit["packages"])))
        actions[-1].check_unused(snapshot)
    return actions


def with_known_hashes(snapshot: Snapshot, desired: Desired) -> Desired:
    """Give a toolkit that was resolved again its installed records, since a label's index has no sha256."""
    toolkits = dict(desired["toolkits"])
    for minor, held in snapshot.state["toolkits"].items():
        packages = toolkits[minor]["packages"] if minor in toolkits else []
        if packages and folders.identity(minor, packages) == folders.identity(minor, held["packages"]):
            toolkits[minor] = toolkits[minor] | {"packages": held["packages"]}
    return desired | {"toolkits": toolkits}


def plan(
    snapshot: Snapshot,
    desired: Desired,
    changes: Sequence[Action],
    checks: Sequence[Check],
    project: UpdateProject | None,
) -> Plan:
    """Return the whole plan around `changes`, the actions on toolkits, wheels and binaries."""
    prefix, actions = snapshot.prefix, list(changes)
    if changes or _views_are_outdated(snapshot, desired):
        actions.append(RenewViews())
        checks = [StartupScriptsCompile(), *checks]
    made_prefix = not prefix.path.exists() or prefix.path in (history.made_folders(prefix) or [])
    if contents := hooks.shell_files(prefix, snapshot.state, made_prefix):
        actions.append(WriteHooks(contents))
    if scripts := hooks.venv_scripts(prefix):
        actions.append(HookScripts(list(scripts)))
    actions += selection.select_actions(snapshot, desired["selected"])
    actions += removal.toolkit_removals(snapshot, keep=desired["toolkits"])  # once another is selected
    return Plan(desired, selection.with_records(snapshot, desired, actions, project), checks)


def _views_are_outdated(snapshot: Snapshot, desired: Desired) -> bool:
    prefix, views = snapshot.prefix, wanted_views(snapshot, desired)
    if any(view.changes(prefix.view(minor), entries) for minor, entries in views.items()):
        return True
    return bool(hooks.startup_files(prefix, snapshot.state, snapshot.env)) or hooks.lacks_nvcc_link(
        prefix, snapshot.state
    )
