"""Imports each module that the arguments name, and prints a fact for each, so that a crash keeps what came before."""

from __future__ import annotations

import importlib
import json
import sys


def main(names: list[str]) -> None:
    sys.argv[1:] = []  # some packages read them when they are imported
    for name in names:
        problem = ""
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            problem = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        print(f"\ncudaenv-fact {json.dumps([name, problem])}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
