"""environment.yml, and pixi's manifest and lock."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from cudaenv.model import recipes
from cudaenv.model.platform import PLATFORM
from cudaenv.probe.project_files import table
from cudaenv.project import pixi
from cudaenv.project.dependencies import pip
from cudaenv.project.dependencies.listing import Dependency, Listing, from_wheel, plain

CLAUSE = r"[<>=!~]*\s*[\d*][\w.*]*"
# channel::name, a version, and a build string after a space or an equals sign
MATCH_SPEC = re.compile(rf"(?:(.*)::)?\s*([\w.-]+)\s*({CLAUSE}(?:\s*[,|]\s*{CLAUSE})*)?(?:[\s=]+(\S+))?")


def read_environment(listing: Listing, path: Path) -> None:
    content = _load_yaml(listing.read(path))
    label = next((name for name in content.get("channels") or [] if "/label/cuda-" in name), "")
    for entry in content.get("dependencies") or []:
        if isinstance(entry, dict):
            for line in entry.get("pip") or []:
                pip.add_line(listing, line, path.parent)
        elif match := MATCH_SPEC.match(entry.strip()):
            channel, name, version, build = match.groups("")
            if name.startswith("cuda") and not version:  # a label of NVIDIA's holds one release
                version = (channel or label).partition("/label/cuda-")[2]
            listing.add(_conda_package(name, version, build))


def read_pixi_manifest(listing: Listing, path: Path) -> None:
    add_pixi_manifest(listing, recipes.parse_toml(listing.read(path)))


def add_pixi_manifest(listing: Listing, manifest: dict[str, Any]) -> None:
    """Add the dependencies of the features that the listing's pixi env is made of."""
    env = table(manifest, "environments").get(listing.env_name, [])
    env = env if isinstance(env, dict) else {"features": env}
    features = [table(manifest, "feature", name) for name in env.get("features", [])]
    for feature in features if env.get("no-default-feature") else [*features, manifest]:
        targets = [table(feature, "target", name) for name in (PLATFORM.subdir, PLATFORM.system, "unix")]
        for part in (*targets, feature):
            for name, value in table(part, "dependencies").items():
                entry = value if isinstance(value, dict) else {"version": value}
                listing.add(_conda_package(name, entry.get("version", ""), entry.get("build", "")))
            for name, value in table(part, "pypi-dependencies").items():
                entry = value if isinstance(value, dict) else {"version": value}
                address = str(entry.get("index") or entry.get("url") or "")
                listing.add(from_wheel(address) or plain(name, entry.get("version", ""), address))
        options = table(feature, "pypi-options") or table(feature, "workspace", "pypi-options")
        listing.indexes += map(str, [options.get("index-url", ""), *options.get("extra-index-urls", [])])


def read_pixi_lock(listing: Listing, path: Path) -> None:
    envs = table(_load_yaml(listing.read(path)), "environments")
    env = envs.get(listing.env_name) or envs.get(pixi.DEFAULT)
    for package in table(env, "packages").get(PLATFORM.subdir, []):
        if "conda" not in package:
            listing.add(from_wheel(package.get("pypi", "").removeprefix("direct+")))
        elif match := re.search(r"([^/]+)-([^/-]+)-([^/-]+)\.(conda|tar\.bz2)$", package["conda"]):
            listing.add(_conda_package(match[1], f"=={match[2]}", match[3]))


def _conda_package(name: str, version: str, build: str) -> Dependency:
    """Return a conda dependency. There, `=12.4` and `12.4` mean any 12.4. Of alternatives, the last is taken."""
    clauses = []
    for operator, number in re.findall(r"([<>=!~]*)\s*(\d+(?:\.\d+)*(?:\.?\*)?)", version.rpartition("|")[2]):
        is_loose = operator in ("", "=") or (operator == "==" and "*" in number)
        clauses.append(f"=={number.rstrip('.*')}.*" if is_loose else operator + number.rstrip(".*"))
    return plain(name, ",".join(clauses), str(build))._replace(is_conda=True)


def _load_yaml(text: str) -> Any:
    """Parse YAML with every value as text, so that 12.10 is not read as 12.1."""
    import yaml

    try:
        return yaml.load(text, yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
