"""The user's conda settings, read as conda reads them. libmambapy reads none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

from cudaenv.errors import CudaenvError
from cudaenv.system import files, secrets

KINDS: dict[str, type | tuple[type, ...]] = {
    "channel_alias": str,
    "custom_channels": dict,
    "allowlist_channels": list,
    "denylist_channels": list,
    "proxy_servers": dict,
    "ssl_verify": (bool, str),
    "client_ssl_cert": str,
    "client_ssl_cert_key": str,
    "offline": (bool, str),
    "add_anaconda_token": (bool, str),
    "local_repodata_ttl": (int, str),
    "remote_max_retries": (int, str),
    "remote_backoff_factor": (int, float, str),
    "remote_connect_timeout_secs": (int, float, str),
    "remote_read_timeout_secs": (int, float, str),
}
OLD_NAMES = {"whitelist_channels": "allowlist_channels", "verify_ssl": "ssl_verify"}


class Settings:
    def __init__(self, offline: bool = False) -> None:
        self.values: dict[str, Any] = {}
        self._final: set[tuple[str, ...]] = set()  # keys, and keys within a mapping, that no later source may change
        for path in _rc_files():
            layer, final = _read(path)
            self._merge(layer)
            self._final |= final
        self._merge(
            {
                key: text.split(",") if kind is list else text
                for key, kind in KINDS.items()
                if kind is not dict and (text := os.environ.get(f"CONDA_{key.upper()}"))
            }
        )
        self.offline = offline or self.switch("offline", False)

    def _merge(self, layer: dict[str, Any]) -> None:
        for key, value in layer.items():
            if (key,) in self._final:
                continue
            if isinstance(value, dict):
                given = {k: os.path.expandvars(str(v)) for k, v in value.items() if v and (key, k) not in self._final}
                value = {**self.values.get(key, {}), **given}
            elif isinstance(value, list):
                value = [*(os.path.expandvars(str(item)).strip() for item in value), *self.values.get(key, [])]
            elif isinstance(value, str):
                value = os.path.expandvars(value)
            self.values[key] = value

    def switch(self, key: str, default: bool) -> bool:
        return str(self.values.get(key, default)).lower() not in ("false", "no", "off", "n", "0", "none")

    def number(self, key: str, default: float) -> float:
        try:
            return float(self.values.get(key, default))
        except ValueError:
            raise CudaenvError("bad-setting", f"conda's {key} is not a number", "correct that setting") from None

    @property
    def verify(self) -> bool | str:
        """False, a CA bundle, or True for the default one."""
        if not self.switch("ssl_verify", True):
            return False
        chosen = str(self.values.get("ssl_verify", True))
        if chosen.lower() == "truststore":
            import ssl

            return ssl.get_default_verify_paths().cafile or ssl.get_default_verify_paths().capath or True
        if chosen.lower() not in ("true", "yes", "on", "y", "1"):
            return os.path.expanduser(chosen)
        names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
        return next(filter(None, map(os.environ.get, names)), True)

    def with_token(self, url: str) -> str:
        """Return `url` with the token that `anaconda login` stored for its server, if any."""
        if "/t/" in url or not self.switch("add_anaconda_token", True):
            return url
        chosen = os.environ.get("BINSTAR_CONFIG_DIR")
        folder = Path(chosen, "data") if chosen else _config_home() / "binstar"
        for name in files.listdir(folder):
            api = unquote_plus(name.removesuffix(".token")).rstrip("/")
            for server in (api, re.sub(r"([./])api([./]|$)", r"\1conda\2", api, count=1)):
                if name.endswith(".token") and url.startswith(server + "/"):
                    url = f"{server}/t/{(folder / name).read_text().strip()}{url.removeprefix(server)}"
                    secrets.learn(url)
                    return url
        return url


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _rc_files() -> Iterator[Path]:
    """Yield the settings files on conda's search path, weakest first."""

    def inside(*folders: str | Path | None) -> list[Path]:
        return [Path(folder, name) for folder in folders if folder for name in (".condarc", "condarc", "condarc.d")]

    home = Path(os.path.expanduser("~"))
    root = os.environ.get("CONDA_ROOT") or os.path.dirname(os.path.dirname(os.environ.get("CONDA_EXE", "")))
    places = inside("/etc/conda", "/var/lib/conda", root, _config_home() / "conda", home / ".config/conda")
    places += [*inside(home / ".conda"), home / ".condarc", *inside(os.environ.get("CONDA_PREFIX"))]
    if chosen := os.environ.get("CONDARC"):
        places.append(Path(chosen))
    for place in places:
        if os.path.isfile(place):
            yield place
        yield from (place / name for name in files.listdir(place) if name.endswith((".yml", ".yaml")))


def _final_keys(text: str) -> set[tuple[str, ...]]:
    """Return the keys whose line ends in `#!final`, by which an administrator fixes a setting."""
    import yaml

    lines = text.splitlines()

    def marked(node: Any, parents: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            names = (*parents, OLD_NAMES.get(key.value, key.value))
            if re.search(r"\s#!?final\s*$", lines[key.start_mark.line]):
                yield names
            yield from marked(value, names) if not parents else ()

    return set(marked(yaml.compose(text, yaml.SafeLoader), ())) if "final" in text else set()


def _read(path: Path) -> tuple[dict[str, Any], set[tuple[str, ...]]]:
    """Return a file's settings, and which of them are final."""
    import yaml

    def wrong(cause: str) -> CudaenvError:
        return CudaenvError("bad-setting", f"{path} is not a valid conda settings file", "correct it", cause)

    try:
        content = yaml.safe_load(path.read_bytes()) or {}
        final = _final_keys(path.read_text(encoding="utf-8-sig", errors="replace"))
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise wrong(f"line {mark.line + 1} is not YAML" if mark else "it is not text") from None
    if not isinstance(content, dict):
        raise wrong("it does not hold `key: value` lines")
    found: dict[str, Any] = {OLD_NAMES.get(key, str(key)): value for key, value in content.items() if value is not None}
    for key in found.keys() & KINDS.keys():
        if not isinstance(found[key], KINDS[key]):
            raise wrong(f"{key} has the wrong kind of value")
    return {key: value for key, value in found.items() if key in KINDS}, final
