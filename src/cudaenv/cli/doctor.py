"""`cudaenv doctor`"""

from __future__ import annotations

import os
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from cudaenv import __version__
from cudaenv.cli import findings, outcome
from cudaenv.cli.output import Output
from cudaenv.cli.selected import recovered_prefix
from cudaenv.doctor import rounds, summary
from cudaenv.doctor.finding import ERROR, SEVERITIES, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import parse_channel
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system.secrets import hide

if TYPE_CHECKING:
    from cudaenv.manage.install import Outcome


def main(arguments: Namespace, output: Output) -> int:
    prefix = recovered_prefix(arguments)
    if not prefix.path.is_dir():
        raise CudaenvError("bad-prefix", f"{prefix} is not a folder", "give --prefix the env's folder")
    inspection = Inspection(Snapshot(prefix, arguments.gpu, arguments.driver))
    command = rounds.Command(arguments.rest, 2 if output.as_json or arguments.report else 1)
    examined, fixed = rounds.examine(inspection, command), []
    repairs: list[Outcome] = []
    if arguments.fix and any(finding.remedy is not None for finding in examined.findings):
        errors_before = {finding.id for finding in examined.findings if finding.severity == ERROR and finding.remedy}
        from cudaenv.cli import changing

        opened, channel = partial(changing.opened, prefix, arguments), parse_channel(arguments.channel)
        inspection, examined, repairs = rounds.repair(inspection, examined, command, opened, channel, output.notice)
        if not examined.status:
            fixed = sorted(errors_before - {finding.id for finding in examined.findings})
    found = examined.findings
    if error := next(filter(None, (done["optimizer"]["error"] for done in repairs)), None):
        found.insert(0, Finding(error["code"], ERROR, error["message"], [error["cause"]], error["hint"]))
    facts = summary.facts(inspection)
    if examined.status is not None:
        from cudaenv.doctor import watch

        facts["command"] = watch.ending_of(examined.status)
    if arguments.deep:
        from cudaenv.doctor import deep

        results = dict(deep.run(inspection))
        facts["ran"] = (
            ", ".join(f"{name} {'fails' if failed else 'works'}" for name, failed in results.items()) or "nothing"
        )
        found = sorted(
            [*found, *filter(None, results.values())], key=lambda finding: SEVERITIES.index(finding.severity)
        )
    found = [_for_display(finding, arguments) for finding in found]
    errors = sum(finding.severity == ERROR for finding in found)
    if output.as_json:
        output.answer({"findings": [f.as_dict() for f in found], "facts": facts, "fixed": fixed, "repairs": repairs})
    elif arguments.report:
        system = {
            "cudaenv": __version__,
            "kernel": os.uname().release,
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "unset"),
        }
        print(findings.markdown({**facts, **system}, found))
    else:
        for done in repairs:
            print(*outcome.lines(done), "", sep="\n")
        closing = (
            f"Fixed: {', '.join(fixed)}. "
            if fixed
            else "Nothing was changed. "
            if arguments.fix and not repairs and not arguments.rest
            else ""
        )
        findings.show(
            output, facts, found, closing + (f"{errors} error{'s' * (errors > 1)}." if errors else "No errors.")
        )
    return 1 if errors or examined.status else 0


def _for_display(finding: Finding, arguments: Namespace) -> Finding:
    """Return the finding without secrets. Its command gets the options that made this run look where it did."""
    options = [(f"--{name}", getattr(arguments, name)) for name in ("prefix", "gpu", "driver")]
    words = [word for option in options if option[1] and "cudaenv" in finding.command[:1] for word in option]
    end = finding.command.index("--") if "--" in finding.command else len(finding.command)
    command = [*finding.command[:end], *words, *finding.command[end:]]
    return finding._replace(evidence=list(map(hide, finding.evidence)), command=command)
