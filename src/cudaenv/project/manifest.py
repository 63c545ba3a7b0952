"""Reading `cudaenv.toml`, which people edit by hand."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, NamedTuple

from cudaenv.errors import CudaenvError
from cudaenv.model import gpus, recipes
from cudaenv.model.desired import (
    PROFILES,
    Build,
    Desired,
    Toolkit,
    nothing,
    parse_channel,
    parse_extras,
    unresolved,
)
from cudaenv.model.versions import Version, dotted, parse_cuda

FORMAT = 1
LARGEST = 10_000_000
TOOLKIT_KEYS = ("profile", "extras", "channel")
KEYS = ("format", "prefix", "cuda", *TOOLKIT_KEYS, "optimizer", "target", "toolkits", "builds")
SYSTEMS = ("cmake", "make", "pip")


class Manifest(NamedTuple):
    prefix: str
    desired: Desired  # its toolkits are unresolved
    defaults: Toolkit  # for a toolkit that is not listed; its version means nothing


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > LARGEST:
        raise CudaenvError("bad-project", f"{path.name} is larger than 10 MB", "check that it is the right file")
    return path.read_bytes()


def load(text: bytes, path: Path, format: int) -> dict[str, Any]:
    """Parse a versioned TOML file. Numbers with a point stay as typed, so that 12.10 is not read as 12.1."""
    try:
        content = recipes.parse_toml(io.TextIOWrapper(io.BytesIO(text), "utf-8-sig").read(), parse_float=str)
    except UnicodeError:
        raise CudaenvError("bad-project", f"{path.name} is not UTF-8 text", "save it as UTF-8") from None
    except ValueError as error:
        hint = 'correct that line; text such as "11.8.0", "cu118" or "dev" needs straight double quotes'
        raise CudaenvError("bad-project", f"{path.name} is not valid TOML", hint, str(error)) from None
    found = content.get("format", format)
    if isinstance(found, int) and found > format:
        raise CudaenvError("newer-format", f"{path.name} has format {found}, from a newer cudaenv", "upgrade cudaenv")
    return content


def read(path: Path) -> Manifest:
    return parse(read_bytes(path), path)


def parse(text: bytes, path: Path) -> Manifest:
    content = load(text, path, FORMAT)
    try:
        return _parse(content)
    except CudaenvError as error:
        raise CudaenvError("bad-project", f"{path.name}: {error.message}", error.hint) from None


def _wrong(message: str, hint: str) -> CudaenvError:
    return CudaenvError("bad-project", message, hint)


def _table(value: object, where: str, keys: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(f"{where} must be a table", f"write it as [{where}], with its keys below")
    found = {key.strip().lower(): item for key, item in value.items()}
    if len(found) < len(value):
        raise _wrong(f"{where} has a key twice, in different case", "keep one")
    for key in found:
        if key not in keys:
            import difflib

            near = difflib.get_close_matches(key, keys, 1, 0.5)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(keys)}"
            if key in KEYS:
                hint = f"move it above the first [table], or TOML counts it into {where}"
            raise _wrong(f"unknown key {key!r} in {where}", hint)
    return found


def _text(table: dict[str, Any], key: str) -> str:
    value = table.get(key, "")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise _wrong(f"{key} must be one value", f'write it as {key} = "..."')
    return str(value).strip()


def _texts(table: dict[str, Any], key: str) -> list[str]:
    value = table.get(key, [])
    return [_text({key: item}, key) for item in (value if isinstance(value, list) else [value])]


def _choice(table: dict[str, Any], key: str, choices: tuple[str, ...], default: str) -> str:
    value = _text(table, key).lower()
    if value and value not in choices:
        raise _wrong(f"{value!r} is not a {key}", f"choose from {', '.join(choices)}")
    return value or default


def _release(version: str) -> Version:
    parsed = parse_cuda(version)
    if len(parsed) < 2:
        raise _wrong(f"CUDA {version} could mean any of its releases", f'name the minor too, as in "{parsed[0]}.4"')
    return parsed


def _request(version: Version, table: dict[str, Any]) -> Toolkit:
    extras, channel = parse_extras(_texts(table, "extras"), version), parse_channel(_text(table, "channel"))
    return unresolved(version or (0, 0), _choice(table, "profile", PROFILES, "dev"), extras, channel)


def _parse(content: dict[str, Any]) -> Manifest:
    top = _table(content, "the file", KEYS)
    if top.get("format", FORMAT) != FORMAT:
        raise _wrong(f"format {top['format']!r} is unknown", f"write format = {FORMAT}")
    listed = top.get("toolkits", {})
    if isinstance(listed, list):
        listed = {version: {} for version in _texts(top, "toolkits")}
    if not isinstance(listed, dict):
        raise _wrong("toolkits must hold tables", 'write each as [toolkits."12.4"]')
    tables = {}
    for version, table in listed.items():
        if isinstance(table, dict) and any(map(str.isdigit, table)):
            raise _wrong(f"TOML splits [toolkits.{version}.{min(table)}] at the point", 'quote it: [toolkits."12.4"]')
        minor = dotted(_release(version)[:2])
        if minor in tables:
            raise _wrong(f"CUDA {minor} is listed twice", "keep one: a prefix holds one toolkit per minor")
        tables[minor] = version, {**top, **_table(table, f'toolkits."{version}"', TOOLKIT_KEYS)}
    current = ""
    if selected := _text(top, "cuda"):
        current = dotted(_release(selected)[:2])
        version, table = tables.get(current, (selected, top))
        tables[current] = max(selected, version, key=lambda text: len(parse_cuda(text))), table
    elif tables:
        raise _wrong("no toolkit is selected", f'add cuda = "{max(tables)}" at the top')
    toolkits = {minor: _request(_release(version), table) for minor, (version, table) in tables.items()}
    desired = _settings(top) | {"toolkits": toolkits, "selected": current}
    return Manifest(_text(top, "prefix"), desired, _request((), top))


def _settings(top: dict[str, Any]) -> Desired:
    """Return what the file asks for besides toolkits."""
    desired = nothing()
    target = _table(top.get("target", {}), "target", ("gpu", "driver"))
    if gpu := ",".join(_texts(target, "gpu")):
        gpus.parse(gpu)
        desired["gpu"] = gpu
    if driver := _text(target, "driver"):
        desired["driver"] = driver
    if top.get("optimizer") is False:
        desired["optimizer"] = False
    elif top.get("optimizer", True) is not True:
        desired["release"] = _text(top, "optimizer")
    entries = top.get("builds", [])
    for entry in entries if isinstance(entries, list) else [entries]:
        build = _table(entry, "builds", ("source", "system", "options"))
        if not _text(build, "source"):
            raise _wrong("a build has no source", 'add source = "..." under [[builds]]')
        system = _choice(build, "system", SYSTEMS, "")
        desired["builds"].append(Build(source=_text(build, "source"), system=system, options=_texts(build, "options")))
    return desired
