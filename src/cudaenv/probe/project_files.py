"""Reading files that belong to other tools. While looking for an env, a missing or damaged one counts as empty."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from cudaenv.model import recipes


def text(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def toml(path: Path, if_it_mentions: str = "") -> dict[str, Any]:
    """Return the file's content. Searching it for a word first spares most projects the time to parse it."""
    content = text(path)
    try:
        return recipes.parse_toml(content) if content and if_it_mentions in content else {}
    except (ValueError, RecursionError):
        return {}


def table(content: Any, *keys: str) -> dict[str, Any]:
    """Return the table under `keys`; empty if something else is there."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, dict) else {}


def has_tool(folder: Path, name: str) -> bool:
    """Return whether the folder's pyproject.toml has a table for this tool."""
    return name in table(toml(folder / "pyproject.toml", name), "tool")


def has_any(folder: Path, *names: str) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def is_env(path: Path) -> bool:
    return has_any(path, "pyvenv.cfg", "conda-meta", "opt/cudaenv", "bin/python3")
