"""Every command that `doctor` prints runs on that machine, and ends its finding."""

import re

import pytest

from tests.support import standins
from tests.support.packages import put
from tests.support.torch_layout import shared
from tests.test_needs import opener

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


@pytest.mark.parametrize(("gpu", "driver"), MACHINES)
@pytest.mark.parametrize("break_env", [whisper, older_major, shadowed, compiles_with_another_nvcc])
def test_each_command_ends_its_finding(user, packages, break_env, gpu, driver):
    def findings():
        found = user.json("doctor", "--gpu", gpu, "--driver", driver, code=None)["findings"]
        assert not [finding for finding in found if re.search(r"\b(VERSION|SOURCE|NAME)\b", finding["fix"])]
        return {finding["message"]: finding["command"] for finding in found if finding["severity"] != "harmless"}

    system_nvcc(user, "12.4")
    break_env(user, packages)
    put(user.folder / "requirements.txt", "numpy\n")  # a project that does not want bitsandbytes
    before = findings()
    assert before
    for message, command in before.items():
        if command and message in findings():
            assert "error" not in user.json(*command[1:], code=None)
            assert message not in findings()
