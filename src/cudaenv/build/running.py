"""Running a build's commands, with a progress line and a log."""

from __future__ import annotations

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.system import process
from cudaenv.system.secrets import hide

# From the most telling kind of line to the least.
ERRORS = (
    r"\S.*?[:(]\d+\)?(:\d+)?: (fatal |catastrophic )?error\b.*"
    r"|nvcc (fatal|error).*|.*(undefined reference to|cannot find -l).*",
    r"CMake Error.*(\n +\S.*){0,3}|\w+Error: .*|.*: (command )?not found|.*Killed.*",
    r".*\*\*\* .*|.*\b(error|ERROR)\b:.*",
)


def first_error(log: str) -> str:
    found = (re.search(rf"(?m)^\s*({pattern})", log) for pattern in ERRORS)
    return next((match[1].strip() for match in found if match), log.strip().rpartition("\n")[2])


def run(commands: list[list[str]], folder: Path, environ: dict[str, str], log: Path, title: str) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", encoding="utf-8", buffering=1) as file, events.listener.step(title) as describe:
        for command in commands:
            events.listener.detail(process.shown(command))
            file.write(hide(process.shown(command)) + "\n")
            with subprocess.Popen(
                command,
                cwd=folder,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            ) as child:
                try:
                    for line in map(hide, child.stdout or ()):
                        file.write(line)
                        describe(line.strip()[:50])
                except BaseException:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
                    raise
            if child.returncode:
                cause = first_error(log.read_text(encoding="utf-8"))
                raise CudaenvError("build-failed", "the build failed", f"the whole log is {log}", cause)
