"""`cudaenv torch` and `doctor --fix` with PyPI's real wheels, and `recipes/torch.toml` against PyPI."""

import re
import sys

import pytest

from cudaenv.model import torch_builds
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import devicecode
from tests.support.user import site, snapshot
from tests.test_torch_command import AMPERE, BLACKWELL, OLD_DRIVER, versions

pytestmark = pytest.mark.large
BASE = ("numpy<2", "setuptools<80")
FAMILY = ("torch==2.5.1", "torchvision==0.20.1", "torchaudio==2.5.1", "xformers==0.0.28.post3")
WORKS = """
import torch, torchvision
torchvision.ops.nms(torch.zeros(1, 4), torch.ones(1), 0.5).numpy()
"""


def check_device_code(prefix, done):
    [build] = [one for one in torch_builds.of_release(numbers(done["torch"])) if dotted(one.cuda) == done["cuda"]]
    assert build.architectures <= devicecode.read(site(prefix) / "torch/lib/libtorch_cuda.so").sass


@pytest.mark.parametrize(
    ("requirements", "target", "expected"),
    [
        ((*FAMILY, "bitsandbytes==0.43.1"), BLACKWELL, "2.8.0"),
        (FAMILY, OLD_DRIVER, "2.0.1"),
        (("torch", "torchvision"), ("--gpu", "GTX 1080", "--driver", "580.65"), "2.7.1"),
    ],
    ids=["blackwell", "driver 470", "gtx 1080"],
)
def test_torch_moves_to_a_build_that_suits_and_back(real, requirements, target, expected):
    prefix = real.uv_venv(*BASE, *requirements)
    before, numpy = snapshot(prefix), versions(real)["numpy"]
    [command] = {
        tuple(one["command"]) for one in real.json("doctor", *target, code=1)["findings"] if one["severity"] == "error"
    }
    done = real.json(*command[1:])
    assert (done["torch"], versions(real)["numpy"]) == (expected, numpy)
    check_device_code(prefix, done)
    real.run("venv/bin/python", "-c", WORKS)
    real.run(sys.executable, "-m", "uv", "pip", "check", "--python", prefix)
    assert real.findings() == []
    real("undo", "--offline")
    assert snapshot(prefix) == before


def test_libraries_that_an_older_torch_would_break_move_too(real):
    libraries = ("transformers", "diffusers", "accelerate", "peft", "lightning")
    prefix = real.uv_venv(*BASE, "torch==2.5.1", *libraries, "--exclude-newer", "2025-09-01")
    before = snapshot(prefix)
    real("torch", *OLD_DRIVER)
    code = "from diffusers import StableDiffusionPipeline; from transformers import Trainer; import lightning, peft"
    real.run("venv/bin/python", "-c", code)
    real("undo", "--offline")
    assert snapshot(prefix) == before


def test_an_extension_that_imports_without_its_binary_gets_the_release_for_the_new_torch(real):
    real.uv_venv(*BASE, "torch==2.5.1", "torchrl", "--exclude-newer", "2024-12-20")
    real("torch", *BLACKWELL)
    real.run("venv/bin/python", "-c", "import torch, torchrl._torchrl")
    assert real.findings() == []


@pytest.mark.parametrize(
    ("torch", "wrong", "right", "code"),
    [
        ("2.5.1", "torchaudio==2.7.0", "2.5.1", "import torchaudio"),
        ("2.5.1", "torchaudio==2.4.1", "2.5.1", "import torchaudio; assert torchaudio.__version__ > '2.5'"),
        (
            "2.5.1",
            "xformers==0.0.27.post2",
            "0.0.29.post1",
            "import xformers._cpp_lib as x; assert x._build_metadata.torch_version > '2.5'",
        ),
        ("2.5.1", "torchvision==0.18.0", "0.20.1", WORKS),
        ("2.0.1", "numpy==2.2.6", "1.26.4", "import torch; torch.ones(1).numpy()"),
    ],
    ids=lambda value: value if "==" in value else "",
)
def test_doctor_matches_one_wheel_to_torch(real, torch, wrong, right, code):
    prefix = real.uv_venv(*BASE, "pillow", f"torch=={torch}")
    real.install(prefix, "--no-deps", wrong)
    before = versions(real)
    assert real.run("venv/bin/python", "-c", code, code=None).returncode
    real("doctor", "--fix", *AMPERE)
    real.run("venv/bin/python", "-c", code)
    assert versions(real) == before | {wrong.partition("==")[0]: right}


@pytest.mark.parametrize("release", torch_builds.releases(), ids=dotted)
def test_the_data_agrees_with_pypi(real, release):
    """uv finds no solution if a companion requires another torch, or if the Python has no wheel."""
    [build] = [one for one in torch_builds.of_release(release) if not one.tag]
    specifiers = {name: torch_builds.companion_specifier(name, release, True) for name in torch_builds.companions()}
    lines = [f"torch==={build.version}", *(name + specifier for name, specifier in specifiers.items() if specifier)]

    def compiled(lines, python, *words, code=0):
        words += (
            "--python-version",
            dotted(python),
            "--python-platform",
            "x86_64-manylinux_2_28",
            "--only-binary",
            ":all:",
        )
        return real.run(
            sys.executable, "-m", "uv", "pip", "compile", "-", *words, input="\n".join(lines), code=code
        ).stdout

    oldest, newest = build.pythons
    runtime = re.search(r"(?m)^nvidia-cuda-runtime[\w-]*==(\S+)", compiled(lines, max(oldest, (3, 10))))
    assert numbers(runtime[1])[:2] == build.cuda
    compiled(lines[:1], newest, "--no-deps")
    compiled(lines[:1], (3, newest[1] + 1), "--no-deps", code=1)
