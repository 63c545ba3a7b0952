"""`cudaenv use`"""

from __future__ import annotations

from argparse import Namespace

from cudaenv.cli.outcome import short
from cudaenv.cli.output import Output
from cudaenv.manage import select
from cudaenv.model.versions import parse_cuda
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    version, prefix = parse_cuda(arguments.version), locate.find(arguments.prefix)
    minor, changed = (prefix.find(version), False) if arguments.dry_run else select.use(prefix, version)
    verb = "would use" if arguments.dry_run else "now uses" if changed else "already uses"
    text = f"{short(str(prefix))} {verb} CUDA {minor}"
    output.answer({"prefix": str(prefix), "cuda": minor, "changed": changed, "dry_run": arguments.dry_run}, text)
    return 0
