"""Channel indexes (repodata), cached on disk."""

from __future__ import annotations

import hashlib
import json
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cudaenv.conda.channels import SUBDIRS, Channels
from cudaenv.conda.web import Absent, Transient, Web
from cudaenv.errors import CudaenvError, redact
from cudaenv.system import dirs, files, locks

DEFAULT_LIFETIME = 3600


class Index(NamedTuple):
    channel: str
    subdir: str
    path: str
    digest: str  # changes when the content does

    def names(self) -> set[str]:
        """The packages in it. This parses the whole file, so it is for labels, which are small."""
        try:
            content = json.loads(Path(self.path).read_bytes())
            return {
                record["name"] for key in ("packages", "packages.conda") for record in content.get(key, {}).values()
            }
        except (ValueError, KeyError, TypeError, AttributeError):
            Path(self.path).with_suffix(".meta").unlink(missing_ok=True)
            raise _not_an_index(f"{self.channel}/{self.subdir}") from None


def _not_an_index(where: str) -> CudaenvError:
    hint = "try again; if it lasts, check that your proxy or mirror is not answering with a web page"
    return CudaenvError("bad-index", f"the index at {where} is not valid", hint)


def fetch_channel(web: Web, channels: Channels, channel: str, large: bool = True) -> list[Index]:
    """The channel's indexes; none if it is plainly not there. Only `large` ones are worth asking for as zstd."""
    found = []
    for subdir in SUBDIRS:
        url = f"{channels.url(channel)}/{subdir}/repodata.json"
        path = dirs.cache_dir() / "index" / f"{hashlib.sha256(redact(url).encode()).hexdigest()[:16]}.json"
        if digest := _refresh(web, url, path, large):
            found.append(Index(channel, subdir, str(path), digest))
        elif not found and not large:
            break  # every label has linux-64 packages
    return found


def _refresh(web: Web, url: str, path: Path, large: bool) -> str:
    """Bring `path` up to date and return its digest, or "" if the server has no such index."""

    def cached() -> tuple[dict[str, Any], bool]:
        with suppress(OSError, ValueError, KeyError):
            meta = json.loads(path.with_suffix(".meta").read_bytes())
            if not meta["digest"] or path.stat().st_size == meta["size"]:
                chosen = web.settings.number("local_repodata_ttl", 1)  # to conda, 1 means "as the server says"
                lifetime = meta["lifetime"] if chosen == 1 else chosen
                return meta, 0 <= time.time() - meta["checked"] < lifetime or not web.reaches(url)
        return {}, False

    meta, fresh = cached()
    if not fresh:
        with locks.held(path.with_suffix(".lock"), "the package cache"):
            meta, fresh = cached()
            if not fresh:
                meta = _ask(web, [f"{url}.zst", url] if large else [url], path, meta)
                files.write(path.with_suffix(".meta"), json.dumps({**meta, "checked": time.time()}))
    return str(meta["digest"])


def _ask(web: Web, urls: list[str], path: Path, old: dict[str, Any]) -> dict[str, Any]:
    for url in urls:
        with suppress(Absent):
            return web.retrying(url, lambda url=url: _transfer(web, url, path, old))  # type: ignore[misc]
    return {"digest": "", "lifetime": 0 if urls[0].startswith("file:") else DEFAULT_LIFETIME}


def _transfer(web: Web, url: str, path: Path, old: dict[str, Any]) -> dict[str, Any]:
    import zstandard

    with web.open(url, old.get("conditions", {})) as response:
        age = re.search(r"max-age=(\d+)", response.headers.get("Cache-Control", ""))
        lifetime = int(age[1]) if age else DEFAULT_LIFETIME
        if response.status == 304:
            return {**old, "lifetime": lifetime}
        digest = hashlib.sha256()
        decoder = zstandard.ZstdDecompressor().decompressobj() if url.endswith(".zst") else None
        with files.replacing(path) as temporary, temporary.open("w+b") as file:
            while chunk := response.read():
                web.check_cancelled()
                digest.update(chunk)
                try:
                    file.write(decoder.decompress(chunk) if decoder else chunk)
                except zstandard.ZstdError:
                    raise _not_an_index(redact(url)) from None
            if decoder and not decoder.eof:
                raise Transient("the index ends early")
            file.seek(0)
            if not file.read(100).lstrip().startswith(b"{"):
                raise _not_an_index(redact(url))
        pairs = (("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"))
        conditions = {ask: response.headers[said] for ask, said in pairs if said in response.headers}
        return {
            "digest": digest.hexdigest(),
            "size": path.stat().st_size,
            "lifetime": lifetime,
            "conditions": conditions,
        }
