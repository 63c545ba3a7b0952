"""One command's access to channels, the solver and the linker."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cudaenv import __version__
from cudaenv.conda import bootstrap, cache, index
from cudaenv.conda.channels import Channels
from cudaenv.conda.index import Index
from cudaenv.conda.settings import Settings
from cudaenv.conda.web import Web
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Package
from cudaenv.system import cache_entries, dirs, files


class Unsolvable(Exception):
    """No set of packages meets the request."""


class Solution(NamedTuple):
    packages: list[Package]
    depends: list[str]  # every dependency that they state


class Client:
    def __init__(self, offline: bool = False) -> None:
        self.settings = Settings(offline)
        self.web = Web(self.settings)
        self.channels = Channels(self.settings, lambda: self._default_alias)
        self._worker: subprocess.Popen[str] | None = None
        self._cache_hold: ExitStack | None = None
        self._whole: set[str] = set()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            with self._worker:
                self._worker.kill()
            self._log.close()
        if self._cache_hold:
            self._cache_hold.close()

    def hold_cache(self) -> None:
        """Keep `cache prune` and `cache verify` waiting until this command ends."""
        if self._cache_hold is None:
            hold = ExitStack()
            hold.enter_context(cache_entries.in_use())
            self._cache_hold = hold

    def has_cached(self, package: Package, recheck: bool = False) -> bool:
        """Return whether the cache holds this very package whole. Its files are looked at once in a command."""
        key = cache.key(package)
        if recheck or key not in self._whole or not (cache.entry(package) / cache.MANIFEST).exists():
            if not cache.held_sha256(package):
                return False
            self._whole.add(key)
        return True

    @cached_property
    def _default_alias(self) -> str:
        remembered = dirs.cache_dir() / "default-alias"
        if not remembered.exists():
            files.write(remembered, self._call("alias") if bootstrap.existing() else bootstrap.rattler("alias"))
        return remembered.read_text()

    def warm_up(self) -> None:
        """Let libmamba load while we do other work, if that takes no download."""
        if bootstrap.existing():
            self.start()

    def start(self) -> subprocess.Popen[str]:
        if self._worker is None:
            python = bootstrap.existing() or bootstrap.create(self.web, self.channels)
            self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
            variables = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
            variables["HOME"] = (
                variables.get("HOME") or "/nonexistent"
            )  # libmamba insists on one, and writes nothing there
            self._worker = subprocess.Popen(
                [python, "-I", Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                env=variables,
            )
        return self._worker

    def _call(self, method: str, **arguments: object) -> Any:
        worker = self.start()
        assert worker.stdin and worker.stdout
        with suppress(BrokenPipeError):
            os.write(worker.stdin.fileno(), json.dumps([method, arguments]).encode() + b"\n")
        answer = json.loads(worker.stdout.readline() or "{}")
        if "result" in answer:
            return answer["result"]
        self._log.seek(0)
        cause = answer.get("error") or self._log.read().strip().rpartition("\n")[2]
        hint = "try again; if it lasts, run `cudaenv cache verify`, and please report the cause above"
        if "No space left" in cause or "quota" in cause:
            hint = "free some disk space (`cudaenv cache prune`, `cudaenv undo --forget`), then try again"
        raise CudaenvError("engine", f"libmamba failed to {method}", hint, cause)

    def indexes(self, channel: str, large: bool = True, may_be_absent: bool = False) -> list[Index]:
        return index.fetch_channel(self.web, self.channels, channel, large, may_be_absent)

    def solve(
        self,
        channels: Sequence[list[Index]],
        required: list[str],
        optional: list[str],
        pins: list[str],
        provided: dict[str, str],
    ) -> Solution:
        """Solve over `channels`, best first. The same question to the same indexes is answered from the cache."""
        question = {
            "channels": channels,
            "required": required,
            "optional": optional,
            "pins": pins,
            "provided": provided,
        }
        saved = (
            dirs.cache_dir()
            / "index"
            / f"{hashlib.sha256(json.dumps([__version__, question]).encode()).hexdigest()[:32]}.solved"
        )
        try:
            answer = json.loads(saved.read_bytes())
        except (OSError, ValueError):
            answer = self._call("solve", **question)
            files.write(saved, json.dumps(answer))
        if "problems" in answer:
            raise Unsolvable("\n".join(answer["problems"][:4]))
        return Solution(**answer)

    def link(self, groups: list[list[Path]], staging: Path, final: Path) -> None:
        entries = [list(map(str, group)) for group in groups]
        with tempfile.TemporaryDirectory(prefix="cudaenv-") as scratch:
            self._call("link", groups=entries, staging=str(staging), final=str(final), scratch=scratch)
