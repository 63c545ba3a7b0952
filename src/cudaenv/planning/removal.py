"""Plans that remove a toolkit, or everything that cudaenv made."""

from __future__ import annotations

from collections.abc import Collection

from cudaenv import events
from cudaenv.actions.files import RemoveFiles, RemoveFolders
from cudaenv.actions.hooks import UnhookScripts
from cudaenv.actions.records import Select, WriteState
from cudaenv.actions.toolkits import RemoveToolkit
from cudaenv.activation import hooks, in_use
from cudaenv.errors import CudaenvError
from cudaenv.journal.plan import Action, Plan
from cudaenv.model import ownership
from cudaenv.model.desired import desired_part, nothing
from cudaenv.model.versions import Version, numbers
from cudaenv.planning import selection
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import files
from cudaenv.toolkit import folders


def toolkit_removals(snapshot: Snapshot, keep: Collection[str]) -> list[Action]:
    """Return the actions that remove every toolkit but `keep`."""
    held, base = snapshot.state["toolkits"], snapshot.prefix.root / "toolkits"
    versions = {minor: toolkit["version"] for minor, toolkit in held.items()}
    for name in files.listdir(base):  # what a killed version 0.1 left, or a toolkit whose state was lost
        if name not in held and (name.startswith(".") or not keep) and folders.is_ours(base / name):
            versions[name] = f"files in toolkits/{name}"
    return [_removal(snapshot, name, version) for name, version in versions.items() if name not in keep]


def _removal(snapshot: Snapshot, name: str, version: str) -> Action:
    in_use.check_unused(snapshot.prefix, name)
    return RemoveToolkit(name, version)


def plan_remove(snapshot: Snapshot, version: Version) -> Plan:
    """Plan to remove one toolkit. The hooks and the optimizer's repairs stay."""
    state = snapshot.state
    minor = snapshot.prefix.find(state, version)
    same_major = [other for other in state["toolkits"] if other.startswith(f"{version[0]}.")]
    if len(version) == 1 and len(same_major) > 1:
        message = f"{version[0]} could mean {' or '.join(same_major)}"
        raise CudaenvError("ambiguous-version", message, "name the one to remove")
    toolkits = {other: toolkit for other, toolkit in state["toolkits"].items() if other != minor}
    selected = state["selected"] if state["selected"] in toolkits else max(toolkits, key=numbers, default="")
    desired = desired_part(state) | {"toolkits": toolkits, "selected": selected}
    actions = selection.select_actions(snapshot, selected)
    actions.append(_removal(snapshot, minor, state["toolkits"][minor]["version"]))
    project = selection.project_update(snapshot, dropped=[minor])
    return Plan(desired, selection.with_records(snapshot, desired, actions, project))


def plan_remove_all(snapshot: Snapshot) -> Plan:
    """Plan to leave the prefix as it was before cudaenv. The project's files stay, so `sync` can restore it."""
    prefix, state = snapshot.prefix, snapshot.state
    actions: list[Action] = []
    if state["repair"]:
        from cudaenv.actions.binaries import RemoveBinaries

        actions.append(RemoveBinaries(state["repair"]))
    if state["wheels"]:
        from cudaenv.planning import wheels

        actions += wheels.removals(snapshot)
    if scripts := sorted({*state["scripts"], *hooks.scripts_with_blocks(prefix)}):
        actions.append(UnhookScripts(scripts))
    owned = [name for name in state["files"] if ownership.owns_file(prefix, state, name)]
    for name in state["files"]:
        if name not in owned and (prefix.path / name).exists():
            events.listener.warn(f"{prefix.path / name} stays, since it was edited")
    if owned:
        actions.append(RemoveFiles(owned))
    if state["selected"] and selection.current_is_ours(prefix):
        actions.append(Select("", state["selected"]))
    actions += toolkit_removals(snapshot, keep=())
    if prefix.has_state:
        actions += [RemoveFolders(state["folders"]), WriteState(keep=False)]
    return Plan(nothing(), actions)
