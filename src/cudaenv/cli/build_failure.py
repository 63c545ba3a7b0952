"""Showing a failed build, with what `explain` makes of its log."""

from __future__ import annotations

from contextlib import suppress

from cudaenv.cli.output import Output
from cudaenv.doctor.finding import HARMLESS, Finding
from cudaenv.errors import BuildError
from cudaenv.system.secrets import hide


def show(error: BuildError, output: Output) -> int:
    """Return the exit status."""
    from cudaenv.doctor import explain

    found: list[Finding] = []
    with suppress(OSError), error.log.open("rb") as stream:  # the log holds no secrets
        found = explain.explain(stream).findings
    # torch warns of a missing GPU in every such build, which needs none.
    found = [one for one in found if one.severity != HARMLESS and one.id not in ("no-gpu-here", "gpu-unseen")]
    if output.as_json:
        fields = {key: hide(value) for key, value in error.as_dict().items()}
        output.answer({"error": {**fields, "log": str(error.log)}, "findings": [one.as_dict() for one in found]})
    output.complain(error)
    for finding in found:
        output.notice(f"explain: [{finding.id}] {finding.message}" + (f"\n  fix: {finding.fix}" if finding.fix else ""))
    return 1
