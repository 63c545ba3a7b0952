"""Running cudaenv, and other programs, as a user does."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

# TEST_PYTHON runs the tests against the cudaenv that is installed in another Python.
PYTHON = os.environ.get("TEST_PYTHON", sys.executable)
CUDAENV = [PYTHON, "-m", "cudaenv"]
VARIABLES = ("LD_LIBRARY_PATH", "PATH", "CUDA_HOME", "CUDA_PATH", "CUDACXX", "CUDAToolkit_ROOT")
DUMP = f"{sys.executable} -IS -c 'import json, os; print(json.dumps(dict(os.environ)))'"


class User:
    def __init__(self, folder: Path, env: dict):
        self.folder, self.env = folder, env

    def environment(self, changes):
        return {name: str(value) for name, value in {**self.env, **(changes or {})}.items() if value is not None}

    def run(self, *command, code=0, env=None, input=""):
        """`code` is the exit status to insist on, or None for any."""
        words = list(map(str, command))
        result = subprocess.run(
            words,
            cwd=self.folder,
            env=self.environment(env),
            input=input,
            capture_output=True,
            errors="surrogateescape",
        )
        assert code is None or result.returncode == code, f"{words}\n{result.stdout}\n{result.stderr}"
        return result

    def __call__(self, *words, **options):
        result = self.run(*CUDAENV, *words, **options)
        has_child = words[0] == "run" or (words[0] == "doctor" and "--" in words)
        assert has_child or ("Traceback" not in result.stderr and "a fault in cudaenv" not in result.stderr), (
            result.stderr
        )
        return result

    def start(self, *words, env=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*CUDAENV, *map(str, words)], cwd=self.folder, env=self.environment(env), text=True, **pipes
        )

    def json(self, verb, *words, **options):
        return json.loads(self(verb, "--json", *words, **options).stdout)

    def error(self, verb, *words, code=1, **options):
        found = self.json(verb, *words, code=code, **options)["error"]
        assert found["hint"]
        return found

    def findings(self, *words, severity="error", **options):
        found = self.json("doctor", *words, code=None, **options)["findings"]
        return [finding["id"] for finding in found if finding["severity"] == severity]

    def venv(self, name="venv"):
        self.run(sys.executable, "-m", "venv", "--without-pip", name)
        return self.folder / name

    def uv_venv(self, *requirements, name="venv"):
        uv = [sys.executable, "-m", "uv", "-q"]
        self.run(*uv, "venv", "--python", sys.executable, name)
        if requirements:
            self.install(self.folder / name, *requirements)
        return self.folder / name

    def install(self, prefix, *requirements):
        self.run(sys.executable, "-m", "uv", "-q", "pip", "install", "--python", prefix, *requirements)


def site(prefix):
    return next(prefix.glob("lib/python3.*/site-packages"))


def snapshot(folder, times=False):
    """Everything under `folder` but Python's own caches, for comparing. Large files count by inode."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in folders + names if not (times and name == ".lock")):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                content = path.read_bytes() if status.st_size < 200_000 else (status.st_size, status.st_mtime_ns)
            else:
                content = os.readlink(path) if path.is_symlink() else None
            found[str(path.relative_to(folder))] = (
                status.st_mode,
                content,
                times and not path.is_dir() and status.st_mtime_ns,
            )
    return found


def contents(folder):
    """`snapshot` without cudaenv's journal and lock, and without the times and paths in libmamba's records."""
    return {
        name: (mode, b"" if "/conda-meta/" in name else content, time)
        for name, (mode, content, time) in snapshot(folder).items()
        if "opt/cudaenv/journal" not in name and "opt/cudaenv/.lock" not in name
    }
