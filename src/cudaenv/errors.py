"""The one error type that users see."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


class CudaenvError(Exception):
    """A failure with a stable `code`, a next step (`hint`) and, where another program spoke, its `cause`."""

    def __init__(self, code: str, message: str, hint: str, cause: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.cause = cause

    def as_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "cause": self.cause, "hint": self.hint}


class UsageError(CudaenvError):
    """The command line itself is wrong."""


class BuildError(CudaenvError):
    """A build ran, and failed or made nothing of use. The hint is the next `step`, if one is known, and the log."""

    def __init__(self, code: str, message: str, step: str, cause: str, log: Path) -> None:
        super().__init__(code, message, f"{step}; the log is {log}" if step else f"the whole log is {log}", cause)
        self.log = log


class OptimizerError(CudaenvError):
    """bitsandbytes could not be made to work. The rest of a plan can go ahead without it."""
