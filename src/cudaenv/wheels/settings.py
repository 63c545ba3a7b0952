"""The index settings for uv: its own if it is the env's installer, and otherwise pip's."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cudaenv.errors import UsageError
from cudaenv.model import recipes
from cudaenv.optimizer import wheels
from cudaenv.probe.python import Env
from cudaenv.system import process, secrets

VARIABLE, NONE = "CUDAENV_TORCH_INDEX", "none"
# PyTorch's indexes also hold old copies of other projects' wheels, so they never serve as a general index.
OF_PYTORCH = re.compile(r"/whl(/(nightly|test))?(/(cu\d+|cpu|rocm[\d.]+|xpu))?(/torch_stable\.html)?/*$")
FROM_PIP = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "trusted-host": "UV_INSECURE_HOST",
    "proxy": "ALL_PROXY",
    "constraint": "UV_CONSTRAINT",
    "keyring-provider": "UV_KEYRING_PROVIDER",
}
UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")


class Settings(NamedTuple):
    variables: dict[str, str]
    torch_index: str  # the base, with any login; empty for none


def torch_index(variables: Mapping[str, str]) -> str:
    """Return the base of PyTorch's per-CUDA indexes; empty if only the default index may be used."""
    base = variables.get(VARIABLE, "").strip().rstrip("/") or str(recipes.load("torch")["index"])
    secrets.learn(base)
    if base.lower() != NONE and not re.match(r"(https?|file)://", base):
        hint = f"set it to the address above the cu118 and cu128 folders, or to {NONE}"
        raise UsageError("bad-index", f"{VARIABLE} is neither a URL nor {NONE}", hint)
    return "" if base.lower() == NONE else re.sub(r"/cu\d+$", "", base)


def read(env: Env, variables: Mapping[str, str], scratch: Path) -> Settings:
    result = {name: value for name, value in variables.items() if name != "UV_TORCH_BACKEND"}
    if not wheels.uv_of(env):
        result = {name: value for name, value in result.items() if name not in (*UV_INDEXES, "UV_CONFIG_FILE")}
        result |= _translated(_of_pip(env, variables), scratch)
    for name in result.keys() & UV_INDEXES:
        result[name] = " ".join(url for url in result[name].split() if not OF_PYTORCH.search(url))
        secrets.learn(result[name])
        if not result[name]:
            del result[name]
    return Settings(result, torch_index(variables))


def _of_pip(env: Env, variables: Mapping[str, str]) -> dict[str, str]:
    listed = process.run([*wheels.pip(env), "config", "list"], variables, timeout=60).stdout
    entries = re.findall(r"""(?m)^(global|install|:env:)\.([\w-]+)=(['"].*['"])$""", listed)
    ranked = sorted(entries, key=lambda entry: ("global", "install", ":env:").index(entry[0]))
    return {key: ast.literal_eval(value) for _, key, value in ranked}


def _translated(pip: dict[str, str], scratch: Path) -> dict[str, str]:
    def existing(key: str) -> list[str]:
        """pip passes over a folder that is not there, and uv would stop."""
        places = (place for place in pip.get(key, "").split() if not OF_PYTORCH.search(place))
        paths = {place: unquote(urlsplit(place).path) if place.startswith("file:") else place for place in places}
        found = (place for place, path in paths.items() if re.match("https?:", place) or os.path.exists(path))
        return [place if ":" in place else os.path.abspath(place) for place in found]

    result = {name: pip[key] for key, name in FROM_PIP.items() if pip.get(key)}
    result |= {"UV_NO_CONFIG": "1", "UV_FIND_LINKS": ",".join(existing("find-links"))}
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        result["UV_DEFAULT_INDEX"] = scratch.as_uri()  # uv's own switch would turn off PyTorch's index too
    else:
        result |= {"UV_DEFAULT_INDEX": pip.get("index-url", ""), "UV_INDEX": " ".join(existing("extra-index-url"))}
    result["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # which is how pip treats several indexes
    return {name: value for name, value in result.items() if value}
