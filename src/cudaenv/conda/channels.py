"""From a channel's name to its URL. No host is written down: it comes from the user's settings or from libmamba."""

from __future__ import annotations

import re
from collections.abc import Callable
from urllib.parse import urljoin, urlsplit

from cudaenv.conda.settings import Settings
from cudaenv.errors import CudaenvError
from cudaenv.model.platform import PLATFORM
from cudaenv.system import secrets
from cudaenv.system.secrets import redact

SUBDIRS = (PLATFORM.subdir, "noarch")


class Channels:
    def __init__(self, settings: Settings, default_alias: Callable[[], str]) -> None:
        self.settings = settings
        self.default_alias = default_alias
        self._secret_urls: dict[str, str] = {}

    def name(self, channel: str) -> str:
        """Return what stands for `channel` in state and output. A URL's credentials are kept in memory only."""
        secrets.learn(channel)
        name = redact(channel).rstrip("/")
        self._secret_urls.setdefault(name, channel.rstrip("/"))
        return name

    def _resolve(self, name: str) -> str:
        if "://" in name:
            return self._secret_urls.get(name, name.rstrip("/"))
        custom = self.settings.values.get("custom_channels", {})
        owner = max((key for key in custom if f"{name}/".startswith(f"{key}/")), key=len, default=None)
        base = custom[owner] if owner else self.settings.values.get("channel_alias") or self.default_alias()
        return f"{base.rstrip('/')}/{name}"

    def allows(self, name: str) -> bool:
        def listed(key: str) -> list[str]:
            return [redact(self._resolve(entry)) for entry in self.settings.values.get(key, [])]

        url = redact(self._resolve(name))
        allowed = listed("allowlist_channels")
        denied = any(url == entry or url.startswith(f"{entry}/label/") for entry in listed("denylist_channels"))
        return not denied and (not allowed or url in allowed)

    def url(self, name: str) -> str:
        if not self.allows(name):
            raise CudaenvError(
                "channel-denied",
                f"your conda settings do not allow the channel {name}",
                "choose another --channel, or change allowlist_channels or denylist_channels",
            )
        url = self._resolve(name)
        secrets.learn(url)
        return url


def packages_url(folder_url: str, base_url: str) -> str:
    """Return where packages are, given their index's folder and its `base_url`. As in conda, the login goes along."""
    if not base_url:
        return folder_url
    if "://" not in base_url:
        return urljoin(f"{folder_url}/", base_url).rstrip("/")
    channel, base = urlsplit(folder_url), urlsplit(base_url)
    login = "".join(channel.netloc.rpartition("@")[:2])
    token = re.match(r"(/t/[^/]+)?", channel.path)
    assert token
    return f"{base.scheme}://{login}{base.netloc}{token[0]}{base.path}".rstrip("/")
