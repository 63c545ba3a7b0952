"""Holding a prefix for a change, and finishing a change that was cut short.

`state.json` is the commit point. A `pending` file beside it says that the rest may not match it yet.
A `busy` file says that someone holds the lock, for `use`, which takes none.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cudaenv import events
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.model.versions import numbers
from cudaenv.system import files

if TYPE_CHECKING:
    from cudaenv.probe.python import Env

CLEAR = "clear"


@contextmanager
def changing(prefix: Prefix, mend: bool = False) -> Iterator[State]:
    """`mend` first makes the prefix match its state, as after an interruption."""
    with prefix.locked() as state:
        try:
            (prefix.root / "busy").touch()
            if (pending := prefix.root / "pending").exists():
                events.listener.note("Finishing a change that was interrupted")
                _recover(prefix, state, pending.read_text())
            elif mend:
                _recover(prefix, state, "")
            yield state
        finally:
            files.remove(prefix.root / "busy")


def is_at_rest(prefix: Prefix) -> bool:
    return not any((prefix.root / name).exists() for name in ("busy", "pending"))


def begin(prefix: Prefix, goal: str) -> None:
    """`goal` is the toolkit to select in the end, or CLEAR."""
    files.write(prefix.root / "pending", goal)


def settle(prefix: Prefix, state: State, env: Env | None, goal: str) -> bool:
    """Make toolkits, views, hooks and the selection match `state`. Return whether anything changed."""
    from cudaenv.activation import wiring
    from cudaenv.toolkit import folders

    folders.arrange(prefix, state["toolkits"])
    changed = wiring.wire(prefix, state, env)
    choices = [goal, prefix.current(), *sorted(state["toolkits"], key=numbers, reverse=True)]
    if selected := next((minor for minor in choices if minor and minor in state["toolkits"]), None):
        return prefix.select(selected) or changed
    files.remove(prefix.root / "current")
    return changed


def finish(prefix: Prefix, state: State) -> None:
    """Let go of what was kept for undo."""
    from cudaenv.toolkit import folders

    folders.sweep(prefix, state["toolkits"])
    files.remove(prefix.root / "pending")


def clear(prefix: Prefix, state: State, env: Env | None) -> None:
    """Take everything out of the prefix. Each step can be repeated."""
    from cudaenv.activation import hooks
    from cudaenv.optimizer import distributions, place

    begin(prefix, CLEAR)
    place.undo(prefix, state)
    if env:
        distributions.remove_all(prefix, state, env)
    hooks.remove(prefix, state)
    state.update(toolkits={}, wishes={}, wheels={}, edited=[])  # type: ignore[call-arg]
    last = ["state.copy", "state.json", "pending"]
    for name in [*(name for name in files.listdir(prefix.root) if name not in (".lock", "busy", *last)), *last]:
        files.remove(prefix.root / name)


def inspect_or_none(prefix: Prefix) -> Env | None:
    """Removing and recovering must work in an env whose Python no longer does."""
    from cudaenv.errors import CudaenvError
    from cudaenv.probe import python

    try:
        return python.inspect(prefix)
    except CudaenvError as error:
        events.listener.warn(f"{error.message}, so its packages are left as they are")
        return None


def _recover(prefix: Prefix, state: State, goal: str) -> None:
    from cudaenv.activation import hooks
    from cudaenv.inside import startup
    from cudaenv.optimizer import distributions, place
    from cudaenv.project import remembered

    env = inspect_or_none(prefix)
    if goal == CLEAR or (not state["toolkits"] and not state["wheels"] and not state["repair"]):
        clear(prefix, state, env)
    else:
        hooks.sweep(prefix, state)
        if state["repair"]:
            place.sweep(prefix, state["repair"])
            startup.mend(str(prefix), state["repair"])
        if env:
            distributions.remove_all(prefix, state, env, only_unfinished=True)
        settle(prefix, state, env, goal)
        finish(prefix, state)
    remembered.save(prefix, state)
