"""Reads the data files in `recipes/`."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import Any


def parse_toml(text: str, **options: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text, **options)


@cache
def load(name: str) -> dict[str, Any]:
    with open(
        os.path.join(os.path.dirname(os.path.dirname(__file__)), "data", f"{name}.toml"), encoding="utf-8"
    ) as file:
        return parse_toml(file.read())
