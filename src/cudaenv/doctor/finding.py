"""One thing that `doctor` or `explain` has found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

ERROR, WARNING, HARMLESS = "error", "warning", "harmless"
SEVERITIES = (ERROR, WARNING, HARMLESS)
FIX = "cudaenv doctor --fix"


class Finding(NamedTuple):
    id: str
    severity: str
    message: str
    evidence: Sequence[str] = ()
    fix: str = ""

    def as_dict(self) -> dict[str, object]:
        return {**self._asdict(), "evidence": list(self.evidence)}
