"""The one error type that users see."""

from __future__ import annotations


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


class OptimizerError(CudaenvError):
    """bitsandbytes could not be made to work. The rest of a plan can go ahead without it."""
