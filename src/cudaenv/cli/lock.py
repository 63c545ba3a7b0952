"""`cudaenv lock`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli.output import Output
from cudaenv.cli.selected import recovered_prefix
from cudaenv.conda.client import Client
from cudaenv.manage import lock
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    prefix = recovered_prefix(arguments)
    with Client(arguments.offline) as client:
        path, toolkits, changed = lock.lock(Snapshot(prefix), client)
    counts = {minor: len(toolkit["packages"]) for minor, toolkit in toolkits.items()}
    summary = ", ".join(f"CUDA {minor} ({count} packages)" for minor, count in counts.items()) or "no toolkits"
    document = {"manifest": str(path), "lock": str(path.with_name(locate.LOCK)), "changed": changed, "packages": counts}
    output.answer(document, f"{'Wrote' if changed else 'No change to'} {locate.LOCK}: {summary}")
    return 0
