"""`cudaenv remove`"""

from __future__ import annotations

import os
from argparse import Namespace

from cudaenv.activation import variables
from cudaenv.cli.outcome import short
from cudaenv.cli.output import Output
from cudaenv.manage import select
from cudaenv.model.versions import parse_cuda
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    prefix, dry_run = locate.find(arguments.prefix), arguments.dry_run
    where, verb = short(str(prefix)), "Would remove" if dry_run else "Removed"
    if arguments.all:
        state, touched = prefix.read(), prefix.has_state
        removed = list(state["toolkits"]) if dry_run else select.remove_all(prefix)
        things = [*(f"CUDA {minor}" for minor in removed), *state["wheels"], "the hooks"]
        things += state["repair"]["placed"] if state["repair"] else []
        lines = [f"{verb} from {where}: {', '.join(things)}" if touched else f"{where} holds nothing of cudaenv's"]
        if not dry_run and os.environ.get(variables.PREFIX) == str(prefix):
            lines.append("This shell still has its variables; a new one will not")
    else:
        version = parse_cuda(arguments.version)
        removed = [select.only_match(prefix, version) if dry_run else select.remove(prefix, version)]
        lines = [f"{verb} CUDA {removed[0]} from {where}"]
        if not dry_run:
            lines.append(
                f"CUDA {prefix.current()} is selected"
                if prefix.current()
                else "`cudaenv remove --all` removes the hooks too"
            )
    output.answer({"prefix": str(prefix), "removed": removed, "current": prefix.current(), "dry_run": dry_run}, *lines)
    return 0
