"""The entry point, and the one place that turns an exception into a message."""

from __future__ import annotations

import atexit
import errno
import gc
import importlib
import os
import sys

from cudaenv import events
from cudaenv.cli import parser
from cudaenv.cli.output import Output
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.model.platform import PLATFORM
from cudaenv.system import secrets

INTERRUPTED, BROKEN_PIPE = 130, 141
HINTS = {
    errno.ENOSPC: "free some space (`cudaenv undo --forget`, `cudaenv cache prune`), or set CUDAENV_CACHE_DIR",
    errno.EDQUOT: "free some of your quota (`cudaenv cache prune`), or set CUDAENV_CACHE_DIR to another disk",
}


def main(words: list[str] | None = None) -> int:
    # Looking for cycles among freshly imported modules, and again at exit, is a fifth of a quick command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    words = sys.argv[1:] if words is None else words
    _open_closed_streams()
    for word in (*words, " ".join(words), os.environ.get("CUDAENV_CHANNEL", "")):
        secrets.learn(word)
    output = Output(as_json="--json" in words[: words.index("--") if "--" in words else None])
    try:
        arguments = parser.parse(words or ["--help"])
        arguments.command = secrets.hide(" ".join(words))
        output = events.listener = Output(arguments.json, arguments.quiet, arguments.verbose, arguments.color)
        _check_platform(arguments.verb)
        code: int = importlib.import_module(f"cudaenv.cli.{arguments.verb}").main(arguments, output)
        sys.stdout.flush()
    except KeyboardInterrupt:
        output.failure(CudaenvError("interrupted", "interrupted", "run the command again to go on"))
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except Exception as error:
        if output.verbose > 1:
            raise
        output.failure(_explained(error))
        return 2 if isinstance(error, UsageError) else 1
    finally:
        if "_CUDAENV_SHELL" in os.environ:  # tested here, so that other starts import nothing for it
            from cudaenv.activation import follow

            follow.tell_shell()
    return code


def _open_closed_streams() -> None:
    """Point a closed standard stream at /dev/null. Otherwise the next file opened would take its number."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, "w" if number else "r", encoding="utf-8")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _explained(error: Exception) -> CudaenvError:
    if isinstance(error, CudaenvError):
        return error
    if isinstance(error, OSError):
        hint = HINTS.get(error.errno or 0, "check that path and its permissions; CUDAENV_CACHE_DIR moves the cache")
        message = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        return CudaenvError("no-space" if error.errno in HINTS else "file", message, hint)
    hint = "this is a fault in cudaenv: run the command with -vv and report the traceback"
    return CudaenvError("internal", f"{type(error).__name__}: {error}", hint)


def _check_platform(verb: str) -> None:
    if verb not in ("explain", "completions") and (
        sys.platform != PLATFORM.system or os.uname().machine != PLATFORM.processor
    ):
        hint = "on Windows, run it inside WSL 2; `cudaenv explain LOG` works anywhere"
        raise CudaenvError("platform", f"cudaenv manages CUDA on {PLATFORM.title} only", hint)
