"""Planning to install and remove distributions.

A wheel is ours only while the very copy that we installed is there, and stays if another package has come to need it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from cudaenv import events
from cudaenv.actions.wheels import InstallWheel, ReleaseOriginal, RemoveWheel, original_version, originals
from cudaenv.errors import OptimizerError
from cudaenv.inside import placement
from cudaenv.journal.plan import Action
from cudaenv.model import ownership
from cudaenv.probe import installed, python
from cudaenv.probe.python import Distribution
from cudaenv.probe.snapshot import Snapshot


def our_copy(snapshot: Snapshot, name: str) -> Distribution | None:
    """Return the distribution if cudaenv installed the copy that is there now."""
    wheel = snapshot.state["wheels"].get(name)
    found = python.distributions(snapshot.prefix.path / wheel["site"]).get(name) if wheel else None
    return found if wheel and found and ownership.installed_wheel(wheel, found.info, found.version) else None


def _edited_files(snapshot: Snapshot, ours: Distribution) -> list[Path]:
    repair, changed = snapshot.state["repair"], filter(Path.exists, installed.changed_files(ours.info))
    return [path for path in changed if not (repair and placement.is_placed(repair, str(path)))]


def installation(
    snapshot: Snapshot,
    name: str,
    version: str = "",
    unpacked: Path | None = None,
    arguments: Sequence[str] = (),
    built_from: str = "",
) -> list[Action]:
    """Return the actions that install a distribution, in place of any that the env has."""
    prefix, env = snapshot.prefix, snapshot.env
    assert env
    if not prefix.contains(env.site):
        message = f"{env.python} keeps its packages in {env.site}, outside the prefix"
        raise OptimizerError("bad-prefix", message, "give --prefix the env that this Python belongs to")
    present, ours = python.distributions(env.site).get(name), our_copy(snapshot, name)
    if present and installed.installer_name(present.info) == "conda":
        raise OptimizerError("conda-owned", f"this {name} is a conda package", "change its release with conda")
    if present and not (present.info / "RECORD").is_file():
        message = f"{present.info} does not list its files, so it could not be put back"
        raise OptimizerError("in-the-way", message, f"uninstall {name} yourself, then run the command again")
    tops = {env.site / entry.path.partition("/")[0] for entry in (installed.record(present.info) if present else ())}
    if linked := sorted(top for top in tops if top.is_symlink() and top.is_dir()):
        message = f"{linked[0]} is a link to {linked[0].resolve()}, which is not the env's to change"
        raise OptimizerError("in-the-way", message, f"install a copy of {name} in the env, then run the command again")
    edited = _edited_files(snapshot, ours) if ours else []
    replaces_ours = ours is not None and present is not None and not edited
    actions: list[Action] = []
    if present and not replaces_ours and originals(prefix, name):
        actions.append(_release_original(snapshot, name, present))
    dependents = installed.dependents(env.site, [name])[name]
    for info, requirement in dependents.items():
        if version and not requirement.specifier.contains(version, prereleases=True):
            events.listener.warn(f"{info.partition('-')[0]} requires {name}{requirement.specifier}, not {version}")
    missed_by = snapshot.state["wheels"][name]["missed_by"] if replaces_ours else sorted(dependents)
    install = InstallWheel(name, env.site, version, present, replaces_ours, missed_by, unpacked, arguments, built_from)
    return [*actions, install]


def _release_original(snapshot: Snapshot, name: str, present: Distribution) -> ReleaseOriginal:
    """Return the action for a kept original that cannot go back. It goes only if the user's installer superseded it."""
    wheel = snapshot.state["wheels"].get(name)
    could_be_ours = wheel is None or our_copy(snapshot, name) is not None
    if wheel and wheel["installed_before"] and wheel["version"] == present.version:
        could_be_ours = True  # copying a project resets the times that version 0.1's records depend on
    return ReleaseOriginal(name, original_version(snapshot.prefix, name), keep=could_be_ours)


def _still_needed(snapshot: Snapshot, going: Mapping[str, str]) -> dict[str, list[str]]:
    """Return those of our wheels that cannot go, each with the distributions that have come to need it.

    `going` gives for each wheel the version that would take its place, or "".
    """
    prefix, records = snapshot.prefix, snapshot.state["wheels"]
    ours = {found.info.name: name for name in records if (found := our_copy(snapshot, name))}
    returning = {
        path.partition("/")[0]: kept
        for name in going
        for path, kept in originals(prefix, name).items()
        if path.endswith(".dist-info/METADATA")
    }
    dependents = {}
    for site in {records[name]["site"] for name in going}:
        names = [name for name in going if records[name]["site"] == site]
        dependents.update(installed.dependents(prefix.path / site, names, returning))
    staying: dict[str, list[str]] = {}

    def needs(info: str, name: str) -> bool:
        if going[name] and dependents[name][info].specifier.contains(going[name], prereleases=True):
            return False
        if info in ours:
            return ours[info] not in going or ours[info] in staying
        return info not in records[name]["missed_by"]

    for _ in going:  # one that stays keeps what it requires in turn
        for name in going:
            if users := [info.partition("-")[0] for info in dependents[name] if needs(info, name)]:
                staying[name] = users
    return staying


def removals(snapshot: Snapshot) -> list[Action]:
    """Return the actions that remove our wheels, and put back what they replaced. No Python of the env's is run."""
    prefix, records = snapshot.prefix, snapshot.state["wheels"]
    going = {}
    for name in records:
        if ours := our_copy(snapshot, name):
            if edited := _edited_files(snapshot, ours):
                events.listener.notice(f"{name} stays, since {edited[0]} was edited")
            else:
                going[name] = original_version(prefix, name)
    for name, users in _still_needed(snapshot, going).items():
        events.listener.notice(f"{name} stays, since it is needed by {', '.join(users)}")
        del going[name]
    actions: list[Action] = []
    for name, wheel in records.items():
        site = prefix.path / wheel["site"]
        present = python.distributions(site).get(name)
        if name in going or (present is None and originals(prefix, name)):
            actions.append(RemoveWheel(name, site, present, original_version(prefix, name)))
        elif present and originals(prefix, name):
            actions.append(_release_original(snapshot, name, present))
    return actions
