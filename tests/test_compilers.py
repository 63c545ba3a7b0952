"""Which host compiler builds get, and the variables that activation sets only as defaults."""

import json
import os
import re
import shutil
import sys

import pytest

from tests.support import forge, standins
from tests.support.packages import library, put
from tests.support.user import DUMP
from tests.test_labels import fake_compilers, versions
from tests.test_shells import AWKWARD, SHELLS, dumps, source
from tests.test_toolkit import flatten

DEFAULTS = ("CC", "CXX", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
SYSTEM_PYTHON = "/usr/bin/python3"
KERNEL = """
#include <Python.h>
#include <condition_variable>
#include <iostream>
__global__ void kernel(float *x) { *x = rsqrtf(*x) + cospif(*x); }
int of_cuda_file() { return __GNUC__; }
void never(std::condition_variable &c, std::unique_lock<std::mutex> &l) { c.wait(l); std::cout << 1; }
"""
MODULE = """
#include <Python.h>
#include <zlib.h>
int of_cuda_file();
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "m"};
PyMODINIT_FUNC PyInit_m() {
    printf("%d %d %s\\n", of_cuda_file(), __GNUC__, zlibVersion());
    return PyModule_Create(&module);
}
"""
CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(m LANGUAGES C CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(ZLIB REQUIRED)
Python_add_library(m MODULE module.cpp kernel.cu)
target_link_libraries(m PRIVATE ZLIB::ZLIB)
add_executable(program program.cpp device.cu)
"""
# As glibc 2.42 declares them.
NEW_GLIBC = (
    "#include_next <bits/mathcalls.h>\n__MATHCALL (cospi,, (_Mdouble_ __x));\n__MATHCALL (rsqrt,, (_Mdouble_ __x));\n"
)


def defaults(env):
    return {name: env[name] for name in DEFAULTS if name in env}


def under_run(user, prefix="venv", **env):
    return defaults(json.loads(user("run", "-p", prefix, "--", "/bin/sh", "-c", DUMP, env=env).stdout))


def system_gcc(user, script):
    """Put `script` in place of every GCC of the system."""
    folder = user.folder.parent / "gcc"
    for name in ("gcc", "g++", "cc", "c++", *(f"g++-{major}" for major in range(6, 17))):
        put(folder / name, f"#!/bin/sh\n{script}\n")
    user.env["PATH"] = f"{folder}:{user.env['PATH']}"


@pytest.mark.parametrize(
    ("cuda", "torch", "compilers", "brought", "cxx"),
    [
        ("12.1", "2.4.1", {"gxx": 12}, None, None),
        ("12.1", "2.1.2", {"gxx": 12}, "11.4", "cudaenv-g++"),
        ("12.1", "2.1.2", {"gxx": 12, "gxx_11": 11}, None, "g++-11"),
        ("12.9", "2.8.0", {"gxx": 14}, None, None),
        ("12.9", "2.11.0", {"gxx": 14}, "12.4", "cudaenv-g++"),
        ("12.9", "2.12.0", {"gxx": 15, "gxx_14": 14}, None, "g++-14"),
        ("12.9", "2.12.0", {"gxx": 9}, "12.4", "cudaenv-g++"),
        ("12.9", "2.8.0", {"gxx": 13, "gcc": 15, "gxx_13": 13}, None, "g++-13"),
    ],
)
def test_the_compiler_suits_nvcc_and_the_envs_torch(user, cuda, torch, compilers, brought, cxx):
    standins.torch(user.venv(), cuda, torch)
    fake_compilers(user, **compilers)
    outcome = user.json("add", "--channel", "conda-forge", "--no-optimizer")
    assert {package["name"]: package["version"] for package in outcome["packages"]}.get("gxx_impl_linux-64") == brought
    assert (os.path.basename(under_run(user).get("CXX", "")) or None) == cxx
    assert re.findall(r"-ccbin \S*?([^/ ]+) ", user("run", "--", "nvcc", "x.cu").stdout) == ([cxx] if cxx else [])


def test_the_projects_pin_stands_for_a_torch_that_is_still_to_come(user):
    user.venv()
    fake_compilers(user, gxx=12)
    put(user.folder / "requirements.txt", "torch==2.1.*\n")
    assert "with GCC 11" in user("add", "--channel", "conda-forge").stdout


def test_a_torch_that_comes_later_is_found_and_add_mends_it(user):
    prefix = user.venv()
    fake_compilers(user, gxx=12)
    before = user.json("add", "12.1", "--channel", "conda-forge", "--no-optimizer")["packages"]
    standins.torch(prefix, "12.1", "2.1.2")
    put(prefix / "opt/cudaenv/current/include/cuda_runtime.h", "")  # this channel's toolkit has no headers
    [finding] = [found for found in user.json("doctor", code=None)["findings"] if found["id"] == "host-compiler"]
    after = user.json(*finding["command"][1:], "--no-optimizer")["packages"]
    assert {package["name"] for package in after if package not in before} == {"gxx_impl_linux-64", "sysroot_linux-64"}
    assert "host-compiler" not in user.findings(severity="warning")


def test_a_conda_pythons_older_libstdcxx_limits_the_compiler(user, tmp_path):
    base = tmp_path / "conda"
    put(base / "conda-meta/history", "")
    put(base / "lib/libstdc++.so.6.0.29", "").with_name("libstdc++.so.6").symlink_to("libstdc++.so.6.0.29")
    (base / "lib" / os.path.basename(os.path.dirname(os.__file__))).symlink_to(os.path.dirname(os.__file__))
    (base / "bin").mkdir()
    shutil.copy(os.path.realpath(sys.executable), base / "bin/python3")
    user.run(base / "bin/python3", "-m", "venv", "--without-pip", "venv")
    fake_compilers(user, gxx=13)
    assert "with GCC 11" in user("add", "12.4").stdout


def test_a_lock_from_another_machine_gains_a_compiler_unless_it_must_stay(user):
    fake_compilers(user, gxx=11)
    user("add", "11.8", "-p", "env")
    user("lock", "-p", "env")
    locked = (user.folder / "cudaenv.lock").read_text()
    fake_compilers(user, gxx=14)
    assert "`cudaenv add` brings" in user("sync", "--locked").stderr
    assert (user.folder / "cudaenv.lock").read_text() == locked
    user("sync")
    assert versions(user, "11.8")["gxx_impl_linux-64"] == "11.4"
    assert "gxx_impl" in (user.folder / "cudaenv.lock").read_text()


def test_a_compiler_that_the_user_names_wins_and_an_unsuitable_one_is_named(user):
    standins.torch(user.venv(), "12.9", "2.11.0")
    fake_compilers(user, gxx=15)
    assert "CXX names GCC 15" in user("add", "--channel", "conda-forge", "--no-optimizer", env={"CXX": "g++"}).stderr
    assert under_run(user, CXX="g++")["CXX"] == "g++"
    said = user("run", "--", "nvcc", "x.cu", env={"NVCC_CCBIN": "my g++"}).stdout
    assert said.count("-ccbin") == 1 and "-ccbin my g++ " in said


@pytest.mark.parametrize("name", ["env", AWKWARD])
@pytest.mark.parametrize("shell", SHELLS)
def test_hooks_give_defaults_and_take_back_only_their_own(user, program, shell, name):
    path, shell_program = user.env["PATH"], program(shell)
    fake_compilers(user, gxx=15)
    user("add", "12.4", "-p", name, "--gpu", "8.9,7.5")
    user.env.update(PATH=path, CUDA_VISIBLE_DEVICES="")
    on, off = (source(shell, user.folder / name / "etc/cudaenv" / verb) for verb in ("activate", "deactivate"))
    folder = f"{user.folder}/env/opt/cudaenv/views/12.4/bin/" if name == "env" else ""
    expected = dict(zip(DEFAULTS, [f"{folder}cudaenv-gcc", f"{folder}cudaenv-g++", "7.5;8.9", "75;89"], strict=True))

    before, once, twice, after = dumps(user, shell_program, on, on, off)
    assert defaults(once) == expected == under_run(user, name) and once == twice and before == after
    mine = {"CC": "mine", "CUDAARCHS": ""}
    _, active, _, after = dumps(user, shell_program, on, "export CXX=later", off, env=mine)
    assert defaults(active) == expected | mine and defaults(after) == mine | {"CXX": "later"}


def test_python_the_run_script_and_a_modulefile_give_them_too(user, program):
    path, prefix = user.env["PATH"], user.venv()
    fake_compilers(user, gxx=15, gxx_12=12)
    user("add", "12.4", "--gpu", "8.9", "--no-optimizer")
    user.env.update(PATH=path, CUDA_VISIBLE_DEVICES="-1")
    expected = dict(zip(DEFAULTS, ["gcc-12", "g++-12", "8.9", "89"], strict=True))
    dump = ["-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    assert defaults(json.loads(user.run(prefix / "bin/python", *dump).stdout)) == expected
    assert defaults(json.loads(user.run(prefix / "etc/cudaenv/run", "sh", "-c", DUMP).stdout)) == expected
    assert defaults(user.json("env")) == expected

    other = user.venv("other")
    user("add", "12.4", "-p", other, "--no-optimizer")
    assert defaults(json.loads(user("run", "-p", prefix, "--", other / "bin/python", *dump).stdout)) == {}

    program("/usr/share/lmod/lmod/libexec/lmod")
    put(user.folder / "modules/cuda.lua", user("env", "-p", prefix, "--format", "module").stdout)
    steps = ["set +eu; source /usr/share/lmod/lmod/init/bash; module use modules", "module load cuda", "module purge"]
    *_, loaded, after = dumps(user, program("bash"), *steps, env={"CC": "mine"})
    assert (defaults(loaded), defaults(after)) == ({"CC": "mine", "CXX": "g++-12"}, {"CC": "mine"})


@pytest.mark.parametrize("way", ["sh", "fish", "python"])
def test_architectures_are_left_out_where_a_gpu_is_visible(user, program, way):
    prefix = user.venv()
    user("add", "12.4", "--gpu", "8.9", "--no-optimizer")
    show = "printenv TORCH_CUDA_ARCH_LIST"
    command = {
        "sh": f"{prefix}/etc/cudaenv/run {show}",
        "fish": f"{program('fish')} --no-config -c 'source {prefix}/bin/activate.fish; {show}'",
        "python": f"{prefix}/bin/python -c 'import os; os.system(\"{show}\")'",
    }[way]
    script = (
        f"mount -t tmpfs none /dev && touch /dev/null || exit 9; {command}; touch /dev/nvidia3; {command}; echo end"
    )
    result = user.run("unshare", "-rm", "sh", "-c", f"{script}; CUDA_VISIBLE_DEVICES= {command}", code=None)
    if result.returncode == 9 or result.stderr.startswith("unshare"):
        pytest.skip("no mount namespace")
    assert result.stdout.split() == ["8.9", "end", "8.9"]


@pytest.mark.parametrize("name", ["venv", "my env"])
def test_a_brought_gcc_builds_a_module_for_the_systems_python(real, program, name):
    real.run(program(SYSTEM_PYTHON), "-m", "venv", "--without-pip", name)
    system_gcc(real, "echo 99")
    real("add", "12.4", "-p", name, "--no-optimizer", "--gpu", "8.6")
    sources = {"kernel.cu": KERNEL, "module.cpp": MODULE, "CMakeLists.txt": CMAKE}
    sources["program.cpp"] = '#include <iostream>\nint device();\nint main() { std::cout << device() << "\\n"; }'
    sources["device.cu"] = "__global__ void kernel() {}\nint device() { return CUDART_VERSION; }"
    for filename, text in sources.items():
        put(real.folder / filename, text)
    cmake = program("cmake")
    real(
        "run",
        "-p",
        name,
        "--",
        "sh",
        "-c",
        f"{cmake} -B out -DPython_EXECUTABLE={SYSTEM_PYTHON} && {cmake} --build out",
    )
    of_cu, of_cpp, zlib = real.run(SYSTEM_PYTHON, "-c", "import out.m").stdout.split()
    assert of_cu == of_cpp and real.run("out/program").stdout == "12040\n"
    assert zlib == real.run(SYSTEM_PYTHON, "-c", "import zlib; print(zlib.ZLIB_RUNTIME_VERSION)").stdout.strip()
    put(real.folder / "libs/libmine.so", library("libmine.so"))
    link = '"$CXX" -shared -fPIC program.cpp -lmine'
    real("run", "-p", name, "--", "sh", "-c", link, env={"LIBRARY_PATH": real.folder / "libs"})
    assert "opt/cudaenv/toolkits" not in real.run("sh", "-c", "readelf -d out/m.so; ldd out/m.so").stdout


@pytest.mark.parametrize("version", ["12.4", pytest.param("13.0", marks=pytest.mark.large)])
def test_nvcc_reads_a_new_glibcs_math_header(real, tmp_path, version):
    real.env["CPLUS_INCLUDE_PATH"] = put(tmp_path / "glibc/bits/mathcalls.h", NEW_GLIBC).parents[1]
    real("add", version, "-p", "conda_env")
    put(real.folder / "x.cu", '#include <cstdio>\nint main(int n, char **) { printf("%g", rsqrt(4.0 * n)); }')
    unwrapped = real.run(f"conda_env/opt/cudaenv/toolkits/{version}/bin/nvcc", "x.cu", code=None)
    assert "exception specification is incompatible" in unwrapped.stderr
    real("run", "--", "nvcc", "x.cu")
    assert real.run("./a.out").stdout == "0.5"


def test_a_gcc_that_only_seems_to_suit_is_replaced_and_the_check_is_remembered(real):
    real("add", "12.4", "-p", "conda_env")
    system_gcc(real, '[ "$1" = -dumpversion ] && echo 12 || { echo "fatal error: no cc1plus" >&2; exit 1; }')
    [finding] = [found for found in real.json("doctor")["findings"] if found["id"] == "host-compiler"]
    assert "no cc1plus" in finding["evidence"][0]
    assert "Checked: nvcc compiles and links" in real(*finding["command"][1:]).stdout
    assert "host-compiler" not in real.findings(severity="warning")
    real("add", "12.4", "-p", "second")
    assert "check.cu" not in real("add", "12.4", "-p", "third", "-v").stderr.partition("gets its own")[2]


def test_add_does_not_say_ready_when_the_users_flags_break_nvcc(real):
    broken = {"NVCC_APPEND_FLAGS": "--no-such-flag"}
    for _ in range(2):
        result = real("add", "12.4", "-p", "conda_env", code=1, env=broken)
        assert "without your NVCC_APPEND_FLAGS" in result.stderr and not re.search("ready|To use it", result.stdout)
    assert "host-compiler" in real.findings(severity="warning", env=broken)
    assert not list(real.folder.glob("conda_env/opt/cudaenv/toolkits/*/conda-meta/gxx*"))
    assert "nvcc compiles" in real("add", "12.4").stdout


@pytest.mark.parametrize("name", ["CC", "CXX", "CUDAHOSTCXX"])
def test_a_named_compiler_that_does_not_exist_is_reported(user, name):
    user.venv()
    user.env[name] = "/nowhere/g++"
    assert f"{name} names a compiler that does not exist" in user("add", "12.4").stderr
    assert "host-compiler" in user.findings(severity="warning")


@pytest.mark.parametrize(
    "lines",
    [
        "find_package(CUDA REQUIRED)\ncuda_add_library(k SHARED k.cu)\ncuda_add_cublas_to_target(k)",
        "enable_language(CUDA)\nfind_package(CUDAToolkit REQUIRED)\nadd_library(k SHARED k.cu)\n"
        "set_target_properties(k PROPERTIES CUDA_SEPARABLE_COMPILATION ON)\ntarget_link_libraries(k CUDA::cublas)",
    ],
    ids=["FindCUDA", "FindCUDAToolkit"],
)
def test_each_way_that_cmake_finds_cuda_builds_for_the_target(real, program, lines):
    project = f"cmake_minimum_required(VERSION 3.20)\nproject(k C CXX)\n{lines}\n"
    put(real.folder / "k/CMakeLists.txt", project)
    put(real.folder / "k/k.cu", "#include <cublas_v2.h>\n__global__ void kernel() {}\n")
    real("add", "12.4", "-p", "env", "--gpu", "8.6,9.0")
    assert real.json("build", "k", "-p", "env")["libraries"]
    real("run", "-p", "env", "--", "sh", "-c", f"{program('cmake')} -S k -B out && {program('cmake')} --build out")
    assert (real.folder / "out/libk.so").exists()


@pytest.mark.parametrize("layout", ["targets", "flat"])
def test_what_the_machines_libstdcxx_lacks_is_linked_in(real, layout):
    """The brought GCC is newer than this libstdc++. A flat toolkit has GCC's own beside CUDA's."""
    system_gcc(real, "echo 99")
    real("add", "12.4", "-p", "env")
    if layout == "flat":
        flatten(real.folder / "env")
    older = forge.environment("libstdcxx11", "libstdcxx-ng=11") / "lib"
    link = real.folder / "env/opt/cudaenv/current/host/lib/libstdc++.so.6"
    link.unlink()
    link.symlink_to(older / "libstdc++.so.6")
    put(real.folder / "x.cu", KERNEL.replace("#include <Python.h>", "") + 'int main() { std::cout << "ran"; }')
    real("run", "-p", "env", "--", "nvcc", "x.cu")
    assert real.run("./a.out", env={"LD_LIBRARY_PATH": older}).stdout == "ran"
