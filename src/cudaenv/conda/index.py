"""Channel indexes (repodata), cached on disk. Only a good index is cached."""

from __future__ import annotations

import hashlib
import json
import mmap
import re
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from cudaenv.conda.channels import SUBDIRS, Channels
from cudaenv.conda.web import Absent, Transient, Web
from cudaenv.errors import CudaenvError
from cudaenv.system import cache_entries, dirs, files
from cudaenv.system.secrets import redact

DEFAULT_LIFETIME = 3600
SMALLEST = 8  # bytes; some servers answer "{}" for a channel that they do not have

_one_thread = threading.Lock()


class Index(NamedTuple):
    channel: str
    subdir: str
    path: str
    digest: str  # changes when the content does

    def names(self) -> set[str]:
        """Return the packages in it. This parses the whole file, so it is for labels, which are small."""
        content = json.loads(Path(self.path).read_bytes())
        return {record["name"] for key in ("packages", "packages.conda") for record in content.get(key, {}).values()}


def fetch_channel(
    web: Web, channels: Channels, channel: str, large: bool = True, may_be_absent: bool = False
) -> list[Index]:
    """Return the channel's indexes; none if it is plainly not there. Only `large` ones are asked for as zstd.

    A private channel can answer 404 until the user logs in. So a cached 404 is believed only where the caller expects
    one (`may_be_absent`), or the same channel has served another index.
    """
    found: list[Index] = []
    for subdir in SUBDIRS:
        url = f"{channels.url(channel)}/{subdir}/repodata.json"
        if digest := _refresh(web, url, large, may_be_absent or bool(found))["digest"]:
            found.append(Index(channel, subdir, str(_path(url)), digest))
        elif not found and not large:
            break  # every label has packages for the platform
    return found


def base_url(web: Web, folder_url: str, ask: bool) -> str:
    """Return where the index in `folder_url` says that its packages are (CEP 15); empty if they are beside it.

    Unless `ask` is set, only a cached index is read.
    """
    url = f"{folder_url}/repodata.json"
    with _one_thread if ask else nullcontext():  # else each download's thread would announce a wait for the others
        meta = _refresh(web, url, True, False) if ask else _read_meta(_path(url))
    return str(meta.get("base_url", ""))


def _path(url: str) -> Path:
    return dirs.cache_dir() / "index" / f"{hashlib.sha256(redact(url).encode()).hexdigest()[:16]}.json"


def _read_meta(path: Path) -> dict[str, Any]:
    """Return what is known of a cached index; nothing if it is damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        meta: dict[str, Any] = json.loads(path.with_suffix(".meta").read_bytes())
        if not meta["digest"]:
            return meta
        if path.stat().st_size == meta["size"]:
            if "base_url" not in meta:  # version 0.1 cached indexes without checking them
                meta["base_url"] = _check(path)
                meta["digest"] += "-" if meta["base_url"] else ""  # libmamba's binary copy is out of date
                with suppress(OSError):
                    files.write(path.with_suffix(".meta"), json.dumps(meta))
            return meta
    return {}


def _refresh(web: Web, url: str, large: bool, believe_404: bool) -> dict[str, Any]:
    """Bring the cached index up to date. The digest in the result is empty if the server has no such index."""
    path = _path(url)

    def is_fresh(meta: dict[str, Any]) -> bool:
        if not meta or not web.reaches(url):
            return bool(meta)
        chosen = web.settings.number("local_repodata_ttl", 1)  # to conda, 1 means "as the server says"
        lifetime = meta["lifetime"] if chosen == 1 else chosen
        believed = meta["digest"] or (believe_404 and meta.get("status") == 404)
        return bool(believed) and 0 <= time.time() - meta["checked"] < lifetime

    if is_fresh(meta := _read_meta(path)):
        return meta
    with cache_entries.lock(f"index-{path.stem}"):
        if is_fresh(old := _read_meta(path)):
            return old
        meta = _ask(web, [f"{url}.zst", url] if large else [url], path, old)
        if meta["digest"] or not old.get("digest"):  # a refusal must not cost --offline its good copy
            files.write(path.with_suffix(".meta"), json.dumps({**meta, "checked": time.time()}))
    return meta


def _ask(web: Web, urls: list[str], path: Path, old: dict[str, Any]) -> dict[str, Any]:
    status = 404
    for url in urls:
        try:
            return web.retrying(url, lambda url=url: _transfer(web, url, path, old))  # type: ignore[misc]
        except Absent as absent:
            status = absent.status
    return {"digest": "", "status": status, "lifetime": 0 if urls[0].startswith("file:") else DEFAULT_LIFETIME}


def _transfer(web: Web, url: str, path: Path, old: dict[str, Any]) -> dict[str, Any]:
    import zstandard

    with web.open(url, old.get("conditions", {})) as response:
        age = re.search(r"max-age=(\d+)", response.headers.get("Cache-Control", ""))
        lifetime = int(age[1]) if age else DEFAULT_LIFETIME
        if response.status == 304:
            return {**old, "lifetime": lifetime}
        digest = hashlib.sha256()
        decoder = zstandard.ZstdDecompressor().decompressobj() if url.endswith(".zst") else None
        try:
            with files.replacing(path) as temporary:
                with temporary.open("wb") as file:
                    while chunk := response.read():
                        web.check_cancelled()
                        digest.update(chunk)
                        file.write(decoder.decompress(chunk) if decoder else chunk)
                if decoder and not decoder.eof:
                    raise Transient("the index ends early")
                packages_url = _check(temporary)
                if temporary.stat().st_size < SMALLEST:
                    raise Absent(url, response.status)
        except (zstandard.ZstdError, ValueError) as error:
            hint = "try again; if it lasts, check that your proxy or mirror is not answering with a page of its own"
            raise CudaenvError("bad-index", f"the index at {redact(url)} is not valid", hint, str(error)) from None
        pairs = (("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"))
        return {
            "digest": digest.hexdigest(),
            "size": path.stat().st_size,
            "lifetime": lifetime,
            "conditions": {header: response.headers[given] for header, given in pairs if given in response.headers},
            "base_url": packages_url,
        }


class _Info(TypedDict, total=False):
    base_url: str | None


def _check(path: Path) -> str:
    """Raise ValueError unless the file is a whole index. Take its `base_url` out of it, and return that."""
    import msgspec

    records = dict[str, msgspec.defstruct("Record", [("name", str)], gc=False)]  # type: ignore[misc, valid-type]
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        try:
            parts = msgspec.json.decode(mapped, type=dict[str, msgspec.Raw])
            listings = parts.keys() & {"packages", "packages.conda"}
            if parts and not listings and "info" not in parts:
                raise ValueError("it lists no packages")
            for name in listings:
                msgspec.json.decode(parts[name], type=records)
            info = bytes(parts.get("info", b"{}"))
            url = msgspec.json.decode(info, type=_Info).get("base_url") or ""
        except msgspec.MsgspecError as error:
            raise ValueError(str(error)) from None
        finally:
            parts = {}  # its values point into the mapped file
        if url:  # libmamba would put it into the records' URLs, and fails on a relative one
            start = mapped.find(info)
            mapped[start : start + len(info)] = info.replace(b'"base_url"', b'"packages"')
    return url
