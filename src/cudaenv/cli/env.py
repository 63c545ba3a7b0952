"""`cudaenv env`"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from cudaenv.activation import fish, formats, sh
from cudaenv.cli.output import Output
from cudaenv.cli.selected import prefix_and_view


def main(arguments: Namespace, output: Output) -> int:
    renderers: dict[str, Callable[[Path, Path], str]] = {
        "sh": sh.activate,
        "fish": fish.activate,
        "dotenv": formats.dotenv,
        "module": formats.modulefile,
        "json": formats.as_json,
    }
    print(renderers["json" if arguments.json else arguments.format](*prefix_and_view(arguments)), end="")
    return 0
