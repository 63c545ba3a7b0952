"""Child processes."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudaenv import events
from cudaenv.errors import redact

INSIDE = Path(__file__).parents[1] / "inside"


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run `command` and capture its output. Failing to start or to finish in time gives a shell's code for that."""
    words = [os.fspath(word) for word in command]
    events.listener.detail("$ " + redact(shlex.join(word if "\n" not in word else "<script>" for word in words)))
    try:
        return subprocess.run(
            words, env=env, timeout=timeout, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, 124, "", f"no answer within {timeout:g} s")
    except OSError as error:
        return subprocess.CompletedProcess(words, 127, "", str(error))


def run_inside(
    python: Path, script: str, *arguments: str, env: Mapping[str, str] | None = None, timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    """Run a script of `inside/` with `-c`, so that it imports what a program started in this folder would."""
    source = (INSIDE / f"{script}.py").read_text(encoding="utf-8")
    return run([python, "-B", "-c", source, *arguments], env, timeout)


def last_words(result: subprocess.CompletedProcess[str], lines: int = 1) -> str:
    """The end of what a failed child said."""
    said = [line.strip() for line in (result.stderr.strip() or result.stdout).splitlines() if line.strip()]
    return "\n".join(said[-lines:]) or f"exit status {result.returncode}"
