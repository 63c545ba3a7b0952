"""`cudaenv optimizer`"""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from cudaenv.cli import outcome
from cudaenv.cli.output import Output
from cudaenv.errors import CudaenvError
from cudaenv.manage import add
from cudaenv.manage.wanted import Options
from cudaenv.model import wants
from cudaenv.optimizer import repair, rules
from cudaenv.project import locate


def main(arguments: Namespace, output: Output) -> int:
    binary = Path(arguments.binary).expanduser().absolute() if arguments.binary else None
    if binary and not binary.is_file():
        raise CudaenvError("bad-binary", f"{binary} is not a file", "give the libbitsandbytes_cuda*.so that you built")
    wish = repair.Wish(str(rules.parse_release(arguments.release)) if arguments.release else "", binary=binary)
    options = Options(channel=wants.parse_channel(arguments.channel), optimizer=wish, least="optimizer")
    return outcome.show(add.add(locate.find(arguments.prefix), options, outcome.flags(arguments)), output)
