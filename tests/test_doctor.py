"""`doctor` on small envs of real shared libraries. test_torch.py has the cases on real wheels."""

import getpass
import json
import os
from pathlib import Path

import pytest

from cudaenv.doctor import checks
from cudaenv.doctor.inspection import Inspection
from cudaenv.model.gpus import Gpu
from cudaenv.model.platform import PLATFORM
from cudaenv.model.prefix import Prefix
from cudaenv.probe.machine import Machine
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import files
from tests.support import standins, wheels
from tests.support.packages import put
from tests.support.torch_layout import shared
from tests.support.user import CUDAENV, contents, site, snapshot


def test_a_healthy_env_has_no_error_and_fix_leaves_it_alone(user, packages):
    before = snapshot(user.folder)
    screen = user("doctor", "--fix", "--deep", env={"COLUMNS": "80"}).stdout
    assert all(
        word in screen
        for word in (
            "driver",
            "gpus",
            "toolkit",
            "nvcc",
            "2.5.1",
            "cudnn",
            "bitsandbytes",
            "hooks",
            "torch works",
            "No errors",
        )
    )
    assert snapshot(user.folder) == before


def test_a_shadowed_library_is_traced_to_its_line_and_outranked(user, packages, server):
    env = {"LD_LIBRARY_PATH": f"/nowhere:{shared(user.folder / 'cuda-12.1/lib64/libnvJitLink.so.12').parent}"}
    put(Path(user.env["HOME"], ".bashrc"), "# CUDA\nexport LD_LIBRARY_PATH=$HOME/cuda-12.1/lib64\n")
    found = user.json("doctor", "-p", "venv", "--deep", env=env, code=1)["findings"]
    assert found[0]["id"] == "shadowed-lib" and found[0]["fix"] == "cudaenv doctor --fix --prefix venv"
    assert (
        found[0]["evidence"][2:] == ["set in ~/.bashrc, line 2", "it lacks complete_12_4"]
        and "undefined symbol" in found[1]["evidence"][0]
    )
    assert user.json("doctor", "--fix", env=env)["fixed"] == ["shadowed-lib"] and server.requests == []
    user("run", "--", "python", "-c", "import torch", env=env)
    user.run("venv/bin/python", "-c", "import torch", env=env)
    assert "not-activated" not in user.findings(severity="warning", env=env)
    assert "not-activated" in user.findings(severity="warning", env={**env, "CUDAENV_HOOKS": "0"})


@pytest.mark.parametrize("in_env", [True, False])
def test_a_missing_library_is_linked_if_possible_and_else_fetched(user, packages, server, in_env):
    needed = shared(packages / "nvidia/cufft/lib/libcufft.so.11" if in_env else user.folder / "libcufft.so.11")
    kernels = shared(packages / "fft/kernels.so", "", needed)
    assert user.findings() == ["runtime-lib-missing"]
    user("doctor", "--fix")
    assert [os.path.basename(path)[:8] for path in server.downloads()] == ([] if in_env else ["libcufft"])
    user("run", "--", "python", "-c", f"import ctypes; ctypes.CDLL('{kernels}')")


def versioned(folder, soname, version):
    script = put(folder / "versions.map", f"{version} {{ newer; }};")
    return shared(folder / soname, f"void newer() {{}} /* {version} */", f"-Wl,--version-script={script}")


@pytest.mark.parametrize("fault", ["wrong-cuda-major", "ext-abi-mismatch", "glibc-too-old", "glibcxx-too-old"])
def test_an_extension_that_does_not_fit_is_named_and_left_alone(user, packages, tmp_path, fault):
    c10, call = packages / "torch/lib/libc10.so", "void {0}(); void f() {{ {0}(); }}"
    code, *links = {
        "wrong-cuda-major": lambda: ("", c10, shared(tmp_path / "libcudart.so.11.0")),
        "ext-abi-mismatch": lambda: (call.format("_ZN3c103oldEv"), c10),
        "glibc-too-old": lambda: (call.format("newer"), c10, versioned(tmp_path, "libm.so.6", "GLIBC_2.99")),
        "glibcxx-too-old": lambda: (call.format("newer"), c10, versioned(tmp_path, "libstdc++.so.6", "GLIBCXX_3.4.99")),
    }[fault]()
    shared(packages / "fast_attention_cuda.so", code, *links)
    shared(packages / "fine/_C.so", call.format("_ZN3c103newEv"), c10)
    before = snapshot(user.folder)
    assert user.findings("--fix") == [fault] and snapshot(user.folder) == before


@pytest.mark.parametrize(
    ("flags", "faults"),
    [
        (["--gpu", "8.9", "--driver", "525"], []),
        (["--gpu", "12.0"], ["no-kernel-image"]),
        (["--gpu", "8.6,6.1"], ["mixed-gpus"]),
        (["--driver", "470.82"], ["driver-too-old"]),
    ],
)
def test_torch_is_checked_against_the_machine(user, packages, flags, faults):
    assert user.findings(*flags) == faults


def test_a_cpu_torch_is_an_error_only_beside_a_gpu(user):
    standins.torch(user.venv(), None, "2.2.0+cpu")
    assert (user.findings(), user.findings("--gpu", "8.6")) == ([], ["cpu-torch"])


def test_overlapping_wheels(user, packages):
    shared(packages / "nvidia/nccl/lib/libnccl.so.2")
    for name in ("nvidia_nccl_cu11", "nvidia_nccl_cu12"):
        standins.distribution(user.folder / "venv", name, "2.21.5", "nvidia/nccl/lib/libnccl.so.2,sha256=x,12\n")
    [finding] = [found for found in user.json("doctor", code=1)["findings"] if found["severity"] == "error"]
    assert finding["id"] == "wheel-overlap" and finding["fix"] == "cudaenv doctor --fix"


def test_entries_on_the_path_that_do_harm(user, packages, tmp_path):
    stubs = shared(tmp_path / "cuda/lib64/stubs/libcuda.so.1").parent
    assert user.findings(env={"LD_LIBRARY_PATH": stubs}) == ["stub-driver"]
    put(tmp_path / "conda/conda-meta/history", "")
    leak = shared(tmp_path / "conda/lib/libtinfo.so.6").parent
    assert "conda-lib-leak" in user.findings(severity="warning", env={"LD_LIBRARY_PATH": leak})


@pytest.mark.parametrize(
    ("release", "files", "fault"),
    [
        ("13.0", [], "nvcc-mismatch"),
        ("12.4", [], "toolkit-layout"),
        ("12.4", ["include/cuda_runtime.h", "lib64/libcudart.so"], "host-compiler"),
        (None, [], "nvcc-missing"),
    ],
)
def test_what_would_stop_a_build_is_a_warning_that_add_clears(user, packages, tmp_path, release, files, fault):
    standins.distribution(user.folder / "venv", "deepspeed", "0.14.0")
    for name in files:
        put(tmp_path / "cuda" / name, "")
    if release:
        put(tmp_path / "cuda/bin/nvcc", f"#!/bin/sh\necho release {release}, V{release}.1\n")
    env = {"CUDA_HOME": tmp_path / "cuda", "CXX": put(tmp_path / "g++", "#!/bin/sh\necho 15\n")}
    assert fault in user.findings(severity="warning", env=env) and user.findings(env=env) == []
    user("add", "--no-optimizer")
    assert user.findings(severity="warning", env=env) == []


MODULE = {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19"}
CARD = {"sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n", "sys/bus/pci/devices/0000:01:00.0/class": "0x030000\n"}


@pytest.mark.parametrize(
    ("files", "driver", "fault"),
    [
        ({}, None, "no-gpu-here"),
        (CARD, None, "driver-not-loaded"),
        ({**CARD, ".dockerenv": ""}, None, "container-no-gpu"),
        (MODULE, "lib/libcuda.so.550.54.14", "driver-mismatch"),
        (MODULE, "compat/libcuda.so.550.54.14", "compat-driver"),
        ({"usr/lib/wsl/lib/libcuda.so.1": ""}, "lib/libcuda.so.550.54.14", "wsl-driver"),
        ({"proc/sys/kernel/osrelease": "4.4.0-19041-Microsoft"}, None, "wsl-driver"),
        (MODULE, "lib/libcuda.so.535.104.05", None),
    ],
)
def test_the_state_of_the_driver(tmp_path, monkeypatch, files, driver, fault):
    monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("cudaenv.probe.loader.cached", dict)
    monkeypatch.setattr("cudaenv.probe.resolution.PLATFORM", PLATFORM._replace(loader_folders=()))
    for name, text in files.items():
        put(tmp_path / name, text)
    if driver:
        shared(tmp_path / driver).with_name("libcuda.so.1").symlink_to(tmp_path / driver)
    monkeypatch.setenv("LD_LIBRARY_PATH", str((tmp_path / (driver or "none")).parent))
    gpus = (Gpu("GeForce RTX 3090", (8, 6)),) if driver else ()
    monkeypatch.setattr("cudaenv.probe.machine.detect", lambda: Machine((), gpus))
    found = checks.driver.check(Inspection(Snapshot(Prefix(tmp_path / "env")), tmp_path))
    assert [finding.id for finding in found] == ([fault] if fault else [])


def test_bitsandbytes_faults_on_a_real_wheel(real, tmp_path):
    prefix = real.venv()
    standins.torch(prefix, "12.8")
    wheels.bitsandbytes(real, prefix, "0.43.1")
    assert real.findings() == ["bnb-no-binary"]
    assert real.findings("--gpu", "7.0", env={"BNB_CUDA_VERSION": "121"}) == ["bnb-override"]
    standins.torch(prefix, "12.4")
    assert real.findings() == ["runtime-lib-missing"]
    assert real.findings("--gpu", "12.0") == ["no-kernel-image"]
    assert "--release 0.45.3" in real.json("optimizer", "--gpu", "12.0", "--dry-run", code=1)["error"]["hint"]
    standins.distribution(prefix, "triton", "3.2.0")
    for name, text in (("kohya_gui.py", ""), ("gui.sh", ""), ("requirements.txt", "bitsandbytes==0.44.0")):
        put(real.folder / name, text)
    assert real.findings() == ["bnb-triton-ops"] and "launcher-reverts" in real.findings(severity="warning")


def test_a_real_bitsandbytes_is_repaired_replaced_and_restored(real, tmp_path):
    """Real wheels and their own loaders, on a real toolkit. Only torch and the driver are stand-ins."""
    prefix, gpu = real.uv_venv("numpy", "typing_extensions"), standins.driver(tmp_path / "driver")
    standins.torch(prefix, "12.6", preamble=standins.ANY_NAME)
    wheels.bitsandbytes(real, prefix, "0.43.1")
    pristine, python = snapshot(prefix), [*CUDAENV, "run", "--", "python"]
    real("add", "12.4", "--profile", "runtime", "--no-optimizer")
    assert standins.loaded_binary(real, python, gpu) == "libbitsandbytes_cpu.so"
    assert real.json("doctor", "--fix", "--gpu", "8.6")["fixed"] == ["bnb-no-binary"]
    assert standins.loaded_binary(real, python, gpu) == "libbitsandbytes_cuda126.so"
    repaired = contents(prefix)
    assert real.json("optimizer", "--release", "0.43.3")["optimizer"]["status"] == "repaired"
    assert standins.loaded_binary(real, python, gpu) == "libbitsandbytes_cuda126.so"
    assert not (site(prefix) / "bitsandbytes-0.43.1.dist-info").exists()
    real("undo")
    assert contents(prefix) == repaired
    real("remove", "--all")
    assert snapshot(prefix) == pristine


def test_a_report_holds_nothing_private(user, packages):
    home, name = user.env["HOME"], getpass.getuser()
    path = f"{home}/lib:/data/{name}/lib:https://me:s3cret@host/x:/hf_{'a' * 30}"
    report = user("doctor", "--report", env={"LD_LIBRARY_PATH": path}).stdout
    assert "| torch | 2.5.1" in report and "~/lib" in report
    assert not [secret for secret in (home, name, "s3cret", "hf_a") if secret in report]


def test_hooks_as_an_earlier_release_wrote_them_are_no_error(user, packages):
    user("add", "--profile", "needed")
    prefix = Prefix(user.folder / "venv")
    script = put(prefix.root / "startup.py", earlier := b"# as an earlier release had it\n")
    for path in prefix.state_files:
        state = json.loads(path.read_bytes())
        state["files"][prefix.relative(script)] = files.checksum(earlier)
        put(path, json.dumps(state))
    assert user.findings() == [] and "not-activated" in user.findings(severity="warning")
    user("doctor", "--fix")
    assert "not-activated" not in user.findings(severity="warning")
