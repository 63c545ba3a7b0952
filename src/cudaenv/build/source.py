"""A build's source: a folder, an archive, a git URL with a ref, or a release on the package index."""

from __future__ import annotations

import hashlib
import os
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.build import index
from cudaenv.build.tree import Tree
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Build
from cudaenv.probe import build_sources
from cudaenv.probe.python import Env
from cudaenv.system import dirs, files, process
from cudaenv.system.files import sha256_of
from cudaenv.system.secrets import hide, redact_words, without_login


class Source(NamedTuple):
    kind: str  # folder, archive or git
    place: str
    digest: str  # of the content; for git, the commit
    name: str
    release: str = ""  # NAME==VERSION, for an archive from the package index
    tree: Tree | None = None  # for a folder


def stored_form(build: Build, source: Source) -> Build:
    """Return a build as the state records it: without secrets, and with an absolute path."""
    place = without_login(build["source"]) if source.kind == "git" else source.release or source.place
    return build | {"source": place, "options": redact_words(build["options"])}


def identify(build: Build, folder: Path, env: Env | None, offline: bool, prefer_cached: bool) -> Source:
    """Return the build's source. A relative path starts at `folder`."""
    text = build["source"]
    path, release = build_sources.path_of(text, folder), build_sources.release_of(text)
    if path and release:
        events.listener.note(f"Using {path}, not the package index's release of that name")
    if path and path.is_dir():
        tree = Tree(path, build["options"])
        return Source("folder", str(path), tree.digest(), tree.root.name, tree=tree)
    if path and path.is_file():
        return Source("archive", str(path), sha256_of(path), re.sub(r"\.(zip|tgz|tar(\.\w+)?)$", "", path.name))
    if release:
        archive = index.fetch(release, env, offline, prefer_cached)
        pinned = f"{release.name}=={archive.version}"
        if pinned != str(release):
            events.listener.note(f"Taking {pinned} for {release}")
        return Source("archive", str(archive.path), archive.sha256, release.name, pinned)
    match = re.fullmatch(
        r"(?:git\+)?((?:(?:https?|ssh|git|file)://[^/]*/|\w+@[\w.-]+:)[^@#]+)(?:[@#](\w[\w./+-]*))?", text
    )
    if not match or re.search(r"\.(zip|tgz|tar\.\w+)$", match[1]):
        raise _not_a_source(text)
    url = match[1]
    return Source(
        "git",
        url,
        _commit(url, match[2] or "HEAD", offline),
        re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git"),
    )


def _not_a_source(text: str) -> CudaenvError:
    message = f"{hide(text)} is not a source"
    hint = "give a folder, an archive on disk, NAME==VERSION, or a git URL with a ref, as in URL@v1.2"
    if re.fullmatch(r"[A-Za-z0-9][\w-]*", text):
        message = f"there is no folder or archive {text}"
        hint = f"for a release on the package index, give {text}==VERSION, or '{text}>=0' for the newest"
    return CudaenvError("bad-source", message, hint)


def _git(*arguments: str, cwd: Path | None = None) -> str:
    result = process.run(["git", *arguments], {**os.environ, "GIT_TERMINAL_PROMPT": "0"}, cwd=cwd)
    if result.returncode:
        hint = "check the URL and the ref, and that git is installed and can log in"
        raise CudaenvError("bad-source", f"git {arguments[0]} failed", hint, hide(process.output_tail(result, 2)))
    return result.stdout


def _commit(url: str, ref: str, offline: bool) -> str:
    """Return the commit that `ref` names now. The answer is kept for offline use."""
    saved = dirs.cache_dir() / "index" / f"{hashlib.sha256(f'{url}@{ref}'.encode()).hexdigest()[:32]}.commit"
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    if offline and not url.startswith("file:"):
        if saved.exists():
            return saved.read_text()
        raise CudaenvError("offline", f"the cache lacks {hide(url)}", "run the build once with a network")
    listed = {
        name: commit for commit, name in map(str.split, _git("ls-remote", "--", url, ref, f"{ref}^{{}}").splitlines())
    }
    names = (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref)
    commit = next((listed[name] for name in names if name in listed), ref if re.fullmatch(r"[0-9a-f]{7,}", ref) else "")
    if not commit:
        raise CudaenvError("bad-source", f"{hide(url)} has no branch or tag {ref}", "check the ref's spelling")
    files.write(saved, commit)
    return commit


@contextmanager
def copied(source: Source, folder: Path, offline: bool) -> Iterator[Path]:
    """Yield a copy, at or under `folder`, that a build may write to."""
    if source.tree:
        with source.tree.copied(folder) as copy:
            yield copy
        return
    if source.kind == "archive":
        _unpack(Path(source.place), folder)
    elif offline and not source.place.startswith("file:"):
        raise CudaenvError(
            "offline", f"the cache lacks this build of {hide(source.place)}", "run it once with a network"
        )
    else:
        _git("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", source.place, str(folder))
        _git("checkout", "--quiet", source.digest, cwd=folder)
        _git("submodule", "update", "--quiet", "--init", "--recursive", cwd=folder)
    yield folder


def _unpack(archive: Path, folder: Path) -> None:
    into = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as content:
                for member in content.infolist():
                    path = content.extract(member, into)
                    os.chmod(path, os.stat(path).st_mode | member.external_attr >> 16 & 0o111)
        else:
            with tarfile.open(archive) as tar:
                # Debian 12's Python has no filters. Nothing is lost: this source is about to be run.
                tar.extraction_filter = getattr(tarfile, "data_filter", None)
                tar.extractall(into)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        cause = str(error).splitlines()[0]
        raise CudaenvError(
            "bad-source", f"{archive} is not a usable archive", "give a .zip or .tar.* file", cause
        ) from None
    tops = [into / name for name in files.listdir(into) if name != "__MACOSX"]
    (tops[0] if len(tops) == 1 and tops[0].is_dir() else into).rename(folder)
