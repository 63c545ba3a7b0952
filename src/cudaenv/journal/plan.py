"""A plan: actions and checks, as data. Planners make plans and write nothing; the journal applies them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from cudaenv.journal.workspace import Edits, Workspace
from cudaenv.model.desired import Desired


class Description(NamedTuple):
    """How an action is shown. Both texts start with a verb: "install CUDA 11.8.0"."""

    do: str
    undo: str
    removes: bool = False  # something goes or is replaced, so a real run names it too
    wheel: tuple[str, Path] | None = None  # the distribution that it installs or removes, and its site-packages


class Action(Protocol):
    def describe(self) -> Description: ...

    def stage(self, work: Workspace) -> Edits:
        """Prepare the new files in the workspace, and return where they go. The journal derives the inverse."""


class Check(Protocol):
    def run(self, work: Workspace) -> dict[str, str]:
        """Return what was found to work, by subject. Raise to have the plan taken back."""


class Plan(NamedTuple):
    desired: Desired
    actions: Sequence[Action] = ()
    checks: Sequence[Check] = ()
