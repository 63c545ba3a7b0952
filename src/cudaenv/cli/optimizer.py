"""`cudaenv optimizer`"""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from cudaenv.cli import changing, outcome
from cudaenv.cli.output import Output
from cudaenv.errors import CudaenvError
from cudaenv.manage import add
from cudaenv.model.desired import parse_channel
from cudaenv.optimizer import rules
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    binary = Path(arguments.binary).expanduser().absolute() if arguments.binary else None
    if binary and not binary.is_file():
        raise CudaenvError("bad-binary", f"{binary} is not a file", "give the libbitsandbytes_cuda*.so that you built")
    release = str(rules.parse_release(arguments.release)) if arguments.release else ""
    channel = parse_channel(arguments.channel)
    with changing.opened(locate.find(arguments.prefix), arguments) as (journal, snapshot, client):
        done = add.repair_optimizer(journal, snapshot, client, channel, release, binary)
    return outcome.show(done, output)
