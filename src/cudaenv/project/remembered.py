"""A record of each prefix outside it, so that `sync` can restore an env that was deleted and made again."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from cudaenv import events
from cudaenv.model import state
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State, Toolkit, Wishes
from cudaenv.system import dirs, files

FORMAT = 1


class Record(TypedDict):
    format: int
    prefix: str
    current: str
    toolkits: dict[str, Toolkit]
    wishes: Wishes
    optimizer: str


def path(prefix: Prefix) -> Path:
    return dirs.state_dir() / "prefixes" / f"{dirs.short_name(prefix.path)}.json"


def of(prefix: Prefix, held: State) -> Record:
    return Record(
        format=FORMAT,
        prefix=str(prefix),
        current=prefix.current() or "",
        toolkits=held["toolkits"],
        wishes=held["wishes"],
        optimizer=held["wheels"].get("bitsandbytes", ""),
    )


def save(prefix: Prefix, held: State) -> None:
    try:
        if held["toolkits"]:
            files.write(path(prefix), json.dumps(of(prefix, held)))
        else:
            path(prefix).unlink(missing_ok=True)
    except OSError as error:
        events.listener.warn(f"could not remember this prefix, so `sync` cannot restore it if it is deleted: {error}")


def _read(file: Path) -> Record | None:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record: Record = json.loads(file.read_bytes())
        if record["format"] == FORMAT and all(map(state.is_toolkit, record["toolkits"].values())):
            return record
    return None


def load(prefix: Prefix) -> Record | None:
    record = _read(path(prefix))
    return record if record and record["prefix"] == str(prefix) else None


def everything() -> Iterator[Record]:
    return filter(None, map(_read, sorted((dirs.state_dir() / "prefixes").glob("*.json"))))
