"""`cudaenv doctor`"""

from __future__ import annotations

import os
import shlex
from argparse import Namespace

from cudaenv import __version__
from cudaenv.cli import findings, outcome
from cudaenv.cli.output import Output
from cudaenv.doctor import checks, summary
from cudaenv.doctor.finding import ERROR, SEVERITIES, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.errors import CudaenvError
from cudaenv.model import wants
from cudaenv.probe import machine
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    prefix = locate.find(arguments.prefix)
    if not prefix.path.is_dir():
        raise CudaenvError("bad-prefix", f"{prefix} is not a folder", "give --prefix the env's folder")
    scene = Scene(prefix, machine.target(arguments.gpu, arguments.driver, prefix.read()["wishes"]))
    found, repairs, fixed = checks.run(scene), [], []
    if arguments.fix:
        from cudaenv.doctor import fix

        before = found
        repairs = fix.repair(scene, found, wants.parse_channel(arguments.channel), outcome.flags(arguments))
        scene, found = fix.examine(scene) if repairs else (scene, found)
        fixed = sorted(
            {finding.id for finding in before if finding.severity == ERROR} - {finding.id for finding in found}
        )
        if error := repairs and repairs[-1]["optimizer"]["error"]:
            found.insert(0, Finding(error["code"], ERROR, error["message"], [error["cause"]], error["hint"]))
    facts = summary.facts(scene)
    if arguments.deep:
        from cudaenv.doctor import deep

        results = dict(deep.run(scene))
        facts["ran"] = (
            ", ".join(f"{name} {'fails' if failed else 'works'}" for name, failed in results.items()) or "nothing"
        )
        found = sorted(
            [*found, *filter(None, results.values())], key=lambda finding: SEVERITIES.index(finding.severity)
        )
    found = [finding._replace(fix=_pastable(finding.fix, arguments)) for finding in found]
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
        closing = f"Fixed: {', '.join(fixed)}. " if fixed else "Nothing was changed. " * (arguments.fix and not repairs)
        findings.show(
            output, facts, found, closing + (f"{errors} error{'s' * (errors > 1)}." if errors else "No errors.")
        )
    return 1 if errors else 0


def _pastable(fix: str, arguments: Namespace) -> str:
    """A cudaenv command, with the options that made this run look where it did."""
    if not fix.startswith("cudaenv ") or ("--gpu" in fix and arguments.prefix is None):
        return fix
    names = ["prefix", *(["gpu", "driver"] if not fix.startswith("cudaenv run") else [])]
    options = "".join(f" --{name} {shlex.quote(value)}" for name in names if (value := getattr(arguments, name)))
    command, separator, rest = fix.partition(" -- ")
    return command + options + separator + rest
