"""Real torch wheels: the cases that cudaenv exists for, and that it does no harm."""

import re
import shutil
import sys

import pytest

from tests.support import forge, standins, wheels
from tests.support.packages import put
from tests.support.user import CUDAENV, site, snapshot
from tests.test_faults import interrupt_everywhere
from tests.test_toolkit import flatten

pytestmark = pytest.mark.large
OLD = ("torch==2.0.1", "numpy<2")
PYTHON = ["venv/bin/python"]
RUN = [*CUDAENV, "run", "--", "python"]
MAPPED = "import torch; print(*{l.split()[-1] for l in open('/proc/self/maps') if any(f'/lib{n}' in l for n in ('cu', 'nv', 'nccl'))})"
CASE_A = """
import ctypes as c, glob, sysconfig
wheels = sysconfig.get_path("purelib") + "/nvidia"
print(c.CDLL(wheels + "/cudnn/lib/libcudnn.so.8").cudnnCnnInferVersionCheck())
nvrtc, program = c.CDLL("libnvrtc.so"), c.c_void_p()
nvrtc.nvrtcCreateProgram(c.byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
print(nvrtc.nvrtcCompileProgram(program, 0, None))
"""


def foreign_libraries(user, python, **options):
    """The CUDA libraries that torch maps from outside its own installation."""
    mapped = user.run(*python, "-c", MAPPED, **options).stdout.split()
    assert any("libcublas" in path for path in mapped)
    return [path for path in mapped if "/site-packages/" not in path and "libcuda.so" not in path]


@pytest.mark.parametrize("repair", [["add", "--profile", "needed"], ["doctor", "--fix"], ["add", "11.8"]], ids=" ".join)
def test_case_a_cudnn_finds_nvrtc(real, repair):
    prefix = real.uv_venv(*OLD)
    real.install(prefix, "--no-deps", "nvidia-cudnn-cu11==8.7.0.84")
    assert "libnvrtc.so: cannot open" in "".join(map(str, vars(real.run(*PYTHON, "-c", CASE_A, code=-6)).values()))
    assert real.findings() == ["missing-dev-link"]
    real(*repair, *["--offline", "--no-optimizer"][: 1 if "doctor" in repair else 2 * ("needed" in repair)])
    for python in (RUN, PYTHON, [sys.executable, "-m", "uv", "run", "--no-project", "--python", "venv", "python"]):
        assert real.run(*python, "-c", CASE_A).stdout == "0\n0\n"
    assert real.findings("--deep") == [] == foreign_libraries(real, RUN)


@pytest.mark.parametrize("repair", [["add"], ["doctor", "--fix", "--offline"]], ids=" ".join)
def test_case_b_old_bitsandbytes_on_a_v100(real, tmp_path, repair):
    prefix = real.uv_venv(*OLD, "bitsandbytes==0.35.4")
    pristine, v100 = snapshot(prefix), standins.driver(tmp_path / "driver", "70", plain_name=False)
    assert "cuda" not in standins.loaded_binary(real, PYTHON, v100)
    assert real.findings(env=v100)[0] == "missing-dev-link" and "bnb-cpu-fallback" in real.findings(env=v100)
    real(*repair, env=v100)
    rival = put(tmp_path / "conda/lib/libcudart.so", "another runtime").parents[1]
    for python in (RUN, PYTHON):
        assert (
            standins.loaded_binary(real, python, {**v100, "CONDA_PREFIX": rival})
            == "libbitsandbytes_cuda117_nocublaslt.so"
        )
    assert real.findings(env=v100) == []
    real("remove", "--all")
    assert snapshot(prefix) == pristine


@pytest.mark.parametrize("repair", [["add", "--profile", "needed"], ["doctor", "--fix"]], ids=" ".join)
def test_case_c_an_unbuilt_checkout(real, tmp_path, repair):
    prefix = real.uv_venv(*OLD)
    package = wheels.bitsandbytes(real, real.uv_venv(name=tmp_path / "donor"), "0.43.1")
    checkout = wheels.unbuilt_checkout(package, tmp_path / "checkout", "0.43.1")
    shutil.copy(package / "libbitsandbytes_cuda121.so", checkout)
    put(site(prefix) / "easy-install.pth", f"{checkout.parent}\n")
    gpu, pristine = standins.driver(tmp_path / "driver"), snapshot(checkout)
    assert standins.loaded_binary(real, PYTHON, gpu) == ""
    assert real.findings(env=gpu) == ["bnb-source-shadow"]
    real(*repair, env=gpu)
    assert standins.loaded_binary(real, PYTHON, gpu) == "libbitsandbytes_cuda117.so"
    put(checkout.parent / "setup.py", 'setup(version="0.44.1")')  # a git pull
    assert "cudaenv optimizer" in real.run(*PYTHON, "-c", standins.ORACLE, env=gpu, code=None).stderr
    assert snapshot(checkout) == pristine


def test_case_d_tensorflow_for_tensorboard_changes_nothing(real, tmp_path):
    prefix = real.uv_venv("torch==2.5.1", "tensorflow==2.15.0.post1")
    before, p100s = snapshot(prefix, times=True), standins.driver(tmp_path / "driver", "60 60 60 60")
    assert "noise" in real.findings(severity="harmless", env=p100s)
    real("doctor", "--fix", env=p100s)
    assert snapshot(prefix, times=True) == before
    log = real.run(*PYTHON, "-c", "import tensorflow").stderr
    assert {finding["id"] for finding in real.json("explain", input=log)["findings"]} == {"noise"}


@pytest.mark.parametrize(
    "requirements",
    [OLD, ("torch==2.5.1", "torchvision==0.20.1"), ("torch", "torchvision", "bitsandbytes")],
    ids=["2.0.1", "2.5.1", "current"],
)
def test_healthy_envs_have_no_error_and_keep_their_own_libraries(real, requirements):
    real.uv_venv(*requirements)
    assert real.findings("--deep", "--gpu", "8.6") == []
    for version in ("11.8", "12.1", "13.0"):
        real("add", version, "--no-optimizer")
        assert foreign_libraries(real, RUN) == [] == foreign_libraries(real, PYTHON)
    assert real.findings() == []
    put(real.folder / "requirements.txt", "bitsandbytes\n")
    outcome = real.json("add", "--profile", "needed")
    assert outcome["optimizer"]["binary"].startswith(f"libbitsandbytes_cuda{outcome['cuda'][:2]}")


def test_a_harmful_toolkit_on_the_users_own_path_is_outranked(real, tmp_path):
    real.uv_venv("torch==2.5.1", "numpy")
    harmful = {"LD_LIBRARY_PATH": forge.create(tmp_path / "cuda121", "cuda-version=12.1", "libnvjitlink=12.1") / "lib"}
    log = real.run(*PYTHON, "-c", "import torch", env=harmful, code=1).stderr
    assert real.json("explain", input=log)["findings"][0]["id"] == "shadowed-lib"
    first = real.json("doctor", env=harmful, code=1)["findings"][0]
    assert first["id"] == "shadowed-lib" and str(harmful["LD_LIBRARY_PATH"]) in first["evidence"][1]
    real("doctor", "--fix", "--offline", env=harmful)
    assert foreign_libraries(real, RUN, env=harmful) == [] == foreign_libraries(real, PYTHON, env=harmful)


def test_the_next_envs_torch_imports(real):
    real.uv_venv("torch==2.5.1", "numpy", name="next")
    real("add", "12.1", "-p", real.venv("first"))
    assert (
        "__nvJitLinkComplete"
        in real("run", "-p", "first", "--", "next/bin/python", "-c", "import torch", code=1).stderr
    )
    assert foreign_libraries(real, ["bash", "-c", '. first/bin/activate; . next/bin/activate; python "$@"', "-"]) == []


def test_torch_imports_after_the_envs_python_has_changed(real):
    real.run(forge.environment("python3.14", "python=3.14") / "bin/python", "-m", "venv", "--without-pip", "venv")
    real("add", "12.1")
    real.run(sys.executable, "-m", "uv", "venv", "--allow-existing", "--python", sys.executable, "venv")
    real.install(real.folder / "venv", "torch==2.5.1", "numpy")
    assert foreign_libraries(real, ["sh", "-c", '. venv/etc/cudaenv/activate.sh; python "$@"', "-"]) == []


@pytest.mark.parametrize(
    ("requirements", "code"),
    [
        (
            ["torch==2.5.1", "numpy<2", "onnxruntime-gpu==1.19.2"],
            "import onnxruntime as o; o.InferenceSession(o.__path__[0] + '/datasets/sigmoid.onnx', providers=['CUDAExecutionProvider'])",
        ),
        (
            ["torch==2.5.1", "numpy<2", "setuptools<80", "ctranslate2==4.5.0"],
            "import ctranslate2 as t, ctypes as c, glob; c.CDLL(glob.glob(t.__path__[0] + '.libs/libcudnn*')[0]).cudnnCreateTensorDescriptor(c.byref(c.c_void_p()))",
        ),
    ],
    ids=["onnxruntime", "ctranslate2"],
)
def test_a_package_that_comes_later_finds_its_libraries_without_activation(real, requirements, code):
    prefix = real.uv_venv()
    real("add", "12.4", "--profile", "needed")
    real.install(prefix, *requirements)

    def lacks_a_library(**env):
        result = real.run(*PYTHON, "-c", code, env=env, code=None)
        return bool(re.search("cannot open shared object|Unable to load any of", result.stdout + result.stderr))

    assert lacks_a_library(CUDAENV_HOOKS="0") and not lacks_a_library()


def test_upgrading_torch_in_an_active_shell(real):
    real.uv_venv(*OLD)
    real("add", "12.1", "--no-optimizer")
    active = real.json("env")
    for requirement in ("torch==2.5.1", "torch"):
        real.install(real.folder / "venv", "--upgrade-package", "torch", requirement)
        assert foreign_libraries(real, PYTHON, env=active) == []


def test_a_wheel_with_its_libraries_in_torch_lib(real):
    real.uv_venv("torch==2.0.1", "numpy<2")
    packages = site(real.folder / "venv")
    for path in packages.glob("nvidia/*/lib/lib*"):  # as in the +cu117 wheels, which are not on PyPI
        path.rename(packages / "torch/lib" / path.name)
    for path in packages.glob("nvidia*"):
        shutil.rmtree(path)
    real("add", "11.8", "--no-optimizer")
    assert foreign_libraries(real, RUN) == [] == real.findings()


def test_a_conda_installed_torch(real, conda_tools):
    create = [
        conda_tools / "micromamba",
        "create",
        "-qy",
        "--override-channels",
        "-c",
        "conda-forge",
        "-p",
        real.folder / "conda_env",
    ]
    real.run(
        *create,
        "pytorch=2.5.1=cuda120*",
        env={"CONDA_OVERRIDE_CUDA": "12.9", "MAMBA_SSL_VERIFY": real.env.get("SSL_CERT_FILE")},
    )
    real("add", "12.1", "--no-optimizer")
    assert not [path for path in foreign_libraries(real, RUN) if "/opt/cudaenv/" in path or "conda_env" not in path]
    assert real.findings() == []


@pytest.mark.parametrize("layout", ["targets", "flat"])
def test_cpp_extension_builds_with_this_toolkit(real, layout):
    prefix = real.uv_venv("torch==2.5.1", "numpy", "setuptools", "ninja")
    real("add", "--no-optimizer")
    if layout == "flat":
        flatten(prefix)
    put(real.folder / "k.cu", '__global__ void k() {}\nextern "C" int device() { return CUDART_VERSION; }')
    put(
        real.folder / "h.cpp",
        '#include <cuda_runtime_api.h>\nextern "C" int host() { int v; cudaRuntimeGetVersion(&v); return v; }',
    )
    code = "import ctypes, torch.utils.cpp_extension as e; e.load('x', ['k.cu', 'h.cpp'], build_directory='.', is_python_module=False); x = ctypes.CDLL('./x.so'); print(x.device(), x.host())"
    assert real.run(*RUN, "-c", code, env={"TORCH_CUDA_ARCH_LIST": "8.6"}).stdout == "12040 12040\n"


def test_a_torch_extension_is_built_against_the_envs_torch(real):
    real.uv_venv("torch==2.5.1", "numpy", "setuptools")
    put(real.folder / "ext/k.cu", "__global__ void k() {}\nvoid launch() { k<<<1, 1>>>(); }")
    put(
        real.folder / "ext/setup.py",
        "from setuptools import setup\nfrom torch.utils.cpp_extension import *\nsetup(name='k', ext_modules=[CUDAExtension('k', ['k.cu'])], cmdclass={'build_ext': BuildExtension})",
    )
    built = real.json("build", "ext", "--gpu", "8.9", "--rebuild")
    assert built["cuda"] == "12.4" and built["wheels"] and real.findings() == []
    assert "no-kernel-image" in real.findings("--gpu", "7.5", severity="warning")


def test_an_extension_for_another_torch_is_found(real):
    real.install(real.uv_venv("torch==2.5.1", "numpy"), "--no-deps", "torchvision==0.15.2", "onnxruntime-gpu==1.17.1")
    assert set(real.findings()) >= {"wrong-cuda-major", "ext-abi-mismatch"}


@pytest.fixture
def pinned(real, tmp_path):
    """torch for CUDA 12.4 beside a bitsandbytes that stops at 12.2, on a machine with an 8.6 card."""
    real.uv_venv("torch==2.5.1", "numpy", "bitsandbytes==0.41.1")
    real.env.update(standins.driver(tmp_path / "driver"))
    return real


def test_a_pinned_release_is_kept_and_its_repair_outlives_a_reinstall_only(pinned):
    prefix = pinned.folder / "venv"
    numpy = list(site(prefix).glob("numpy-*"))
    assert pinned.findings() == ["bnb-imports", "bnb-no-binary"]
    assert pinned.json("optimizer", "--dry-run")["optimizer"]["steps"] == pinned.json("optimizer")["optimizer"]["steps"]
    assert list(site(prefix).glob("numpy-*")) == numpy and pinned.json("optimizer")["changed"] is False
    pinned.install(prefix, "--reinstall-package", "bitsandbytes", "bitsandbytes==0.41.1")
    assert not (site(prefix) / "bitsandbytes/libbitsandbytes_cuda124.so").exists()
    assert standins.loaded_binary(pinned, PYTHON, {}) == "libbitsandbytes_cuda124.so"
    pinned.install(prefix, "bitsandbytes==0.42.0")
    assert not (site(prefix) / "bitsandbytes/libbitsandbytes_cuda124.so").exists()
    assert "cudaenv optimizer" in pinned.run(*PYTHON, "-c", standins.ORACLE, code=None).stderr


def test_a_release_that_cannot_serve_names_one_that_can(pinned):
    prefix = pinned.folder / "venv"
    pristine = snapshot(prefix)
    assert "--release 0.45.3" in pinned.error("optimizer", "--gpu", "12.0")["hint"]
    assert pinned.error("optimizer", "--gpu", "12.0", "--release", "0.44.1")["code"] == "bnb-no-binary"
    assert pinned.error("optimizer", "--release", "0.44.99")["code"] == "installer"
    assert (site(prefix) / "bitsandbytes-0.41.1.dist-info").exists()
    assert (
        pinned.json("optimizer", "--gpu", "12.0", "--release", "0.45.3")["optimizer"]["binary"]
        == "libbitsandbytes_cuda124.so"
    )
    pinned("remove", "--all")
    assert snapshot(prefix) == pristine


def test_an_override_left_in_the_environment(pinned):
    for value in ("118", "999"):
        override = {"BNB_CUDA_VERSION": value}
        assert "bnb-override" in pinned.findings(env=override)
        assert "unset it" in pinned("optimizer", env=override).stdout
        assert standins.loaded_binary(pinned, PYTHON, override) == f"libbitsandbytes_cuda{value}.so"
        assert standins.loaded_binary(pinned, PYTHON, {}) == "libbitsandbytes_cuda124.so"


def test_a_given_binary_is_checked_like_any_other(pinned, tmp_path):
    own = site(pinned.folder / "venv") / "bitsandbytes"
    other = wheels.bitsandbytes(pinned, pinned.uv_venv(name=tmp_path / "donor"), "0.45.5")
    for path, why in (
        (other / "libbitsandbytes_cuda124.so", "another release"),
        (own / "libbitsandbytes_cuda118.so", "links"),
        (own / "libbitsandbytes_cpu.so", "not a CUDA build"),
        (own / "__init__.py", "not a readable"),
    ):
        assert why in pinned.error("optimizer", "--binary", path)["cause"]
    put(pinned.folder / "bnb/Makefile", f"all:\n\tcp {own}/libbitsandbytes_cuda120.so .\n")
    assert pinned.json("build", "bnb", "--rebuild")["optimizer"]["binary"] == "libbitsandbytes_cuda124.so"
    assert pinned.json("optimizer")["changed"] is False
    assert (own / "libbitsandbytes_cuda124.so").read_bytes() == (own / "libbitsandbytes_cuda120.so").read_bytes()


def test_the_projects_pin_is_installed_with_pip(real):
    prefix = real.uv_venv("torch==2.5.1", "numpy", "pip")
    put(real.folder / "requirements.txt", "bitsandbytes==0.43.1\n")
    pristine = snapshot(prefix)
    assert real.json("optimizer")["optimizer"]["release"] == "0.43.1"
    real("remove", "--all")
    assert snapshot(prefix) == pristine


def test_an_interrupted_optimizer_is_completed_or_undone(pinned):
    pinned.install(pinned.folder / "venv", "--compile-bytecode", "scipy", "setuptools")

    def check(where, complete):
        if complete:
            pinned("optimizer")
            assert standins.loaded_binary(pinned, PYTHON, {}) == "libbitsandbytes_cuda124.so", where

    interrupt_everywhere(pinned, lambda: None, ["optimizer", "--release", "0.42.0"], 20, "optimizer", check)
