"""Real toolkits from conda-forge, with real compilers and build systems."""

import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from cudaenv.actions.records import WriteState
from cudaenv.actions.views import RenewViews
from cudaenv.journal import journal
from cudaenv.journal.plan import Plan
from cudaenv.model import libraries
from cudaenv.model.desired import desired_part
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import dotted
from cudaenv.probe import devicecode
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import files
from tests.support import forge, replica
from tests.support.packages import put
from tests.support.user import snapshot

EXAMPLE = Path(__file__).parents[1] / "recipes/example-adam"
CUDNN = {"11.8": 8, "12.4": 9, "13.0": 9}
PROGRAM = """
#include <cstdio>
#include <cublas_v2.h>
#include <cuda_runtime.h>
__global__ void kernel() {}
int main() {
    int major, minor;
    cublasGetProperty(MAJOR_VERSION, &major);
    cublasGetProperty(MINOR_VERSION, &minor);
    printf("%d %d.%d\\n", CUDART_VERSION, major, minor);
}
"""
CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(x LANGUAGES CXX)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
add_executable(x x.cu)
target_link_libraries(x CUDA::cublas CUDA::nvrtc)
"""
MAPPED = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(*{l.split()[-1] for l in open('/proc/self/maps') if sys.argv[1][:8] in l})"


def flatten(prefix, minor="12.4"):
    """Rearrange a real toolkit into the flat layout of NVIDIA's labels up to 12.4, whose nvcc looks in lib64."""
    toolkit = prefix / "opt/cudaenv/toolkits" / minor
    for name in ("lib", "include"):
        (toolkit / name).mkdir(exist_ok=True)
        for path in (toolkit / "targets/x86_64-linux" / name).iterdir():
            files.remove(toolkit / name / path.name)
            path.rename(toolkit / name / path.name)
    shutil.rmtree(toolkit / "targets")
    profile = 'TOP = $(_HERE_)/..\nNVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice\nPATH += $(TOP)/nvvm/bin:$(_HERE_):\nINCLUDES += "-I$(TOP)/include" $(_SPACE_)\nLIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"\n'
    put(toolkit / "bin/nvcc.profile", profile)
    (toolkit / "lib64").symlink_to("lib")
    with journal.opened(Prefix(prefix), "flatten") as held:
        found = Snapshot(held.prefix)
        held.apply(Plan(desired_part(found.state), [RenewViews(), WriteState()]), found)


@pytest.mark.parametrize("name", ["env", "my 'env' \"é\" $x"])
def test_nvcc_links_a_cublas_program_to_the_prefix(real, name):
    real("add", "12.4", "-p", name)
    put(real.folder / "x.cu", PROGRAM)
    real("run", "-p", name, "--", "nvcc", "x.cu", "-lcublas", "-lcuda", "-o", "x")
    assert real.run("./x").stdout == "12040 12.4\n"
    resolved = re.findall(r"libcublas\S* => (.*) \(0x", real.run("ldd", "x").stdout)
    assert resolved and all(path.startswith(str(real.folder / name)) for path in resolved)


@pytest.mark.parametrize("layout", ["targets", "flat"])
def test_cmake_and_nvcc_take_this_toolkit(real, program, layout):
    real("add", "12.4", "-p", "conda_env")
    if layout == "flat":
        flatten(real.folder / "conda_env")
    put(real.folder / "x.cu", PROGRAM)
    put(real.folder / "CMakeLists.txt", CMAKE)
    for cmake in (program("cmake"), forge.environment("cmake", "cmake") / "bin/cmake"):
        shutil.rmtree(real.folder / "out", ignore_errors=True)
        real("run", "--", "sh", "-c", f"{cmake} -S . -B out && {cmake} --build out")
        assert real("run", "--", "out/x").stdout == "12040 12.4\n"
    real("run", "--", "nvcc", "x.cu", "-lcublas", "-lcuda", "-o", "x")
    assert real.run("./x").stdout == "12040 12.4\n"


@pytest.mark.parametrize(
    ("version", "extra"),
    [("12.4", []), *(pytest.param(v, ["--with", f"cudnn={n}"], marks=pytest.mark.large) for v, n in CUDNN.items())],
)
def test_the_replica_and_the_product_know_the_real_sonames(real, version, extra):
    real("add", version, "-p", "conda_env", "--profile", "runtime", *extra)
    toolkit, major = real.folder / "conda_env/opt/cudaenv/toolkits" / version, version[:2]
    names = {json.loads(path.read_text())["name"] for path in toolkit.glob("conda-meta/*.json")}
    names |= set(replica.SONAMES) if "cudatoolkit" in names else set()
    listed = {soname for name in names for soname in replica.SONAMES.get(name, {}).get(major, "").split()}
    found = set(
        re.findall(r"soname: \[(.*)]", real.run("sh", "-c", f"readelf -d {toolkit}/lib/*.so*", code=None).stdout)
    )
    assert len(listed) > 8 and listed <= found
    assert all(int(major) in libraries.known()[soname].majors for soname in listed)


def test_system_programs_behave_as_before(real, program):
    real("add", "12.4", "-p", "conda_env")
    for name in ("ssh", "git", "curl"):
        listing = ["sh", "-c", f"ldd {program(name)} | cut -d'(' -f1"]
        assert real("run", "--", *listing).stdout == real.run(*listing).stdout != ""


def test_a_brought_compiler_builds_programs_that_run(real, tmp_path):
    for name in ("g++", "gcc", *(f"g++-{major}" for major in range(6, 14))):
        put(tmp_path / "too-new" / name, "#!/bin/sh\necho 99\n")
    real.env["PATH"] = f"{tmp_path}/too-new:{real.env['PATH']}"
    real("add", "12.4", "-p", "conda_env")
    put(real.folder / "x.cu", PROGRAM)
    real("run", "--", "nvcc", "x.cu", "-lcublas", "-o", "x")
    assert real.run("./x").stdout == "12040 12.4\n"
    assert real("run", "--", "g++").stdout == "99\n"
    assert real.json("build", EXAMPLE, "--system", "cmake", "--gpu", "8.6", "--rebuild")["libraries"]


@pytest.mark.large
def test_two_real_toolkits_in_one_prefix(real):
    real("add", "11.8", "-p", "conda_env")
    real("add", "12.4")
    real("use", "11.8")
    for name in ("libcudart.so.11.0", "libnvrtc.so"):
        mapped = real("run", "--", sys.executable, "-c", MAPPED, name).stdout.split()
        assert mapped and all(path.startswith(f"{real.folder}/conda_env/opt/cudaenv/toolkits/11.8/") for path in mapped)


@pytest.mark.large
@pytest.mark.parametrize(("version", "cudnn"), [("11.8", "8"), ("12.4", "9")])
def test_real_extras_load(real, version, cudnn):
    outcome = real.json(
        "add", version, "-p", "conda_env", "--profile", "runtime", "--with", f"cudnn={cudnn}", "--with", "nccl"
    )
    assert sum(package["name"] in ("cudatoolkit", "libcublas") for package in outcome["packages"]) == 1
    check = "cudnnCnnInferVersionCheck" if cudnn == "8" else "cudnnCnnVersionCheck"
    code = f"import ctypes as c; v = c.c_int(); print(c.CDLL('libcudnn.so.{cudnn}').{check}(), c.CDLL('libnccl.so.2').ncclGetVersion(c.byref(v)))"
    assert real("run", "--", sys.executable, "-c", code).stdout == "0 0\n"


@pytest.mark.large
@pytest.mark.parametrize(("version", "profile"), [("12.1", "dev"), ("13.0", "dev"), ("12.4", "full")])
def test_other_releases_and_profiles_compile(real, version, profile):
    real("add", version, "-p", "conda_env", "--profile", profile)
    put(real.folder / "x.cu", PROGRAM)
    real("run", "--", "nvcc", "x.cu", "-lcublas", "-o", "x")
    assert real.run("./x").stdout.startswith(f"{version[:2]}0{version[-1]}0 ")


def test_the_device_code_reader_agrees_with_cuobjdump(real):
    real("add", "12.4", "-p", "conda_env")
    targets = [
        "-gencode=arch=compute_61,code=sm_61",
        "-gencode=arch=compute_86,code=[sm_86,compute_86]",
        "-gencode=arch=compute_90a,code=sm_90a",
    ]
    real(
        "run",
        "--",
        "nvcc",
        "-shared",
        "-Xcompiler",
        "-fPIC",
        "-Xfatbin",
        "-compress-all",
        *targets,
        EXAMPLE / "adam.cu",
        "-o",
        "x.so",
    )
    for path in (
        real.folder / "x.so",
        *(real.folder / "conda_env/opt/cudaenv/current/lib64" / name for name in ("libcurand.so", "libcublas.so")),
    ):
        code, listing = devicecode.read(path), real("run", "--", "cuobjdump", "-lelf", "-lptx", path).stdout
        for kind, found in (("cubin", code.sass | code.exact), ("ptx", code.ptx)):
            # Its "a" after the number is not compared: it prints sm_50a too.
            assert (
                {f"{major}{minor}" for major, minor in found}
                == set(re.findall(rf"sm_(\d+)a?\.{kind}", listing))
                != set()
            )
    assert devicecode.read(real.folder / "x.so").exact == {(9, 0)}


@pytest.fixture
def builder(real):
    """A user with CUDA 12.4 and a copy of the example that no earlier run has built."""
    real.venv()
    real("add", "12.4", "--gpu", "7.5,8.6")
    source = shutil.copytree(EXAMPLE, real.folder / "adam")
    put(source / "unique", os.urandom(8).hex())
    return real


def architectures(path):
    return sorted(map(dotted, devicecode.read(path).sass))


@pytest.mark.parametrize("system", ["cmake", "make"])
def test_a_library_is_built_in_a_copy_for_the_target_alone(builder, system):
    before = snapshot(builder.folder / "adam", times=True)
    built = builder.json("build", "adam", "--system", system)
    assert not built["cached"] and architectures(built["libraries"][0]) == ["7.5", "8.6"]
    assert snapshot(builder.folder / "adam", times=True) == before
    builder("add", "12.4", "-p", builder.venv("second"))
    again = ("build", "adam", "--system", system, "-p", "second", "--gpu")
    assert builder.json(*again, "8.6,7.5", "--offline")["cached"]
    assert architectures(builder.json(*again, "9.0")["libraries"][0]) == ["9.0"]


def test_a_wheel_is_installed_redone_by_sync_and_removed(builder):
    ask = ["venv/bin/python", "-c", "import tinyadam; print(tinyadam.library.tinyadam_cuda_version())"]
    assert builder.json("build", "adam")["system"] == "pip"
    assert builder.run(*ask).stdout == "12040\n"
    builder("lock")
    assert builder.json("sync")["changed"] is False
    shutil.rmtree(builder.folder / "venv")
    pristine = snapshot(builder.venv())
    builder("sync", "--offline")
    assert builder.run(*ask).stdout == "12040\n"
    builder("remove", "--all")
    assert snapshot(builder.folder / "venv") == pristine


@pytest.mark.parametrize("kind", ["tar", "zip", "git"])
def test_archives_and_git_refs_are_sources(builder, kind):
    if kind == "git":
        commit = "git add -A && git -c user.name=t -c user.email=t@example.org commit -qm"
        builder.run(
            "sh",
            "-c",
            f"cd adam && git init -q && {commit} good && git tag v1 && echo broken > adam.cu && {commit} bad",
        )
        source = f"git+{(builder.folder / 'adam').as_uri()}@v1"
        assert "no branch or tag" in builder.error("build", f"{source}.5")["message"]
    elif kind == "zip":
        source = shutil.make_archive(builder.folder / "adam-1", "zip", builder.folder, "adam")
    else:
        with tarfile.open(source := builder.folder / "adam-1.tar.gz", "w:gz") as tar:
            tar.add(builder.folder / "adam", "adam-1")
    assert builder.json("build", source, "--system", "make")["libraries"]


def test_placeholders_reach_a_projects_own_options(builder):
    makefile = 'all:\n\tmkdir -p ../far && echo "$(V) $(A)" | grep -x "12.4 75;86" && $(H)/bin/nvcc -shared -Xcompiler -fPIC $(G) adam.cu -o ../far/libx.so\n'
    put(builder.folder / "adam/Makefile", makefile)
    built = builder.json(
        "build", "adam", "--system", "make", "--", "V={cuda}", "A={arch}", "H={cuda_home}", "G={gencode}"
    )
    assert architectures(built["libraries"][0]) == ["7.5", "8.6"]


def test_a_failed_or_useless_build_is_an_error(builder):
    make = ("build", "adam", "--system", "make")
    wrong = builder.error(*make, "--", "GENCODE=-arch=sm_60")
    assert wrong["code"] == "no-kernel-image" and "7.5, 8.6" in wrong["message"]
    assert builder.error(*make, "--", "NVCC=true")["code"] == "build-empty"
    assert builder.error(*make, "--gpu", "12.0")["code"] == "no-kernel-image"
    assert builder.error("build", "absent")["code"] == builder.error("build", "venv/bin")["code"] == "bad-source"
    put(builder.folder / "adam/adam.cu", "#warning first\nint f() { return undeclared; }\n")
    for system in ("make", "cmake", "pip"):
        failed = builder.error("build", "adam", "--system", system)
        assert 'adam.cu(2): error: identifier "undeclared"' in failed["cause"]
        assert "undeclared" in Path(failed["hint"].split()[-1]).read_text()
    assert not (builder.folder / "venv/opt/cudaenv/built").exists()
