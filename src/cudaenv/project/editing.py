"""Changing `cudaenv.toml` while keeping the user's comments, order and other edits."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from cudaenv.model.desired import Build, Desired, Toolkit
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.model.versions import dotted, parse_cuda
from cudaenv.probe.build_sources import are_same
from cudaenv.project import manifest
from cudaenv.system.secrets import redact

NEW = f"""\
# What this project wants from cudaenv. After an edit, run `cudaenv sync`.
format = {manifest.FORMAT}
"""


def _key(table: Any, name: str) -> str:
    """Return `name` as the user spelt it."""
    return str(next((key for key in table if key.strip().lower() == name), name))


def _set(table: Any, name: str, value: object) -> None:
    if value is None:
        table.pop(_key(table, name), None)
    elif table.get(_key(table, name)) != value:
        table[_key(table, name)] = value


def _minor(version: str) -> str:
    return dotted(parse_cuda(version)[:2])


def created(path: Path, prefix: Prefix, state: State) -> bytes:
    """Return a new file that asks for what the prefix holds."""
    toolkit = state["toolkits"][selected := prefix.find(state)]
    document = tomlkit.parse(NEW)
    if prefix.path.is_relative_to(path.parent):  # an env elsewhere is this machine's business
        document["prefix"] = os.path.relpath(prefix.path, path.parent)
    document.update(cuda=toolkit["requested"], profile=toolkit["profile"])
    return updated(tomlkit.dumps(document).encode(), path, state["toolkits"], [], selected, state)


def updated(
    content: bytes,
    path: Path,
    toolkits: dict[str, Toolkit],
    dropped: Sequence[str],
    current: str,
    settings: Mapping[str, Any],
) -> bytes:
    """Return the file with `toolkits`, without `dropped`, with the selection, and with the given fields of Desired."""
    _, before, common = manifest.parse(content, path)
    text = content.decode("utf-8-sig")
    document: Any = tomlkit.parse(text.replace("\r\n", "\n"))
    versions = {minor: listed["requested"] for minor, listed in before["toolkits"].items() if minor not in dropped}
    versions.update({minor: toolkit["requested"] for minor, toolkit in toolkits.items()})
    current = current if current in versions else max(versions, default="")
    if current != before["selected"] or (current and versions[current] != before["toolkits"][current]["requested"]):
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
    defaults = {
        "profile": common["profile"],
        "channel": redact(common["channel"]).rstrip("/"),
        "extras": common["extras"],
    }
    for minor, version in versions.items():
        held = dict(toolkits.get(minor, {}))
        own = {key: None if held[key] == default else held[key] for key, default in defaults.items() if held}
        asked = before["toolkits"].get(minor)
        if own and asked and redact(asked["channel"]).rstrip("/") == held["channel"] and minor in spelt:
            del own["channel"]  # the user's may hold a login
        if minor not in spelt and (minor != current or any(value is not None for value in own.values())):
            spelt[minor] = version
            tables[version] = tomlkit.table()
        for key, value in own.items() if minor in spelt else ():
            _set(tables[spelt[minor]], key, value)
    if not tables:
        del document[listed]

    _record_settings(document, settings, before)
    for build in settings.get("builds", []):
        _record_build(document, build, before["builds"], path.parent)
    new = _with_lost_comments(tomlkit.dumps(document), text)
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    return mark + (new.replace("\n", "\r\n") if "\r\n" in text else new).encode()


def _record_settings(document: Any, settings: Mapping[str, Any], before: Desired) -> None:
    changed = {key: value for key, value in settings.items() if value != before.get(key)}
    for key in ("gpu", "driver"):
        if changed.get(key):
            _set(document.setdefault(_key(document, "target"), tomlkit.table()), key, changed[key])
    if changed.keys() & {"optimizer", "release"}:
        _set(document, "optimizer", settings.get("optimizer", True) and (settings.get("release") or True))


def _record_build(document: Any, build: Build, listed: list[Build], folder: Path) -> None:
    """Add a build, in place of any other of the same source. A path is written relative to the project."""
    source = build["source"]
    build = build | {"source": os.path.relpath(source, folder) if os.path.isabs(source) else source}
    same_source = [number for number, other in enumerate(listed) if are_same(other["source"], source, folder)]
    if build not in listed:
        entries = document.setdefault(_key(document, "builds"), tomlkit.aot())
        for number in reversed(same_source):
            del entries[number]
        entries.append({key: value for key, value in build.items() if value})


def _with_lost_comments(new: str, old: str) -> str:
    """Append the comments that went with a removed line or table."""
    comment = re.compile(r"""(?m)^(?:[^#"'\n]|"(?:\\.|[^"\\\n])*"|'[^'\n]*')*(#[^\r\n]*)""")
    lost = [text for text in comment.findall(old) if text not in new]
    return "\n".join([new.rstrip("\n"), *lost, ""]) if lost else new
