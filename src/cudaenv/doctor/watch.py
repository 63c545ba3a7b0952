"""`doctor -- CMD`: findings from a real run, by the loader's trace and the command's output."""

from __future__ import annotations

import io
import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cudaenv.doctor import explain, needs
from cudaenv.doctor.checks.libraries import unmet
from cudaenv.doctor.finding import ERROR, FIX, WARNING, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.errors import CudaenvError
from cudaenv.model import libraries
from cudaenv.probe.loader_trace import Trace
from cudaenv.probe.resolution import PATH, Missing, Process
from cudaenv.system import watching
from cudaenv.system.secrets import redact_words


class Watched(NamedTuple):
    status: int
    was_interrupted: bool
    findings: list[Finding]


def run(inspection: Inspection, command: Sequence[str], output_to: int) -> Watched:
    with tempfile.TemporaryDirectory(prefix="cudaenv-trace-", ignore_cleanup_errors=True) as folder:
        trace = Trace(Path(folder))
        try:
            result = watching.run(command, {**inspection.environ, **trace.variables}, output_to, trace.collect)
        except OSError as error:
            hint = (
                "give an executable program, by its path or by a name on PATH, as in `cudaenv doctor -- python app.py`"
            )
            raise CudaenvError("bad-command", f"cannot run {command[0]}: {error.strerror}", hint) from None
        trace.collect()
    has_failed = bool(result.status) and not result.was_interrupted
    logged = explain.explain(io.BytesIO(result.output))
    causes = [finding for finding in logged.findings if finding.severity == ERROR]
    # Programs try many libraries that they can do without, so one that is missing is a cause only of a fitting failure.
    is_misused = result.status == 2 and b"usage:" in result.output.lower()
    is_cause = has_failed and not is_misused and not logged.ended_otherwise
    findings = list(_missing(inspection, trace, result.output, is_cause, command))
    if has_failed:
        findings += [
            _beyond_repair(cause) for cause in causes if not (findings and cause.id in explain.OF_MISSING_LIBRARIES)
        ]
    if has_failed and not any(finding.severity == ERROR for finding in findings):
        message = f"{os.path.basename(command[0])} {ending_of(result.status)}."
        findings.append(Finding("consumer-failed", ERROR, message, [logged.unsettled]))
    return Watched(result.status, result.was_interrupted, findings)


def _beyond_repair(cause: Finding) -> Finding:
    """Return a finding from the output without `doctor --fix` as its cure. The checks' own findings offer that."""
    if tuple(cause.command) != FIX:
        return cause
    return cause._replace(
        command=(), advice="cudaenv sees nothing to supply for this; see the program's own requirements"
    )


def ending_of(status: int) -> str:
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"failed with status {status}" if status else "succeeded"


def _missing(
    inspection: Inspection, trace: Trace, output: bytes, is_cause: bool, command: Sequence[str]
) -> Iterator[Finding]:
    plain = Process(inspection.environ, sys.executable)  # a name may also have led to a file that was loaded already
    by_owner: dict[str, list[Missing]] = {}
    majors = inspection.majors
    sought = trace.missing(complained_of=output if is_cause else b"")
    # The loader stops at a binary's first missing library, and its others would each take a further run.
    for asker in {asker for name, asker in sought.items() if name in trace.linked}:
        further = {item.name: item.needed_by for item in Process(inspection.environ, asker).missing}
        sought |= {name: by for name, by in further.items() if name not in trace.loaded}
        trace.linked.update(further)
    for name, asker in sought.items():
        soname = _soname(name, majors)
        is_wanted = soname and (
            name in trace.linked or name.encode() in output or not libraries.is_often_optional(soname)
        )
        found = plain.find(name, None) if is_wanted else None
        if is_wanted and not found:
            by_owner.setdefault(_owner(inspection, asker), []).append(Missing(soname, asker))
        elif found and found.via == PATH and is_cause and f"{name}: cannot open".encode() in output:
            message = f"{name} is on {PATH}, but the command replaces or drops that variable."
            advice = f"in its script, keep the old value, as in {PATH}=/your/folder:${PATH}"
            yield Finding("runtime-lib-missing", ERROR, message, [f"{name} is in {found.entry}"], advice)
    for owner, missing in by_owner.items():
        best = needs.one_version_each(missing, majors)
        wanted = [item for item in missing if item in best or item.name in trace.linked]
        for finding in unmet(inspection, wanted, owner, uses_torch=_uses_torch(inspection, owner)):
            if finding.remedy and is_cause:
                yield finding._replace(command=[*finding.command, "--", *redact_words(command)])
            elif finding.remedy:
                message = f"{owner} tried {wanted[0].name}, and went on without it."
                words = explain.command_to_supply(finding.remedy.sonames)
                yield Finding(finding.id, WARNING, message, finding.evidence, command=words)
            else:
                yield finding._replace(severity=ERROR if is_cause else WARNING)


def _soname(name: str, majors: list[int]) -> str:
    """Return the CUDA library that a name stands for. A plain one, such as libnvrtc.so, is that of the best major."""
    known = libraries.known()
    fitting = (library.soname for library in known.values() if library.plain == name and majors[0] in library.majors)
    return name if name in known else max(fitting, default="")


def _owner(inspection: Inspection, asker: str) -> str:
    """Return the distribution that the file belongs to, or else the file's name."""
    path = Path(os.path.normpath(asker))
    name = "the program" if path.parent.name == "lib-dynload" else path.name  # by way of ctypes
    return next((package.name for package in inspection.packages if path in package.binaries), name)


def _uses_torch(inspection: Inspection, owner: str) -> bool:
    return any(package.name == owner and package.uses_torch for package in inspection.packages)
