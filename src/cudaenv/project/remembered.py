"""A record of each prefix outside it, so that `sync` can restore an env that was deleted and made again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.model import schema
from cudaenv.model.desired import Desired, desired_part
from cudaenv.model.prefix import Prefix
from cudaenv.system import dirs, files

FORMAT = 2


class Remembered(Desired):
    format: int
    prefix: str


def path(prefix: Prefix) -> Path:
    return dirs.state_dir() / "prefixes" / f"{dirs.short_name(prefix.path)}.json"


def text(prefix: Prefix) -> str:
    """Return the record as it is stored; empty if there is none."""
    with suppress(OSError, ValueError, CudaenvError):
        return path(prefix).read_text(encoding="utf-8")
    return ""


def save(prefix: Prefix, otherwise: str = "") -> None:
    """Remember what the prefix holds. If it holds no toolkit, store the earlier record `otherwise`, or none."""
    state = prefix.read(check=False)
    record = json.dumps({**desired_part(state), "format": FORMAT, "prefix": str(prefix)})
    try:
        if content := record if state["toolkits"] else otherwise:
            files.write(path(prefix), content)
        else:
            path(prefix).unlink(missing_ok=True)
    except (OSError, CudaenvError) as error:
        events.listener.warn(f"could not remember this prefix, so `sync` cannot restore it if it is deleted: {error}")


def _read(file: Path) -> Remembered | None:
    with suppress(OSError, ValueError, KeyError, CudaenvError):
        content = json.loads(file.read_bytes())
        if schema.format_of(content, FORMAT, file) == 1:
            from cudaenv.model import format_1

            renamed = {"selected": content["current"], "locked_release": content["optimizer"]}
            content = {**content, **format_1.read_desired(content), **renamed}
        return schema.checked(content, Remembered)
    return None


def load(prefix: Prefix) -> Desired | None:
    record = _read(path(prefix))
    return desired_part(record) if record and record["prefix"] == str(prefix) else None


def everything() -> Iterator[Remembered]:
    return filter(None, map(_read, sorted((dirs.state_dir() / "prefixes").glob("*.json"))))
