"""Plans that choose the selected toolkit, and the last actions of every plan. `use` loads no other planner."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from cudaenv import events
from cudaenv.actions.records import Select, UpdateProject, WriteState
from cudaenv.errors import CudaenvError
from cudaenv.journal.plan import Action, Plan
from cudaenv.model.desired import Desired, desired_part, satisfies
from cudaenv.model.prefix import Prefix, in_the_way
from cudaenv.model.versions import Version
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import tracking
from cudaenv.project.locate import MANIFEST
from cudaenv.system import files


def plan_use(snapshot: Snapshot, version: Version) -> Plan:
    prefix = snapshot.prefix
    minor = prefix.find(snapshot.state, version)
    if not prefix.view(minor).is_dir():
        raise CudaenvError("not-installed", f"the files of CUDA {minor} are missing", "run `cudaenv sync`")
    desired = desired_part(snapshot.state) | {"selected": minor}
    actions = select_actions(snapshot, minor)
    project = project_update(snapshot)
    if project and not project.lists(minor):
        project = project._replace(touched=[minor])
    if project and project.contents({**snapshot.state, **desired}):
        actions.append(project)
    return Plan(desired, actions)


def current_is_ours(prefix: Prefix) -> bool:
    """Return whether `current` is our link, or the folder that `cp -rL` makes of it."""
    current = prefix.root / "current"
    if current.is_symlink():
        return os.readlink(current).startswith("views/")
    return bool(prefix.selected()) and files.is_copy_of(current, prefix.view(prefix.selected()))


def select_actions(snapshot: Snapshot, minor: str) -> list[Action]:
    prefix, current = snapshot.prefix, snapshot.prefix.root / "current"
    if os.path.lexists(current) and not current_is_ours(prefix):
        raise in_the_way(current)
    if minor == snapshot.state["selected"] and not files.is_folder(current):
        return []
    return [Select(minor, snapshot.state["selected"])]


def project_update(
    snapshot: Snapshot,
    touched: Sequence[str] = (),
    dropped: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
) -> UpdateProject | None:
    """Return the action that keeps the project's files current, if they are about this prefix."""
    folders = (snapshot.working_folder, *snapshot.working_folder.parents)
    if not any(os.path.exists(folder / MANIFEST) for folder in folders):  # spares `use` the search for the root
        return None
    if path := tracking.manifest_for(snapshot.folder, snapshot.prefix, snapshot.state):
        return UpdateProject(path, touched, dropped, settings or {})
    if (snapshot.folder / MANIFEST).exists():
        events.listener.note(f"{MANIFEST} is not about {snapshot.prefix}, so it stays as it is")
    return None


def project_update_for_repair(
    snapshot: Snapshot, minor: str, settings: Mapping[str, object] | None = None
) -> UpdateProject | None:
    """Like `project_update`, but files that ask for what the prefix does not hold yet stay as they are."""
    from cudaenv.project import manifest

    if (update := project_update(snapshot, [minor], settings=settings)) is None:
        return None
    project, state = manifest.read(update.manifest), snapshot.state
    listed = project.desired
    asked = listed["toolkits"] or {minor: project.defaults | {"requested": minor}}
    is_held = all(
        satisfies(state["toolkits"][name], one) if name in state["toolkits"] else one["profile"] == "needed"
        for name, one in asked.items()
    )
    if is_held and (not listed["selected"] or state["selected"] in ("", listed["selected"])):
        return update
    events.listener.note(f"{MANIFEST} asks for more than this repair; it stays as it is, and `cudaenv sync` applies it")
    return None


def with_records(
    snapshot: Snapshot, desired: Desired, actions: Sequence[Action], project: UpdateProject | None
) -> list[Action]:
    """Return `actions`, followed by those that write the project's files and the state."""
    result = list(actions)
    # Reading the project's files now finds their faults before any download.
    if project and project.contents({**snapshot.state, **desired}):
        result.append(project)
    is_recorded = desired == desired_part(snapshot.state) and all(map(os.path.exists, snapshot.prefix.state_files))
    if actions or not is_recorded:
        result.append(WriteState())
    return result
