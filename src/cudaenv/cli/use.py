"""`cudaenv use`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli.outcome import short
from cudaenv.cli.output import Output
from cudaenv.journal import journal
from cudaenv.model.versions import parse_cuda
from cudaenv.planning import selection
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    version, prefix, dry_run = parse_cuda(arguments.version), locate.find(arguments.prefix), arguments.dry_run
    with journal.opened(prefix, arguments.command, dry_run) as held:
        snapshot = Snapshot(prefix, state=prefix.read(check=False))
        plan = selection.plan_use(snapshot, version)
        held.apply(plan, snapshot)
    minor = plan.desired["selected"]
    changed = minor != snapshot.state["selected"] and not dry_run
    verb = "would use" if dry_run else "now uses" if changed else "already uses"
    document = {"prefix": str(prefix), "cuda": minor, "changed": changed, "dry_run": dry_run}
    output.answer({**document, "actions": plan.action_texts()}, f"{short(str(prefix))} {verb} CUDA {minor}")
    return 0
