"""Runs cudaenv with a fault at a chosen point of its journal. A server forks each run, which saves the imports."""

import contextlib
import errno
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

FAULTS = ("kill", "error", "ctrl-c")


class Result(NamedTuple):
    code: int
    output: str
    injected: bool  # false if the command has fewer points than the one chosen


class Injector:
    def __init__(self):
        command = [sys.executable, "-m", "tests.support.injector"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.server = subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)

    def close(self):
        self.server.communicate()

    def run(self, user, words, fault="", point=0):
        request = [list(map(str, words)), str(user.folder), user.environment({}), fault, point]
        print(json.dumps(request), file=self.server.stdin, flush=True)
        code, output = json.loads(self.server.stdout.readline())
        assert "Traceback" not in output and "a fault in cudaenv" not in output, output
        return Result(code, output, "fault injected" in output)


def _arm(fault, point):
    """The points are the start of each step, forwards or backwards, and each rename into or out of the journal."""
    from cudaenv.journal import steps

    passed = 0

    def reach():
        nonlocal passed
        passed += 1
        if passed == point:
            os.write(2, b"fault injected\n")
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyboardInterrupt if fault == "ctrl-c" else OSError(errno.EIO, "Input/output error")

    def watched(function):
        return lambda *arguments: reach() or function(*arguments)

    steps.take, steps.revert = watched(steps.take), watched(steps.revert)
    sys.addaudithook(lambda event, paths: event == "os.rename" and "/journal/" in f"{paths[:2]}" and reach())


def _serve():
    import cudaenv
    from cudaenv.cli.main import main

    others = ["requests", "filelock", "msgspec", "tomlkit", "tomli_w", "installer", "elftools.elf.elffile"]
    own = (module.name for module in pkgutil.walk_packages(cudaenv.__path__, "cudaenv."))
    for name in (*own, *others, "platformdirs", "packaging.metadata", "packaging.utils"):
        if not name.endswith(("__main__", "worker", "rattler_child")):
            importlib.import_module(name)
    for line in sys.stdin:
        words, folder, variables, fault, point = json.loads(line)
        with tempfile.TemporaryFile("w+") as output:
            if not (child := os.fork()):
                code = 99
                with contextlib.suppress(BaseException):
                    os.chdir(folder)
                    os.environ.clear()
                    os.environ.update(variables)
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                    for number in (1, 2):
                        os.dup2(output.fileno(), number)
                    _arm(fault, point)
                    code = main(words)
                    sys.stdout.flush()
                os._exit(code)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            output.seek(0)
            print(json.dumps([code, output.read()]), flush=True)


if __name__ == "__main__":
    _serve()
