"""All of cudaenv's HTTP: retries, resumed downloads and the user's network settings."""

from __future__ import annotations

import hashlib
import io
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from cudaenv import __version__, events
from cudaenv.conda.settings import Settings
from cudaenv.errors import CudaenvError
from cudaenv.system.secrets import redact

if TYPE_CHECKING:
    import requests

T = TypeVar("T")
CHUNK = 1 << 20
LONGEST_WAIT = 300


class Absent(CudaenvError):
    """The server says plainly that there is no such file."""

    def __init__(self, url: str, status: int) -> None:
        hint = "check the channel's name, and that your mirror carries it"
        super().__init__("not-found", f"{redact(url)} is not there (HTTP {status})", hint)
        self.status = status


class Cancelled(Exception):
    """Another thread failed, or the user pressed Ctrl-C."""


class Transient(Exception):
    """A failure that another try may not have."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class Response(NamedTuple):
    status: int
    headers: Any
    read: Callable[[], bytes]


class Web:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stop = threading.Event()
        self._local = threading.local()

    def check_cancelled(self) -> None:
        if self.stop.is_set():
            raise Cancelled

    def reaches(self, url: str) -> bool:
        return url.startswith("file:") or not self.settings.offline

    def retrying(self, url: str, attempt: Callable[[], T], progress: Callable[[], int] = int) -> T:
        """Call `attempt` until it works. A try that moved `progress` past its best does not count as a failure."""
        failures, best = 0, progress()
        while True:
            try:
                return attempt()
            except Transient as error:
                failures, best = (0, progress()) if progress() > best else (failures + 1, best)
                if failures > self.settings.number("remote_max_retries", 3) or error.wait > LONGEST_WAIT:
                    hint = "check your network, proxy and conda mirror, then run the command again: downloads resume"
                    raise CudaenvError("network", f"could not fetch {redact(url)}", hint, redact(str(error))) from None
                wait = max(
                    error.wait, self.settings.number("remote_backoff_factor", 1) * 2**failures / 4 * bool(failures)
                )
                events.listener.detail(f"{redact(url)}: {redact(str(error))}; trying again in {wait:.1f} s")
                self.stop.wait(wait)

    @contextmanager
    def open(self, url: str, headers: dict[str, str]) -> Iterator[Response]:
        """Send one request. Only 2xx, 304 and 416 are yielded."""
        self.check_cancelled()
        if url.startswith("file:"):
            path = unquote(urlsplit(url).path)
            if not os.path.isfile(path):
                raise Absent(url, 404)
            with open(path, "rb") as file:
                yield Response(200, {"Cache-Control": "max-age=0"}, lambda: file.read(CHUNK))
            return
        if self.settings.offline:
            raise CudaenvError("offline", f"the cache lacks {redact(url)}", "run the command once with a network")
        import requests
        import urllib3

        try:
            with self._request(url, headers) as response:
                _check_status(url, response)
                yield Response(response.status_code, response.headers, partial(_read, response.raw))
        except requests.exceptions.SSLError as error:
            hint = "point conda's ssl_verify or REQUESTS_CA_BUNDLE at your organisation's CA bundle"
            raise CudaenvError("tls", f"no trusted connection to {redact(url)}", hint, _root_cause(error)) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if isinstance(error, ValueError):
                hint = "check --channel, and conda's channel_alias and proxy_servers"
                raise CudaenvError("bad-url", f"{redact(url)} cannot be requested", hint) from None
            raise Transient(_root_cause(error)) from None

    def _request(self, url: str, headers: dict[str, str]) -> requests.Response:
        import requests
        import urllib3

        settings = self.settings
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
        if settings.verify is False:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        session: requests.Session = self._local.session
        certificate = settings.values.get("client_ssl_cert")
        return session.get(
            settings.with_token(url),
            headers={"User-Agent": f"cudaenv/{__version__}", **headers},
            stream=True,
            timeout=(
                settings.number("remote_connect_timeout_secs", 9.15),
                settings.number("remote_read_timeout_secs", 60),
            ),
            proxies=dict(settings.values.get("proxy_servers", {})),
            verify=settings.verify,
            cert=certificate and (certificate, settings.values.get("client_ssl_cert_key", certificate)),
        )

    def download(
        self, url: str, path: Path, size: int, algorithms: list[str], advance: Callable[[int], None]
    ) -> dict[str, str]:
        """Complete the file `path`, whatever an earlier run left of it, and return its hashes."""
        with open(path, "a+b") as file:
            part = _Part(file, algorithms, advance)
            file.seek(0)
            while chunk := file.read(CHUNK):
                part.count(chunk)

            def attempt() -> None:
                resume = {"Range": f"bytes={part.size}-"} if part.size else {}
                with self.open(url, {"Accept-Encoding": "identity", **resume}) as response:
                    if not response.headers.get("Content-Range", "").startswith(f"bytes {part.size}-"):
                        part.restart()
                        if response.status != 200 and resume:
                            raise Transient("the server cannot resume")
                    # A body longer than the index says cannot pass its check, so it is not followed to its end.
                    while (not size or part.size <= size) and (chunk := response.read()):
                        self.check_cancelled()
                        file.write(chunk)
                        file.flush()  # an unpacker may be reading along
                        part.count(chunk)

            if not size or part.size != size:
                self.retrying(url, attempt, lambda: part.size)
            return {digest.name: digest.hexdigest() for digest in part.digests}


class _Part:
    """The hashes and size of what a file holds so far."""

    def __init__(self, file: io.BufferedRandom, algorithms: list[str], advance: Callable[[int], None]) -> None:
        self.file, self.advance, self.size = file, advance, 0
        self.digests = [hashlib.new(name, usedforsecurity=False) for name in algorithms]

    def count(self, chunk: bytes) -> None:
        for digest in self.digests:
            digest.update(chunk)
        self.size += len(chunk)
        self.advance(len(chunk))

    def restart(self) -> None:
        self.file.truncate(0)
        self.advance(-self.size)
        self.size = 0
        self.digests = [hashlib.new(digest.name, usedforsecurity=False) for digest in self.digests]


def _read(body: Any) -> bytes:
    body.enforce_content_length = False  # urllib3 would throw away what came before a connection dropped
    chunk: bytes = body.read(CHUNK, decode_content=True)
    if not chunk and body.length_remaining:
        raise Transient("the connection dropped")
    return chunk


def _check_status(url: str, response: requests.Response) -> None:
    status = response.status_code
    if status in (403, 404):
        raise Absent(url, status)
    if status in (408, 429) or status >= 500:
        raise Transient(f"HTTP {status}", _retry_after(response.headers.get("Retry-After", "")))
    if status >= 400 and status != 416:
        hint = "check the login for this channel or proxy: in its URL, in ~/.netrc, or a conda token"
        raise CudaenvError("refused", f"the server refused {redact(url)} (HTTP {status})", hint)


def _retry_after(value: str) -> float:
    import email.utils

    date = email.utils.parsedate_tz(value)
    return email.utils.mktime_tz(date) - time.time() if date else float(value) if value.isdecimal() else 0


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return redact(str(error) or type(error).__name__)
