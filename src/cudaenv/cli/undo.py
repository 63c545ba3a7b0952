"""`cudaenv undo`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli.outcome import listed, short
from cudaenv.cli.output import Output
from cudaenv.journal import history, journal
from cudaenv.planning import undo
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import locate
from cudaenv.system.files import human_size


def main(arguments: Namespace, output: Output) -> int:
    prefix, dry_run = locate.find(arguments.prefix), arguments.dry_run
    document, where = {"prefix": str(prefix), "dry_run": dry_run}, short(str(prefix))
    with journal.opened(prefix, arguments.command, dry_run) as held:
        if arguments.forget:
            count, size = history.usage(prefix)
            held.forget()
            text = f"{'Would forget' if dry_run else 'Forgot'} {count} of the changes to {where}: {human_size(size)}"
            text = text if count else f"Nothing is kept for undo in {where}"
            output.answer({**document, "forgotten": count, "freed_bytes": size}, text)
            return 0
        plan = undo.plan(Snapshot(prefix))
        if not dry_run:
            output.note(f"Undoing `cudaenv {plan.command}`")
        held.undo(plan.change, plan.left_out)
    head = f"{'Would undo' if dry_run else 'Undid'} `cudaenv {plan.command}` in {where}:"
    result = {**document, "command": plan.command, "actions": plan.actions, "notes": plan.notes}
    output.answer(result, head, *listed(plan.actions), *plan.notes)
    return 0
