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

    def action_texts(self) -> list[str]:
        """Return what each action does, as an outcome lists it under `actions`."""
        return [action.describe().do for action in self.actions]

    def removal_texts(self) -> list[str]:
        """Return those of `action_texts` that remove or replace something."""
        descriptions = (action.describe() for action in self.actions)
        return [description.do for description in descriptions if description.removes]
