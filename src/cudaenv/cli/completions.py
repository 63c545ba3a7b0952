"""`cudaenv completions`"""

from __future__ import annotations

from argparse import Namespace

import shtab

from cudaenv.cli import parser
from cudaenv.cli.output import Output


def main(arguments: Namespace, output: Output) -> int:
    print(shtab.complete(parser.build(), arguments.shell))
    return 0
