"""`cudaenv explain`"""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import nullcontext

from cudaenv.cli import findings
from cudaenv.cli.output import Output
from cudaenv.doctor import explain
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.system.secrets import redact


def main(arguments: Namespace, output: Output) -> int:
    if arguments.log == "-" and sys.stdin.isatty():
        raise UsageError("usage", "no log to read", "name a file, or pipe one in: CMD 2>&1 | cudaenv explain")
    try:
        source = nullcontext(sys.stdin.buffer) if arguments.log == "-" else open(arguments.log, "rb")  # noqa: SIM115
        with source as stream, output.step("Reading the log") if sys.stderr.isatty() else nullcontext():
            found, versions, unsettled, _ = explain.explain(stream)
    except OSError as error:
        hint = "name the file that holds the run's output, or pipe that in"
        raise CudaenvError("bad-log", f"cannot read {arguments.log}: {error.strerror}", hint) from None
    found = [finding._replace(evidence=list(map(redact, finding.evidence))) for finding in found]
    unsettled = redact(unsettled)
    if output.as_json:
        output.answer({"findings": [f.as_dict() for f in found], "versions": versions, "unsettled": unsettled or None})
    else:
        findings.show(output, versions, found, unsettled or f"The root cause is {found[0].id}.")
    return 0
