"""`cudaenv sync`"""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace

from cudaenv.cli import outcome
from cudaenv.cli.output import Output
from cudaenv.errors import CudaenvError
from cudaenv.manage import sync
from cudaenv.model.state import Build
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    prefix, flags = locate.find(arguments.prefix), outcome.flags(arguments)
    done, wishes = sync.sync(prefix, flags, arguments.locked)
    for wanted in wishes.get("builds", []):
        from cudaenv.build import approvals
        from cudaenv.manage import build

        if flags.dry_run:
            output.note(f"Would build {_spelt(wanted)}")
            continue
        if not (arguments.allow_builds or approvals.given(wanted)):
            _ask(wanted, output)
        built = build.build(prefix, wanted, "", flags, remember=False)
        done["changed"] |= built["changed"]
        done["optimizer"] = built["optimizer"] or done["optimizer"]
        output.note(f"{'Built' if not built['cached'] else 'Have'} {_spelt(wanted)}")
    return outcome.show(done, output)


def _spelt(build: Build) -> str:
    words = [build["source"], *(["--system", build["system"]] if build["system"] else [])]
    text = shlex.join([*words, "--", *build["options"]] if build["options"] else words)
    return text if text.isprintable() else ascii(text)  # what is approved must be what is seen


def _ask(build: Build, output: Output) -> None:
    """A cloned project's file can ask for any code to be run."""
    output.notice(f"This project asks to build, which runs code from it:\n  cudaenv build {_spelt(build)}")
    if sys.stdin.isatty():
        print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    hint = "if you trust it, run `cudaenv sync --allow-builds`"
    raise CudaenvError("build-not-approved", "the toolkits are in place, but the build was not approved", hint)
