"""One thing that `doctor` or `explain` has found."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

ERROR, WARNING, HARMLESS = "error", "warning", "harmless"
FIX = ("cudaenv", "doctor", "--fix")
SEVERITIES = (ERROR, WARNING, HARMLESS)


class Remedy(NamedTuple):
    """What the plan that repairs a finding must supply, besides current links and hooks."""

    sonames: tuple[str, ...] = ()
    optimizer: bool = False
    major: int = 0  # the CUDA that the sonames are for, if that is known
    parts: tuple[str, ...] = ()  # of the selected toolkit, as `--with` names them
    wheels: tuple[tuple[str, str], ...] = ()  # distributions to install anew, each with its version specifier


class Finding(NamedTuple):
    id: str
    severity: str
    message: str
    evidence: Sequence[str] = ()
    advice: str = ""  # for people, where there is no command for it
    command: Sequence[str] = ()  # the words of one command that repairs it
    remedy: Remedy | None = None  # what `doctor --fix` plans for it

    @property
    def fix(self) -> str:
        return shlex.join(self.command) or self.advice

    def cured_by_wheel(self, name: str, specifier: str) -> Finding:
        """Return the finding as one that `doctor --fix` repairs by installing this distribution."""
        return self._replace(command=FIX, remedy=Remedy(wheels=((name, specifier),)))

    def as_dict(self) -> dict[str, object]:
        return {
            "id": self.id,
            "severity": self.severity,
            "message": self.message,
            "evidence": list(self.evidence),
            "fix": self.fix,
            "command": list(self.command) or None,
        }


def fixable(
    id: str,
    severity: str,
    message: str,
    evidence: Sequence[str],
    sonames: Sequence[str] = (),
    optimizer: bool = False,
    major: int = 0,
) -> Finding:
    """Return a finding that `doctor --fix` repairs."""
    remedy = Remedy(tuple(sonames), optimizer, major)
    return Finding(id, severity, message, evidence, command=FIX, remedy=remedy)
