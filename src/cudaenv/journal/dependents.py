"""The wheels of a change that packages installed since then require. Taking those back would break them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from cudaenv.journal.change import Entry
from cudaenv.model.prefix import Prefix
from cudaenv.probe import installed, python


class Needed(NamedTuple):
    by: list[str]
    instead: str  # how taking it back would leave them, such as "with torch 2.5.1"; empty if it replaced nothing


def needed_wheels(prefix: Prefix, entries: list[Entry]) -> dict[str, Needed]:
    """Return, by name, the wheels among `entries` that must stay as they are. One can stand for a whole set."""
    wheels = {entry["wheel"]["name"]: (entry["wheel"], entry) for entry in reversed(entries) if entry["wheel"]}
    needed: dict[str, Needed] = {}
    dependents = {
        name: installed.dependents(prefix.path / wheel["site"], {name, *versions(entry, after=True)})
        for name, (wheel, entry) in wheels.items()
    }
    paths = (Path(step.path.removesuffix("/METADATA")) for entry in entries for step in entry["steps"] if step.after)
    of_this_change = {path.name for path in paths if path.suffix == ".dist-info"}
    for _ in wheels:  # one that stays keeps what it requires in turn
        for name, (wheel, entry) in wheels.items():
            earlier, known = versions(entry, after=False), {*wheel["neighbours"], *of_this_change}
            for member, requirements in sorted(dependents[name].items()):
                users = []
                for info, requirement in requirements.items():
                    user = python.canonical_name(info.partition("-")[0])
                    counts = user in needed and user != name if user in wheels else info not in known
                    suits = member in earlier and requirement.specifier.contains(earlier[member], prereleases=True)
                    if counts and not suits:
                        users.append(user)
                if users:
                    instead = f"with {member} {earlier[member]}" if member in earlier else f"without {member}"
                    needed[name] = Needed(users, instead if earlier else "")
    return needed


def versions(entry: Entry, after: bool) -> dict[str, str]:
    """Return the distributions that an entry installed, or with `after` false, those that it replaced."""
    steps = (step for step in entry["steps"] if ":" in (step.after if after else step.before))
    return dict(
        filter(None, (python.parse_info_name(Path(step.path.removesuffix("/METADATA")).name) for step in steps))
    )


def is_back(prefix: Prefix, entry: Entry) -> bool:
    """Return whether another installer has put back the version of a wheel that the entry replaced."""
    if not (wheel := entry["wheel"]):
        return False
    present = python.distributions(prefix.path / wheel["site"]).get(wheel["name"])
    earlier, later = (versions(entry, after).get(wheel["name"]) for after in (False, True))
    return present is not None and present.version == earlier != later
