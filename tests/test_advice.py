"""Every command that `doctor` prints runs on that machine, and ends its finding."""

import re
import shutil

import pytest

from tests.support import mock_wheels, standins, torch_layout
from tests.support.packages import put
from tests.support.torch_layout import shared
from tests.test_explain import HINTED, IN_OWN_WORDS, LOGS, read
from tests.test_needs import opener, own, system_ptxas

MACHINES = [("8.6", "550.54"), ("7.0", "470.82"), ("12.0", "580.65")]


def system_nvcc(user, release):
    user.env["CUDA_HOME"] = put(user.folder / "cuda/bin/nvcc", f"#!/bin/sh\necho release {release}, V\n").parents[1]


def whisper(user, packages):
    opener(packages / "speech/libengine.so", "libcublas.so.12")


def older_major(user, packages):
    opener(packages / "speech/libengine.so", "libcufft.so.10")


def shadowed(user, packages):
    user.env["LD_LIBRARY_PATH"] = shared(user.folder / "older/libnvJitLink.so.12").parent


def compiles_with_another_nvcc(user, packages):
    standins.distribution(user.folder / "venv", "deepspeed", "0.16.4")
    system_nvcc(user, "11.8")


def compiles_with_no_nvcc(user, packages):
    standins.distribution(user.folder / "venv", "deepspeed", "0.16.4")
    user.env["CUDA_HOME"] = user.folder


def xla(user, packages):
    own(packages, "jax_cuda12_plugin", [])
    system_ptxas(user, "11.8")


def companion(user, packages):
    code = "void _ZN3c103oldEv(); void f() { _ZN3c103oldEv(); }"
    own(packages, "torchaudio", [shared(packages / "torchaudio/x.so", code, packages / "torch/lib/libc10.so")], "2.7.0")


def recreated(user, packages):
    user("add", "11.8", "--profile", "needed")
    shutil.rmtree(user.folder / "venv")
    torch_layout.make(user)


BREAKS = [whisper, older_major, shadowed, compiles_with_another_nvcc, compiles_with_no_nvcc, xla, companion, recreated]


@pytest.mark.parametrize(("gpu", "driver"), MACHINES)
@pytest.mark.parametrize("break_env", BREAKS)
def test_each_command_ends_its_finding(user, indexes, packages, break_env, gpu, driver):
    def findings():
        found = user.json("doctor", "--gpu", gpu, "--driver", driver, code=None)["findings"]
        assert not [finding for finding in found if re.search(r"\b(VERSION|SOURCE|NAME|CMD)\b", finding["fix"])]
        return {finding["message"]: finding["command"] for finding in found if finding["severity"] != "harmless"}

    system_nvcc(user, "12.4")
    break_env(user, packages)
    put(user.folder / "requirements.txt", "numpy\n")  # a project that does not want bitsandbytes
    before = findings()
    assert before
    for message, command in before.items():
        if command and message in findings():
            run(user, command)
            assert message not in findings()


def run(user, command):
    if command[0] == "cudaenv":
        assert "error" not in user.json(*command[1:], code=None), command
    else:
        user.run(*command)


def test_each_command_for_a_log_is_accepted(trainer):
    mock_wheels.pip_install(trainer, "bitsandbytes==0.45.5")
    logs = [f"Torch 2.6.0+cu124\n{log}" for _, log in LOGS + HINTED + IN_OWN_WORDS]
    commands = {tuple(finding.command) for log in logs for finding in read(log).findings if finding.command}
    assert len(commands) > 5
    for command in sorted(commands):
        run(trainer, command)
