"""`cudaenv remove`"""

from __future__ import annotations

import os
from argparse import Namespace

from cudaenv.activation import hooks, variables
from cudaenv.cli.outcome import listed, short
from cudaenv.cli.output import Output
from cudaenv.journal import history, journal
from cudaenv.model.versions import parse_cuda
from cudaenv.planning import removal
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    prefix, dry_run = locate.find(arguments.prefix), arguments.dry_run
    version = () if arguments.all else parse_cuda(arguments.version)
    is_untouched = not (history.may_hold_something(prefix) or hooks.scripts_with_blocks(prefix))
    with journal.opened(prefix, arguments.command, dry_run or is_untouched) as held:
        snapshot = Snapshot(prefix)
        plan = removal.plan_remove_all(snapshot) if arguments.all else removal.plan_remove(snapshot, version)
        held.apply(plan, snapshot)
    removed = [minor for minor in snapshot.state["toolkits"] if minor not in plan.desired["toolkits"]]
    actions = plan.action_texts()
    what = "cudaenv's files" if arguments.all else f"CUDA {removed[0]}"
    lines = [f"{'Would remove' if dry_run else 'Removed'} {what} from {short(str(prefix))}:", *listed(actions)]
    if not actions:
        lines = [f"{short(str(prefix))} holds nothing of cudaenv's"]
    elif not dry_run:
        if not arguments.all and not plan.desired["selected"]:
            lines.append("`cudaenv remove --all` removes the hooks too")
        if os.environ.get(variables.VIEW) in {str(prefix.view(minor)) for minor in removed}:
            lines.append("This shell's variables still name it: activate the env again")
        if history.changes(prefix):
            lines.append("`cudaenv undo` takes this back, and `cudaenv undo --forget` frees the space")
    document = {"prefix": str(prefix), "removed": removed, "current": prefix.selected() or None, "dry_run": dry_run}
    output.answer({**document, "actions": actions}, *lines)
    return 0
