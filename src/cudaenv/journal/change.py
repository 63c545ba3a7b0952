"""A change: everything that one command did to a prefix, as a folder.

log.jsonl       a line for each action, with its steps, written before they are taken
saved-*         what the steps replaced
summary.json    written at the commit: the command, and what it left at each path
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from cudaenv import events
from cudaenv.journal import steps
from cudaenv.journal.steps import Step
from cudaenv.journal.workspace import kept_path
from cudaenv.model import schema
from cudaenv.model.prefix import Prefix
from cudaenv.system import files

FORMAT = 1


class WheelNote(TypedDict):
    name: str
    site: str  # relative to the prefix
    neighbours: list[str]  # the .dist-info and .egg-info folders that were there


class Entry(TypedDict):
    """One action in the log."""

    format: int
    id: str
    undo: str  # what taking it back does, in words
    wheel: WheelNote | None  # the distribution that it installed or removed
    steps: list[Step]


class Summary(TypedDict):
    format: int
    command: str
    saved_bytes: int
    fingerprints: dict[str, str]
    remembered: str  # the remembered request of an env that had been made again, which this change replaced


class Change:
    def __init__(self, prefix: Prefix, folder: Path) -> None:
        self.prefix, self.folder = prefix, folder
        self.log = folder / "log.jsonl"

    def entries(self) -> list[Entry]:
        """Read the log. A line without its end was cut short, so none of its steps was taken."""
        lines = self.log.read_bytes().split(b"\n")[:-1] if self.log.exists() else []
        entries: list[Entry] = list(map(json.loads, lines))
        for entry in entries:
            schema.format_of(entry, FORMAT, self.log)
            entry["steps"] = [Step(*fields) for fields in entry["steps"]]
        return entries

    def summary(self) -> Summary:
        path = self.folder / "summary.json"
        summary: Summary = json.loads(path.read_bytes())
        schema.format_of(summary, FORMAT, path)
        return summary

    def places(self, entry: Entry) -> Iterator[tuple[Step, Path, Path]]:
        """Yield each step of an entry, with the path that it changes and where the old content is saved."""
        for number, step in enumerate(entry["steps"]):
            yield step, self.prefix.path / step.path, self.folder / f"saved-{entry['id']}-{number}"

    def perform(self, entry: Entry, staged: list[Path | None]) -> None:
        """Log an entry, then take its steps."""
        self.folder.mkdir(exist_ok=True)
        with self.log.open("ab") as log:
            log.write(_line(entry))
        for (step, path, saved), new in zip(self.places(entry), staged, strict=True):
            steps.take(step, path, new, saved)

    def revert(self, keep: int = 0) -> None:
        """Take back all entries but the first `keep`, last first. Each leaves the log once it is done."""
        entries = self.entries()
        if entries and self.log.stat().st_nlink > 1:  # `cp -al` has shared it with a copy of the project
            with files.replacing(self.log) as own:
                own.write_bytes(self.log.read_bytes())
        sizes = [len(_line(entry)) for entry in entries]
        while len(entries) > keep:
            self._revert_entry(entries.pop())
            os.truncate(self.log, sum(sizes[: len(entries)]))

    def _revert_entry(self, entry: Entry) -> None:
        places = list(self.places(entry))
        # If the user has installed this distribution since, putting any old file back would mix two releases.
        superseded = bool(entry["wheel"]) and any(steps.was_changed_by_others(step, path) for step, path, _ in places)
        left = [place for place in reversed(places) if superseded or not steps.revert(*place)]
        if earlier := [(step, saved) for step, _, saved in left if step.is_about_content and os.path.lexists(saved)]:
            what = self.prefix.path / os.path.commonpath([step.path for step, _ in earlier])
            kept = kept_path(self.prefix, what, "was changed after cudaenv was stopped, so its old content stays out")
            if superseded:
                changed = next(path for step, path, _ in places if steps.was_changed_by_others(step, path))
                events.listener.warn(f"could not {entry['undo']}, since {changed} has changed; run `cudaenv doctor`")
            for step, saved in earlier:
                target = kept / os.path.relpath(self.prefix.path / step.path, what)
                target.parent.mkdir(parents=True, exist_ok=True)
                files.move(saved, target)

    def was_completed(self, entry: Entry) -> bool:
        """Return whether all of an entry's new files have arrived."""
        return all(os.path.lexists(path) for step, path, _ in self.places(entry) if step.after) and not any(
            step.before and step.is_about_content and not os.path.lexists(saved)
            for step, _, saved in self.places(entry)
        )

    def leave_out(self, ids: set[str]) -> None:
        """Drop entries from the log, so that what they did stays when the rest is taken back."""
        files.write(self.log, b"".join(_line(entry) for entry in self.entries() if entry["id"] not in ids))

    def write_summary(self, command: str, remembered: str) -> None:
        taken = [step for entry in self.entries() for step in entry["steps"] if step.is_about_content]
        fingerprints = {step.path: step.after for step in taken}
        for path in list(fingerprints):  # where one step's path lies in another's, the later step changed both
            if outer := [str(folder) for folder in Path(path).parents if str(folder) in fingerprints]:
                fingerprints.update(dict.fromkeys([path, *outer], "?"))
        summary = Summary(
            format=FORMAT,
            command=command,
            saved_bytes=sum(map(steps.saved_bytes, taken)),
            fingerprints={
                path: steps.fingerprint(self.prefix.path / path) if known == "?" else known
                for path, known in fingerprints.items()
            },
            remembered=remembered,
        )
        (self.folder / "summary.json").write_text(json.dumps(summary))


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"
