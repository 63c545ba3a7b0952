"""The journal applies plans to a prefix. A failure, Ctrl-C, recovery and `undo` all replay it backwards."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cudaenv import events
from cudaenv.errors import OptimizerError
from cudaenv.journal import history, steps
from cudaenv.journal.change import FORMAT, Change, Entry, WheelNote
from cudaenv.journal.steps import EMPTY_FOLDER, Step
from cudaenv.journal.workspace import IF_EMPTY, Workspace
from cudaenv.model.prefix import Prefix
from cudaenv.project import remembered
from cudaenv.system import files, locks

if TYPE_CHECKING:
    from cudaenv.conda.client import Client
    from cudaenv.journal.plan import Action, Plan
    from cudaenv.probe.snapshot import Snapshot


class Replan(Exception):
    """A check has found that another plan would do better."""


class Journal:
    """One command's hold on a prefix. All the plans that it applies make one change."""

    def __init__(self, prefix: Prefix, command: str, dry_run: bool) -> None:
        self.prefix, self.command, self.dry_run = prefix, command, dry_run
        self._pending = history.pending(prefix)
        self._had_state = prefix.has_state

    def apply(self, plan: Plan, snapshot: Snapshot, client: Client | None = None) -> dict[str, str]:
        """Take the plan's actions and return what its checks found.

        After an OptimizerError or a Replan only this plan is taken back, so that the caller can go on with another.
        """
        if self.dry_run:
            return {}
        earlier = len(self._pending.entries())
        draft = json.loads(json.dumps({**snapshot.state, **plan.desired}))
        work = Workspace(self._pending.folder / "staged", snapshot, draft, client)
        try:
            for action in plan.actions:
                self._perform(action, work)
            return {subject: text for check in plan.checks for subject, text in check.run(work).items()}
        except (OptimizerError, Replan):
            self._pending.revert(keep=earlier)
            raise

    def _perform(self, action: Action, work: Workspace) -> None:
        planned: dict[Path, tuple[Step, Path | None]] = {}

        def plan_folder(folder: Path) -> None:
            if folder not in planned and not os.path.lexists(folder):
                plan_folder(folder.parent)
                name = self.prefix.relative(folder)
                planned[folder] = Step(name, "", EMPTY_FOLDER), None
                if name not in work.state["folders"] and not name.startswith(".."):
                    work.state["folders"].append(name)

        for path, staged in action.stage(work).items():
            if staged is IF_EMPTY:
                planned[path] = Step(self.prefix.relative(path), EMPTY_FOLDER, ""), None
                continue
            before, after = steps.fingerprint(path), steps.fingerprint(staged) if staged else ""
            if before != after or after.startswith("folder"):  # a damaged folder can have a whole one's fingerprint
                plan_folder(path.parent)
                planned[path] = Step(self.prefix.relative(path), before, after), staged
        if planned:
            description = action.describe()
            entry = Entry(
                format=FORMAT,
                id=os.urandom(4).hex(),
                undo=description.undo,
                wheel=self._wheel_note(*description.wheel, list(planned)) if description.wheel else None,
                steps=[step for step, _ in planned.values()],
            )
            self._pending.perform(entry, [staged for _, staged in planned.values()])

    def _wheel_note(self, name: str, site: Path, arriving: list[Path]) -> WheelNote:
        folders = [*files.listdir(site), *(path.name for path in arriving if path.parent == site)]
        neighbours = [folder for folder in folders if folder.endswith("-info")]
        return WheelNote(name=name, site=self.prefix.relative(site), neighbours=neighbours)

    def commit(self) -> None:
        """Make what was applied final. Leaving `opened` does this too."""
        if self.dry_run:
            return
        committed = bool(self._pending.entries())
        if committed:
            files.remove(self._pending.folder / "staged")
            if not self._had_state:
                history.note_older_changes(self.prefix)
            self._pending.write_summary(self.command, "" if self._had_state else remembered.text(self.prefix))
            history.commit(self._pending)
        elif self._pending.folder.exists():
            history.discard(self._pending)
        if committed or self.prefix.has_state:
            remembered.save(self.prefix)

    def undo(self, change: Change, leave: set[str]) -> None:
        """Take back a committed change, except for the entries `leave`."""
        if self.dry_run:
            return
        earlier_request = change.summary()["remembered"]
        if leave:
            change.leave_out(leave)
        files.move(change.folder, self._pending.folder)  # from here on, the next command would finish the job
        history.note_older_changes(self.prefix)
        _take_back(self.prefix)
        remembered.save(self.prefix, earlier_request)

    def forget(self) -> None:
        for change in [] if self.dry_run else history.changes(self.prefix):
            history.discard(change)


@contextmanager
def opened(prefix: Prefix, command: str, dry_run: bool = False) -> Iterator[Journal]:
    """Hold a prefix for one command. Its plans are committed together at the end, or else all taken back."""
    prefix.check_writable()
    if dry_run:
        recover_if_abandoned(prefix)
        yield Journal(prefix, command, dry_run)
        return
    with _locked(prefix, wait=True):
        journal = Journal(prefix, command, dry_run)
        try:
            yield journal
            journal.commit()
        except BaseException:
            try:
                _take_back(prefix)
            except OSError as error:  # the first failure is the one to report
                events.listener.warn(f"could not take everything back ({error}); the next cudaenv command will")
            raise


def recover_if_abandoned(prefix: Prefix) -> None:
    """Take back a change whose process was killed, for a command that only reads.

    On some cluster file systems a lock holds on one machine only, so a change that began on another is left alone.
    """
    if not prefix.is_in_mid_change:
        return
    host = history.last_host(prefix)  # none if it was killed before it had begun, or as it cleared up
    is_empty = not host and history.made_folders(prefix) is not None and not history.pending(prefix).folder.exists()
    if is_empty or host == os.uname().nodename:
        with suppress(locks.Busy, OSError), _locked(prefix, wait=False):
            pass


@contextmanager
def _locked(prefix: Prefix, wait: bool) -> Iterator[None]:
    """Lock the prefix and recover it. One that ends up without a state is left as it was found."""
    with ExitStack() as stack:
        while True:
            with suppress(FileNotFoundError):  # the holder that we waited for took the folder away
                history.create(prefix)
                stack.enter_context(locks.held(prefix.root / history.LOCK, str(prefix), wait))
                break
            prefix.check_writable()
        history.create(prefix)
        history.record_host(prefix)
        try:
            if history.pending(prefix).folder.exists():
                events.listener.note("Taking back a change that was interrupted")
                _leave_needed_wheels(history.pending(prefix))
                _take_back(prefix)
                if prefix.has_state:
                    remembered.save(prefix)
            yield
        finally:
            if not prefix.has_state and not history.pending(prefix).entries():
                history.remove(prefix)


def _leave_needed_wheels(change: Change) -> None:
    """Keep the wheels of a killed command that the user has built on since."""
    entries = [entry for entry in change.entries() if entry["wheel"] and change.was_completed(entry)]
    if entries:
        from cudaenv.journal import dependents

        needed = dependents.needed_wheels(change.prefix, entries)
        for name, found in needed.items():
            events.listener.notice(f"{name} stays, since it is needed by {', '.join(found.by)}")
        change.leave_out({entry["id"] for entry in entries if entry["wheel"] and entry["wheel"]["name"] in needed})


def _take_back(prefix: Prefix) -> None:
    pending = history.pending(prefix)
    if pending.folder.exists():
        pending.revert()
        history.discard(pending)
