"""The wheels of a change that packages installed since then require. Taking those back would break them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from cudaenv.journal.change import Entry
from cudaenv.model.prefix import Prefix
from cudaenv.probe import installed, python


class Needed(NamedTuple):
    by: list[str]
    earlier_version: str  # what taking it back would restore, which does not suit them; empty for nothing


def needed_wheels(prefix: Prefix, entries: list[Entry]) -> dict[str, Needed]:
    """Return, by name, the wheels among `entries` that must stay as they are."""
    wheels = {entry["wheel"]["name"]: (entry["wheel"], entry) for entry in reversed(entries) if entry["wheel"]}
    needed: dict[str, Needed] = {}
    dependents = {
        name: installed.dependents(prefix.path / wheel["site"], [name])[name] for name, (wheel, _) in wheels.items()
    }
    for _ in wheels:  # one that stays keeps what it requires in turn
        for name, (wheel, entry) in wheels.items():
            earlier, users = _earlier_version(entry, name), []
            for info, requirement in dependents[name].items():
                user = python.canonical_name(info.partition("-")[0])
                counts = user in needed if user in wheels else info not in wheel["neighbours"]
                if counts and not (earlier and requirement.specifier.contains(earlier, prereleases=True)):
                    users.append(user)
            if users:
                needed[name] = Needed(users, earlier)
    return needed


def _earlier_version(entry: Entry, name: str) -> str:
    replaced = (Path(step.path.removesuffix("/METADATA")) for step in entry["steps"] if ":" in step.before)
    parsed = (python.parse_info_name(path.name) for path in replaced)
    return next((found[1] for found in parsed if found and found[0] == name), "")
