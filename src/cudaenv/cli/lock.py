"""`cudaenv lock`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli.output import Output
from cudaenv.manage import sync
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    path, lock, changed = sync.lock(locate.find(arguments.prefix), arguments.offline)
    counts = {minor: len(toolkit["packages"]) for minor, toolkit in lock.toolkits.items()}
    summary = ", ".join(f"CUDA {minor} ({count} packages)" for minor, count in counts.items()) or "no toolkits"
    document = {"manifest": str(path), "lock": str(path.with_name(locate.LOCK)), "changed": changed, "packages": counts}
    output.answer(document, f"{'Wrote' if changed else 'No change to'} {locate.LOCK}: {summary}")
    return 0
