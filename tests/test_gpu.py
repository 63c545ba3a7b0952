"""With a real GPU. They use the CUDA torch of the Python that runs them, and are skipped without either."""

import ctypes
import importlib.util
import sysconfig
from pathlib import Path

import pytest

from cudaenv.probe import machine
from tests.support.packages import put
from tests.support.user import site, snapshot

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (importlib.util.find_spec("torch") and machine.detect().gpus), reason="no GPU or no torch"),
]


@pytest.fixture
def trainer(real):
    put(site(real.venv()) / "outer.pth", sysconfig.get_path("purelib"))
    return real


def test_detection_agrees_with_torch():
    import torch

    found = machine.detect()
    assert found.capabilities == sorted({torch.cuda.get_device_capability(n) for n in range(torch.cuda.device_count())})
    assert found.driver[0] >= 450


def test_adamw8bit_follows_adamw(trainer):
    assert "AdamW8bit matches" in trainer.json("optimizer")["optimizer"]["notes"][-1]
    assert trainer.findings("--deep") == []


def test_a_binary_placed_under_another_name_runs_and_is_undone(trainer):
    outer = Path(importlib.util.find_spec("bitsandbytes").origin).parent
    before = snapshot(outer), snapshot(trainer.folder)
    outcome = trainer.json("optimizer", env={"BNB_CUDA_VERSION": "999"})["optimizer"]
    assert outcome["binary"] == "libbitsandbytes_cuda999.so" and "AdamW8bit matches" in outcome["notes"][-1]
    trainer("undo")
    assert (snapshot(outer), snapshot(trainer.folder)) == before


def test_the_example_kernel_follows_adamw(trainer, program):
    import torch

    major, minor = torch.cuda.get_device_capability()
    example, output = Path(__file__).parents[1] / "recipes/example-adam", trainer.folder / "libtinyadam.so"
    trainer.run("make", "-C", example, f"NVCC={program('nvcc')}", f"CUDAARCHS={major}{minor}-real", f"OUTPUT={output}")
    step = ctypes.CDLL(output).tinyadam_step
    step.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int, *[ctypes.c_float] * 5]
    theirs = torch.nn.Parameter(torch.randn(100_000, device="cuda"))
    ours, means, variances = theirs.detach().clone(), torch.zeros_like(theirs), torch.zeros_like(theirs)
    optimizer = torch.optim.AdamW([theirs], lr=1e-2)
    for number in range(1, 6):
        theirs.grad = torch.randn_like(theirs)
        optimizer.step()
        pointers = (tensor.data_ptr() for tensor in (ours, theirs.grad, means, variances))
        assert step(*pointers, ours.numel(), number, 1e-2, 0.9, 0.999, 1e-8, 1e-2) == 0
    torch.testing.assert_close(ours, theirs.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("package", "code"),
    [
        ("torch", "x = torch.ones(1, 1, 3, 3).cuda(); print(int(torch.nn.functional.conv2d(x, x @ x)))"),
        ("cupy", "x = cupy.ones((3, 3)); print(int((x @ x).sum()))"),
        ("jax", "x = jax.device_put(jax.numpy.ones((3, 3)), jax.devices('gpu')[0]); print(int((x @ x).sum()))"),
    ],
)
def test_kernels_run_with_and_without_activation(trainer, package, code):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    trainer("add", "--profile", "needed", "--no-optimizer", "--offline")
    for start in (["venv/bin/python"], ["venv/etc/cudaenv/run", "python"]):
        assert trainer.run(*start, "-c", f"import {package}; {code}").stdout == "27\n"


def test_remembered_architectures_are_exported_only_while_the_gpu_is_hidden(trainer):
    trainer("add", "--profile", "needed", "--no-optimizer", "--offline", "--gpu", "8.6")
    code = "import os; print(os.environ.get('TORCH_CUDA_ARCH_LIST'))"
    trainer.env.pop("TORCH_CUDA_ARCH_LIST", None)
    for start in (["venv/bin/python"], ["venv/etc/cudaenv/run", "python"]):
        assert trainer.run(*start, "-c", code).stdout == "None\n"
        assert trainer.run(*start, "-c", code, env={"CUDA_VISIBLE_DEVICES": ""}).stdout == "8.6\n"
