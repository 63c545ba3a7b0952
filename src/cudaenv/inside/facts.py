"""Prints where this Python would find its packages, without importing any of them."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder


def locate(name: str) -> str:
    """Return the folder of the package that `import name` would load."""
    for finder in sys.meta_path:
        spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
        if spec and spec.origin and spec.origin.endswith("__init__.py"):
            return os.path.abspath(os.path.dirname(spec.origin))
        if spec and finder is not PathFinder:
            break
    return ""


def main() -> None:
    import sysconfig

    facts = {
        "version": tuple(sys.version_info[:3]),
        "site": sysconfig.get_path("purelib"),
        "include": sysconfig.get_path("include"),
        "path": [os.path.abspath(entry) for entry in sys.path if entry],
        "packages": {name: locate(name) for name in sys.argv[1:]},
    }
    print("\n" + ascii(facts))


if __name__ == "__main__":
    main()
