"""PREFIX/etc/cudaenv/run, by itself and in a real Slurm job."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.packages import put
from tests.support.user import CUDAENV
from tests.test_shells import AWKWARD, NOISE

SHOW = [sys.executable, "-IS", "-c", "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"]


def test_it_does_what_cudaenv_run_does(user):
    user("add", "11.8", "-p", AWKWARD)
    user("add", "12.4", "-p", user.venv("other"))
    user("add", "12.4", "-p", AWKWARD)
    script, words = user.folder / AWKWARD / "etc/cudaenv/run", ["a b", "", "*", "$HOME", "--", "--cuda"]
    odd = {"BASH_FUNC_module%%": "() { :; }", "a.b": "c", "prefix": "mine", "view": "mine", "CUDA_HOME": "/mine"}
    for outer in ([], ["other/etc/cudaenv/run"]):
        for options in ([], ["--"], ["--cuda", "11.8"], ["--cuda=11.8", "--"]):
            ours, theirs = (
                json.loads(user.run(*outer, *start, *options, *SHOW, *words, env=odd).stdout)
                for start in ([script], [*CUDAENV, "run", "-p", AWKWARD])
            )
            assert ours[0] == theirs[0] == words
            assert {**ours[1], **dict.fromkeys(NOISE)} == {**theirs[1], **dict.fromkeys(NOISE)}
    assert not (user.folder / "pwned").exists()


def test_its_status_and_errors(user):
    user("add", "12.4", "-p", "env")
    script = "env/etc/cudaenv/run"
    user.run(script, "sh", "-c", "exit 7", code=7)
    user.run(script, "sh", "-c", "kill -TERM $$", code=-15)
    user.run(script, "no-such-program", code=127)
    for words in ([], ["--"], ["--cuda"]):
        assert "no command" in user.run(script, *words, code=2).stderr
    assert "cudaenv add" in user.run(script, "--cuda", "11.8", "true", code=1).stderr
    assert "release 12.4" in user.run("dash", script, "nvcc", env={"PATH": "/usr/bin"}).stdout


def test_it_serves_a_prefix_that_is_mounted_elsewhere_and_can_be_linked_to(user):
    user("add", "12.4", "-p", "here/env")
    (user.folder / "link").symlink_to("here/env/etc/cudaenv/run")
    assert "/here/env/" in user.run("./link", "nvcc").stdout
    shutil.copytree(user.folder / "here", user.folder / "there", symlinks=True)
    assert "/there/env/" in user.run("there/env/etc/cudaenv/run", "nvcc").stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def slurm(tmp_path, program):
    """The variables for a one-node Slurm on loopback."""
    if os.geteuid():
        pytest.skip("slurmd needs root to start jobs")
    folder, host = tmp_path / "slurm", socket.gethostname().partition(".")[0]
    put(folder / "munge.key", os.urandom(64)).chmod(0o600)
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "SlurmUser": getpass.getuser(),
        "AuthInfo": f"socket={folder}/munge",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "SlurmdParameters": "config_overrides",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
        "PartitionName": f"all Nodes={host} Default=YES",
    }
    env = {"SLURM_CONF": str(put(folder / "slurm.conf", "".join(f"{k}={v}\n" for k, v in settings.items())))}
    munge = [
        f"--{name}={folder}/munge{end}"
        for name, end in (("socket", ""), ("key-file", ".key"), ("pid-file", ".pid"), ("seed-file", ".seed"))
    ]
    with ExitStack() as stack:
        for command in (["munged", "-Ff", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(
                subprocess.Popen([program(command[0]), *command[1:]], env={**os.environ, **env})
            )
            stack.callback(daemon.terminate)
            time.sleep(1)
        yield env


@pytest.mark.large
def test_the_manuals_job_script_in_a_two_task_job(real, slurm):
    real.venv()
    real("add", "12.4", "--gpu", "8.0", "--driver", "535")
    page = (Path(__file__).parents[1] / "docs/clusters.md").read_text()
    put(real.folder / "job.sh", re.search(r"(?s)```sh\n(#!/bin/bash\n#SBATCH.*?)```", page)[1])
    put(
        real.folder / "train.py",
        "import ctypes, os, shutil, subprocess; ctypes.CDLL('libcublas.so.12')\n"
        "release = subprocess.getoutput('nvcc --version').split('release ')[1][:4]\n"
        "print(os.environ['SLURM_PROCID'], release, shutil.which('cudaenv'), flush=True)",
    )
    real.run("timeout", "120", "sbatch", "--wait", "--output=log", "job.sh", env={**slurm, "PATH": "/usr/bin:/bin"})
    assert sorted((real.folder / "log").read_text().splitlines()) == ["0 12.4 None", "1 12.4 None"]
