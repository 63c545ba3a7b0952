"""Real wheels in broken envs: each program fails, one `doctor --fix` follows, and it then works however it is started."""

import pytest

from tests.support import forge

pytestmark = pytest.mark.large
TARGET = ("--gpu", "8.6", "--driver", "550.54")
BASE = ("numpy<2", "setuptools<80")
STARTS = (["venv/bin/python"], ["venv/etc/cudaenv/run", "python"])
# Without a GPU, these call what each program calls first when it has one.
CTRANSLATE2 = """
import ctypes, glob, ctranslate2
for path in glob.glob(ctranslate2.__path__[0] + ".libs/libcudnn*"):
    ctypes.CDLL(path).cudnnCreateTensorDescriptor(ctypes.byref(ctypes.c_void_p()))
ctypes.CDLL("libcublas.so.12")
"""
# With no driver it crashes once its provider has loaded, so that runs in a child.
ONNXRUNTIME = """
import subprocess, sys
code = "import onnxruntime as o, onnxruntime.datasets as d; print('imported', flush=True)\\n"
code += "o.InferenceSession(d.get_example('sigmoid.onnx'), providers=['CUDAExecutionProvider'])"
said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
assert "imported" in said.stdout and "Failed to load library" not in said.stderr
"""
TENSORFLOW = """
import ctypes, tensorflow
framework = ctypes.CDLL(tensorflow.sysconfig.get_lib() + "/libtensorflow_framework.so.2")
framework._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.create_string_buffer(64))
mapped = open("/proc/self/maps").read()
assert all(f"/lib{name}.so" in mapped for name in ("cudart", "cublas", "cublasLt", "cufft", "cusolver", "cudnn"))
assert tensorflow.function(tensorflow.square, jit_compile=True)(3.0) == 9  # XLA stops at flags that it cannot read
"""
JAX = """
import jax
from jax_cuda12_plugin import _versions
jax.devices()
for name in ("cuda_runtime", "cudnn", "cufft", "cupti", "cublas", "cusparse"):
    assert getattr(_versions, f"{name}_get_version")()
"""
NUMBA = """
from cuda.bindings import nvjitlink, nvrtc
from numba import cuda, float32
def kernel(values): values[0] = 1
ptx = cuda.compile_ptx(kernel, (float32[:],), cc=(8, 6))[0].encode()
linker = nvjitlink.create(1, ["-arch=sm_86"])
nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel")
nvjitlink.complete(linker)
assert nvrtc.nvrtcVersion()[1] == 12
"""
PADDLE = """
import ctypes, paddle
ctypes.CDLL("libcublas.so")
assert paddle.device.get_cudnn_version()
"""
WHEELS_12_4 = [
    f"nvidia-{name}-cu12=={version}"
    for name, version in {
        "cublas": "12.4.5.8",
        "cuda-runtime": "12.4.127",
        "cuda-cupti": "12.4.127",
        "cuda-nvcc": "12.4.131",
        "cufft": "11.2.1.3",
        "curand": "10.3.5.147",
        "cusolver": "11.6.1.9",
        "cusparse": "12.3.1.170",
        "nvjitlink": "12.4.127",
        "cudnn": "8.9.7.29",
    }.items()
]


def repair(user, code, env=None):
    """Return the packages that the repair installed."""
    assert user.run(*STARTS[0], "-c", code, code=None, env=env).returncode
    assert user.findings(*TARGET, env=env)
    done = user.json("doctor", "--fix", *TARGET, env=env)
    for start in STARTS:
        user.run(*start, "-c", code, env=env)
    return [package["name"] for outcome in done["repairs"] for package in outcome["packages"]]


@pytest.mark.parametrize(
    ("requirements", "code", "links_suffice"),
    [
        ((*BASE, "torch==2.5.1", "ctranslate2==4.4.0"), CTRANSLATE2, False),
        ((*BASE, "torch==2.5.1", "ctranslate2==4.5.0"), CTRANSLATE2, True),
        ((*BASE, "torch==2.0.1", "ctranslate2==4.5.0"), CTRANSLATE2, False),
        ((*BASE, "faster-whisper==1.2.1"), CTRANSLATE2, False),
        ((*BASE, "torch==2.5.1", "onnxruntime-gpu==1.19.2"), ONNXRUNTIME, True),
        ((*BASE, "torch==2.0.1", "onnxruntime-gpu==1.19.2"), ONNXRUNTIME, False),
        ((*BASE, "tensorflow==2.16.1", *WHEELS_12_4), TENSORFLOW, True),
        (("tensorflow==2.18.0",), TENSORFLOW, False),
        (("jax[cuda12-local]==0.6.2",), JAX, False),
        (("numba-cuda==0.30.4", "cuda-bindings<13"), NUMBA, False),
        ((*BASE, "paddlepaddle-gpu==2.6.2"), PADDLE, False),
    ],
    ids=lambda value: " ".join(word for word in value if "==" in word)[:50] if isinstance(value, tuple) else "",
)
def test_one_fix_repairs_it(real, requirements, code, links_suffice):
    real.uv_venv(*requirements)
    assert links_suffice == (not repair(real, code))


def test_jax_with_an_older_nvjitlink_on_the_path(real, tmp_path):
    real.uv_venv("jax[cuda12]==0.6.2", "nvidia-cusparse-cu12==12.5.10.65")
    older = forge.create(tmp_path / "older", "cuda-version=12.4", "libnvjitlink=12.4") / "targets/x86_64-linux/lib"
    assert repair(real, JAX, {"LD_LIBRARY_PATH": older}) == []


@pytest.mark.parametrize(
    "requirements",
    [
        ("tensorflow[and-cuda]",),
        ("tensorflow[and-cuda]==2.18.0",),
        ("jax[cuda12]==0.6.2",),
        ("onnxruntime-gpu[cuda,cudnn]==1.22.0",),
        ("cupy-cuda12x[ctk]",),
        ("numba-cuda[cu12]",),
        ("vllm==0.6.6",),
    ],
    ids=lambda requirements: requirements[0],
)
def test_a_healthy_env_has_no_error(real, requirements):
    real.uv_venv(*requirements)
    assert real.findings(*TARGET) == []


def test_deepspeed_without_nvcc_gets_a_command_that_ends_it(real):
    real.uv_venv(*BASE, "torch==2.5.1", "deepspeed==0.16.4")
    no_nvcc = {"CUDA_HOME": real.folder}
    code = "from deepspeed.ops.op_builder.builder import installed_cuda_version as version; assert version() == (12, 4)"
    real.run(*STARTS[0], "-c", code, env=no_nvcc, code=1)
    [finding] = [
        one for one in real.json("doctor", *TARGET, env=no_nvcc, code=1)["findings"] if one["severity"] == "error"
    ]
    real(*finding["command"][1:], env=no_nvcc)
    real.run(*STARTS[0], "-c", code, env=no_nvcc)
    assert real.findings(*TARGET, env=no_nvcc) == []
