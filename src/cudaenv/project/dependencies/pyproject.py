"""pyproject.toml, with uv's and poetry's tables, and Pipfile."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cudaenv.model import recipes
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import project_root
from cudaenv.probe.project_files import table
from cudaenv.project.dependencies import pip
from cudaenv.project.dependencies.listing import Dependency, Listing, from_wheel, plain

Table = dict[str, Any]


def read(listing: Listing, path: Path) -> None:
    content = recipes.parse_toml(listing.read(path))
    uv = table(content, "tool", "uv")
    _add_torch_backend(listing, uv)
    _add_project(listing, path.parent, content, uv)
    for member in project_root.workspace_members(path.parent):
        own = recipes.parse_toml(listing.read(member / path.name))
        own_uv = table(own, "tool", "uv")
        inherited = {
            "sources": table(uv, "sources") | table(own_uv, "sources"),
            "index": [*uv.get("index", []), *own_uv.get("index", [])],
        }
        _add_project(listing, member, own, own_uv | inherited)
    _add_poetry(listing, table(content, "tool", "poetry"))
    if pixi := table(content, "tool", "pixi"):
        from cudaenv.project.dependencies import conda

        conda.add_pixi_manifest(listing, pixi)


def read_uv_settings(listing: Listing, path: Path) -> None:
    _add_torch_backend(listing, recipes.parse_toml(listing.read(path)))


def _add_torch_backend(listing: Listing, uv: Table) -> None:
    """Add the PyTorch index that uv is told to use. Its setting is the last part of that index's address."""
    if backend := table(uv, "pip").get("torch-backend") or uv.get("torch-backend"):
        listing.indexes.append(str(backend))


def read_pipfile(listing: Listing, path: Path) -> None:
    content = recipes.parse_toml(listing.read(path))
    indexes = {source.get("name"): source.get("url", "") for source in content.get("source", [])}
    for name, value in (table(content, "dev-packages") | table(content, "packages")).items():
        listing.add(_from_entry(listing, name, value, indexes))


def _add_project(listing: Listing, folder: Path, content: Table, uv: Table) -> None:
    indexes = {index.get("name"): index.get("url", "") for index in uv.get("index", [])}
    sources = {plain(name).name: _as_list(value) for name, value in table(uv, "sources").items()}
    for group, text in _requirements(content):
        listing.declares_any = True
        if dependency := listing.parse(text):
            own = [source for source in sources.get(dependency.name, []) if _source_applies(listing, source, group)]
            listing.dependencies += [_with_source(dependency, source, indexes) for source in own or [{}]]
    dynamic = table(content, "tool", "setuptools", "dynamic", "dependencies")
    for name in _as_list(dynamic.get("file", [])):
        pip.read_requirements(listing, folder / name)
    limits = [*uv.get("constraint-dependencies", []), *uv.get("override-dependencies", [])]
    listing.constraints += filter(None, map(listing.parse, limits))
    # An explicit index serves only the packages that name it. Where torch is not listed, it is the best clue there is.
    shared = [index for index in uv.get("index", []) if not (index.get("explicit") and listing.named("torch"))]
    listing.indexes += [str(index.get("url", "")) for index in shared]
    for key in ("index-url", "extra-index-url", "find-links"):
        listing.indexes += map(str, _as_list(uv.get(key, [])))


def _requirements(content: Table) -> Iterator[tuple[str, str]]:
    """Yield each requirement with its extra or group, which is empty for the project's own."""
    groups = [("", table(content, "project").get("dependencies", []))]
    groups += table(content, "project", "optional-dependencies").items()
    groups += table(content, "dependency-groups").items()
    groups.append(("dev", table(content, "tool", "uv").get("dev-dependencies", [])))
    return ((group, text) for group, texts in groups for text in _as_list(texts) if isinstance(text, str))


def _source_applies(listing: Listing, source: Table, group: str) -> bool:
    only_for = source.get("extra") or source.get("group")
    return listing.applies(source.get("marker")) and (not only_for or group in ("", only_for))


def _with_source(dependency: Dependency, source: Table, indexes: Table) -> Dependency:
    """Return the dependency as it comes from a named index, a URL or a path."""
    index = source.get("index") or source.get("source")
    address = str(indexes.get(index, "") if index else source.get("url") or source.get("path") or "")
    return from_wheel(address) or dependency._replace(origin=address or dependency.origin)


def _add_poetry(listing: Listing, poetry: Table) -> None:
    indexes = {source.get("name"): source.get("url", "") for source in poetry.get("source", [])}
    tables = [table(poetry, "dependencies"), table(poetry, "dev-dependencies")]
    tables += [table(group, "dependencies") for group in table(poetry, "group").values()]
    for name, value in (entry for entries in tables for entry in entries.items() if entry[0].lower() != "python"):
        listing.declares_any = True
        found = list(filter(None, (_from_entry(listing, name, entry, indexes) for entry in _as_list(value))))
        # Beside [project], an entry without a version only says where that requirement comes from.
        declared = listing.named(plain(name).name)
        if declared and found and not any(dependency.specifier for dependency in found):
            listing.dependencies = [other for other in listing.dependencies if other not in declared]
            found = [dependency._replace(specifier=declared[0].specifier) for dependency in found]
        listing.dependencies += found
    for source in poetry.get("source", []):
        if source.get("priority", "primary") in ("primary", "default") or not listing.named("torch"):
            listing.indexes.append(str(source.get("url", "")))


def _from_entry(listing: Listing, name: str, value: Any, indexes: Table) -> Dependency | None:
    """Return the dependency for `name = "1.2"` or `name = { version = "1.2", ... }`; None if it is for elsewhere."""
    entry = value if isinstance(value, dict) else {"version": value}
    if entry.get("platform", PLATFORM.system) != PLATFORM.system or not listing.applies(entry.get("markers")):
        return None
    pythons = plain("python", _poetry_specifier(entry.get("python", "*"))).specifier
    if listing.python and dotted(listing.python[:3]) not in pythons:
        return None
    constraint = str(entry.get("version", "*"))
    build = re.search(r"\+\w+", constraint)  # a range can carry one here, as in ^2.0.1+cu118
    dependency = plain(name, _poetry_specifier(constraint), build[0] if build else "")
    return _with_source(dependency._replace(extras=tuple(map(str, entry.get("extras", [])))), entry, indexes)


def _poetry_specifier(constraint: str) -> str:
    """Return a constraint of poetry's as a standard specifier. Of alternatives, the last is taken."""
    clauses = []
    for operator, version in re.findall(r"([\^~<>=!]*)\s*(\d[\w.*]*)(?:\+[\w.]+)?", constraint.rpartition("|")[2]):
        parts = numbers(version)
        if operator == "^":
            fixed = next((index + 1 for index, part in enumerate(parts) if part), len(parts))
            clauses.append(f">={version},=={dotted(parts[:fixed])}.*")
        elif operator == "~":
            clauses.append(f">={version},=={dotted(parts[:2])}.*")
        else:
            clauses.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return ",".join(clauses)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
