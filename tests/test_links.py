"""Which file the real loader takes through the link folders, as packages come and go."""

import shutil
import sys

import pytest

from tests.support import standins
from tests.support.packages import library, put
from tests.support.user import CUDAENV, site

ORIGIN = "import ctypes, sys; f = ctypes.CDLL(sys.argv[1]).origin; f.restype = ctypes.c_char_p; print(f().decode())"


def supply(path, origin, *flags):
    return put(path, library(path.name, f'const char *origin(void) {{ return "{origin}"; }}', *flags))


def origin(user, name, **options):
    return user("run", "--", sys.executable, "-c", ORIGIN, name, code=None, **options).stdout.strip()


@pytest.mark.parametrize("folder", ["nvidia/nvjitlink/lib", "torch/lib"])
def test_a_wheel_that_arrives_later_wins_at_once(user, folder):
    prefix = user.venv()
    user("add", "12.4")
    assert origin(user, "libnvJitLink.so.12") == "toolkit 12"
    supply(site(prefix) / folder / "libnvJitLink.so.12", "wheel")
    harmful = supply(user.folder / "mine/libnvJitLink.so.12", "user").parent
    for name in ("libnvJitLink.so.12", "libnvJitLink.so"):
        assert origin(user, name, env={"LD_LIBRARY_PATH": harmful}) == "wheel"


def test_an_upgrade_to_another_major_outranks_the_wheels_left_behind(user):
    prefix = user.venv()
    old = standins.torch(prefix, "12.4", "2.5.1")
    supply(site(prefix) / "nvidia/cusparse/lib/libcusparse.so.12", "cu12")
    user("add", "12.4", "--no-optimizer")
    assert origin(user, "libcusparse.so.12") == "cu12"
    shutil.rmtree(old)
    standins.torch(prefix, "13.0", "2.11.0")
    supply(site(prefix) / "nvidia/cu13/lib/libcusparse.so.12", "cu13")
    assert origin(user, "libcusparse.so.12") == "cu13"


def test_conda_copies_win_for_a_conda_torch_and_yield_to_its_successor(user):
    prefix = user.venv()
    put(prefix / "conda-meta/pytorch-2.1.0-cuda120.json", "{}")
    old = standins.torch(prefix, "12.1", "2.1.0")
    supply(prefix / "lib/libnvJitLink.so.12", "conda")
    supply(site(prefix) / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "wheel")
    user("add", "12.4", "--no-optimizer")
    assert origin(user, "libnvJitLink.so.12") == "conda"
    shutil.rmtree(old)
    assert origin(user, "libnvJitLink.so.12") == "wheel"


def test_plain_names_lead_to_torchs_private_copies(user):
    prefix = user.venv()
    standins.torch(prefix, "11.8", "2.0.1+cu118")
    supply(site(prefix) / "torch/lib/libcudart-d0da41ae.so.11.0", "torch")
    supply(site(prefix) / "torch/lib/libnvrtc-672ee683.so.11.2", "torch")
    user("add", "11.8", "--no-optimizer")
    found = [origin(user, name) for name in ("libcudart.so", "libcudart.so.11.0", "libnvrtc.so", "libcusparse.so.11")]
    assert found == ["torch", "torch", "torch", "toolkit 11"]
    assert sum(path.exists() for path in prefix.glob("opt/cudaenv/current/run/*/libcudart.so")) == 1


def test_a_family_is_not_completed_from_the_toolkit(user):
    supply(site(user.venv()) / "nvidia/cublas/lib/libcublasLt.so.12", "wheel")
    user("add", "12.4")
    assert (origin(user, "libcublasLt.so.12"), origin(user, "libcublas.so.12")) == ("wheel", "")


@pytest.mark.parametrize("version", ["11.8", "12.6.2"])
def test_only_cuda_libraries_are_on_the_path(user, version):
    prefix = user.venv()
    user("add", version)
    entries = user.json("env")["LD_LIBRARY_PATH"].split(":")
    names = {path.name for entry in entries for path in prefix.joinpath(entry).iterdir()}
    assert "" not in entries and "libcudart.so" in names
    assert not [name for name in names if name.startswith(("libstdc++", "libcuda.so", "libgcc", "stubs"))]
    home = prefix / "opt/cudaenv/current"
    assert all(
        (home / name).exists() for name in ("include/cuda_runtime.h", "lib64/stubs/libcuda.so", "nvvm/libdevice")
    )
    assert not (home / "lib64/libstdc++.so.6").exists()


def test_needed_fetches_only_what_the_env_cannot_link(user, server):
    prefix = user.venv()
    needs = [supply(user.folder / name, "") for name in ("libcusparse.so.12", "libcublas.so.12")]
    supply(site(prefix) / "deep/in/a/package/kernels.so", "", *map(str, needs))
    supply(site(prefix) / "nvidia/cublas/lib/libcublas.so.12", "wheel")
    outcome = user.json("add", "12.4", "--profile", "needed")
    assert sorted(package["name"] for package in outcome["packages"]) == ["libcusparse", "libnvjitlink"]
    assert origin(user, "libcusparse.so.12") == "toolkit 12"


def test_needed_with_nothing_missing_takes_no_network_and_sets_no_cuda_home(user, server):
    user.venv()
    user("add", "12.4", "--profile", "needed")
    assert server.requests == [] and sorted(user.json("env")) == ["LD_LIBRARY_PATH", "PATH"]


@pytest.mark.parametrize("with_torch", [False, True])
def test_needed_serves_tensorflow_unless_it_is_there_for_tensorboard(user, with_torch):
    prefix = user.venv()
    put(site(prefix) / "tensorflow/__init__.py", "")
    put(
        site(prefix) / "tensorflow/python/platform/build_info.py",
        "info = OrderedDict([('cuda_version', '11.8'), ('cudnn_version', '8')])",
    )
    if with_torch:
        standins.torch(prefix, "11.8")
    names = {package["name"] for package in user.json("add", "--profile", "needed", "--no-optimizer")["packages"]}
    assert names == set() if with_torch else {"cudnn", "libcublas", "cuda-nvrtc", "cuda-cudart"} <= names


def test_an_add_that_would_break_torch_is_undone(user):
    prefix = user.venv()
    standins.torch(prefix, "12.4", preamble="import os\nassert '11.8' not in os.environ.get('CUDA_HOME', '')\n")
    user("add", "12.4", "--no-optimizer")
    assert user.error("add", "11.8", "--no-optimizer")["code"] == "would-break"
    assert [held["cuda"] for held in user.json("list")["toolkits"]] == ["12.4"]
    assert "release 12.4" in user("run", "--", "nvcc").stdout


def test_the_start_up_hook_serves_cudnn_and_never_raises(user):
    prefix = user.venv()
    put(site(prefix) / "nvidia/cudnn/lib/libcudnn_cnn_infer.so.8", library("libcudnn_cnn_infer.so.8"))
    supply(site(prefix) / "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2", "wheel")
    unactivated = [prefix / "bin/python", "-c", f"print('once'); {ORIGIN}", "libnvrtc.so"]
    user.run(*unactivated, code=1)
    user("add", "11.8", "--profile", "needed")
    assert user.run(*unactivated).stdout == "once\nwheel\n"
    put(prefix / "opt/cudaenv/views/11.8/preload/nvrtc.so.shim", "damaged")
    assert "cudaenv" not in user.run(*unactivated, code=1).stderr.splitlines()[-1]
    shutil.rmtree(prefix / "opt")
    assert user.run(prefix / "bin/python", "-c", "import ctypes").stderr == ""


def test_a_driver_without_its_plain_name_gets_one(user, tmp_path):
    prefix = user.venv()
    put(site(prefix) / "triton/_C/libtriton.so", library(""))
    env = standins.driver(tmp_path / "driver", plain_name=False)
    ask = [sys.executable, "-c", "import ctypes; print(ctypes.CDLL('libcuda.so').cuInit(0))"]
    user("add", "12.4", "--profile", "needed", env=env)
    assert user("run", "--", *ask, env=env).stdout == "0\n"


def upgrade_python(user):
    """The env had Python 3.9, and torch comes with the next one."""
    prefix = user.venv()
    supply(site(prefix) / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "old wheel")
    standins.torch(prefix, "12.1", "2.1.0")
    user("add", "12.4", "--no-optimizer")
    return prefix / "lib/python3.19/site-packages"


def make_venv_later(user):
    user("add", "12.4", "-p", "venv")
    return site(user.venv())


def use_base_site(user):
    prefix, base = user.venv(), user.folder / "base/lib/site-packages"
    base.mkdir(parents=True)
    put(site(prefix) / "base.pth", f"{base}\n")
    user("add", "12.4")
    return base


@pytest.mark.parametrize("change", [upgrade_python, make_venv_later, use_base_site])
def test_wheels_in_another_site_packages_win(user, program, change):
    later, ask = change(user), [sys.executable, "-c", ORIGIN]
    later.mkdir(parents=True, exist_ok=True)
    active = user.json("env")
    supply(later / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "wheel")
    supply(later / "nvidia/cublas/lib/libcublas.so.12", "wheel")
    assert user.run(*ask, "libnvJitLink.so.12", env=active).stdout == "wheel\n"
    for start in (
        [*CUDAENV, "run", "--"],
        ["venv/etc/cudaenv/run"],
        *([program(shell), "-c", '. venv/etc/cudaenv/activate.sh; "$@"', "-"] for shell in ("dash", "zsh")),
        [program("fish"), "-c", "source venv/etc/cudaenv/activate.fish; $argv", "--"],
    ):
        found = [user.run(*start, *ask, name).stdout for name in ("libcublas.so.12", "libcufft.so.11")]
        assert found == ["wheel\n", "toolkit 12\n"]


def test_doctor_notices_a_python_without_the_hook(user):
    make_venv_later(user)
    assert user.findings() == ["hook-lost"]
    user("doctor", "--fix")
    assert user.run("venv/bin/python", "-c", ORIGIN, "libcufft.so.11").stdout == "toolkit 12\n"


@pytest.mark.parametrize(
    "words", [["add", "12.4", "--profile", "runtime"], ["add", "11.8", "--channel", "conda-forge"]]
)
def test_a_toolkit_without_nvcc_leaves_cuda_home_alone(user, words):
    user.venv()
    user(*words)
    mine = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDACXX", "CUDAToolkit_ROOT"), "/mine")
    show = ["venv/bin/python", "-c", f"import os; print(*map(os.environ.get, {list(mine)}))"]
    for start in (
        [],
        [*CUDAENV, "run", "--"],
        ["venv/etc/cudaenv/run"],
        ["sh", "-c", '. venv/bin/activate; "$@"', "-"],
    ):
        assert user.run(*start, *show, env=mine).stdout.split() == ["/mine"] * 4
    assert (
        sorted(user.json("env")) == ["LD_LIBRARY_PATH", "PATH"]
        and "pushenv" not in user("env", "--format", "module").stdout
    )
