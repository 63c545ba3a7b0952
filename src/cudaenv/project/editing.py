"""Changing `cudaenv.toml` while keeping the user's comments, order and other edits."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit

from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Toolkit, Wishes
from cudaenv.model.versions import dotted, parse_cuda
from cudaenv.project import manifest
from cudaenv.system import files
from cudaenv.system.secrets import redact

NEW = f"""\
# What this project wants from cudaenv. After an edit, run `cudaenv sync`.
format = {manifest.FORMAT}
"""


def _key(table: Any, name: str) -> str:
    """`name` as the user spelt it."""
    return str(next((key for key in table if key.strip().lower() == name), name))


def _set(table: Any, name: str, value: object) -> None:
    if value is None:
        table.pop(_key(table, name), None)
    elif table.get(_key(table, name)) != value:
        table[_key(table, name)] = value


def _minor(version: str) -> str:
    return dotted(parse_cuda(version)[:2])


def create(path: Path, prefix: Prefix, toolkit: Toolkit) -> None:
    document = tomlkit.parse(NEW)
    if prefix.path.is_relative_to(path.parent):  # an env elsewhere is this machine's business
        document["prefix"] = os.path.relpath(prefix.path, path.parent)
    document.update(cuda=toolkit["requested"], profile=toolkit["profile"])
    files.write(path, tomlkit.dumps(document))


def update(path: Path, toolkits: dict[str, Toolkit], dropped: Iterable[str], current: str, wishes: Wishes) -> None:
    """Record `toolkits`, the removal of `dropped`, the selection, and those `wishes` that are given."""
    before = manifest.read(path)
    text = path.read_bytes().decode("utf-8-sig")
    document: Any = tomlkit.parse(text.replace("\r\n", "\n"))
    versions = {minor: dotted(request.version) for minor, request in before.toolkits.items() if minor not in dropped}
    versions.update({minor: toolkit["requested"] for minor, toolkit in toolkits.items()})
    current = current if current in versions else max(versions, default="")
    if current != before.current or (current and versions[current] != dotted(before.toolkits[current].version)):
        _set(document, "cuda", versions.get(current))

    listed = _key(document, "toolkits")
    if not isinstance(document.get(listed), dict):
        document.pop(listed, None)
        document[listed] = tomlkit.table(is_super_table=True)
    tables = document[listed]
    spelt = {_minor(key): key for key in tables}
    for minor, key in spelt.items():
        if minor not in versions:
            del tables[key]
        elif parse_cuda(key) != parse_cuda(versions[minor]):
            tables[versions[minor]] = tables.pop(key)
            spelt[minor] = versions[minor]
    common = before.defaults
    defaults = {"profile": common.profile, "channel": redact(common.channel).rstrip("/"), "extras": list(common.extras)}
    for minor, version in versions.items():
        held = dict(toolkits.get(minor, {}))
        own = {key: None if held[key] == default else held[key] for key, default in defaults.items() if held}
        if minor not in spelt and (minor != current or any(value is not None for value in own.values())):
            spelt[minor] = version
            tables[version] = tomlkit.table()
        for key, value in own.items() if minor in spelt else ():
            _set(tables[spelt[minor]], key, value)
    if not tables:
        del document[listed]

    _record_wishes(document, wishes, before.wishes)
    new = tomlkit.dumps(document)
    files.write(path.resolve(), (new.replace("\n", "\r\n") if "\r\n" in text else new).encode())


def _record_wishes(document: Any, wishes: Wishes, before: Wishes) -> None:
    changed = {key: value for key, value in wishes.items() if value != before.get(key, key == "optimizer" or None)}
    for key in changed.keys() & {"gpu", "driver"}:
        _set(document.setdefault(_key(document, "target"), tomlkit.table()), key, changed[key])
    if changed.keys() & {"optimizer", "release"}:
        _set(document, "optimizer", wishes.get("release") or wishes.get("optimizer", True))
    for build in wishes.get("builds", []):
        if build not in before.get("builds", []):
            entries = document.setdefault(_key(document, "builds"), tomlkit.aot())
            for index in reversed([n for n, old in enumerate(entries) if old[_key(old, "source")] == build["source"]]):
                del entries[index]
            entries.append({key: value for key, value in build.items() if value})
