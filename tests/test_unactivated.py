"""The env's Python, started with no activation."""

import json
import shutil
import sys
import sysconfig

import pytest

from tests.support import forge
from tests.support.packages import library, put
from tests.support.user import site, snapshot
from tests.test_links import supply

UV = [sys.executable, "-m", "uv", "-q"]
PYTHON = "venv/bin/python"
PROJECT = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\n'
MAPPED = "sorted({l.split('/')[-1].strip() for l in open('/proc/self/maps') if '/libcu' in l})"
PROBE = """
import os, subprocess, linked, opening
print(os.environ["CUDA_HOME"].split("/")[-1], subprocess.getoutput("nvcc").split()[4], linked.origin, opening.origin)
"""
WORKS = "12.4 12.4, toolkit 12 toolkit 12"
EXTENSION = """
#define Py_LIMITED_API 0x03080000
#include <Python.h>
#include <dlfcn.h>
const char *origin(void);
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME"};
PyObject *PyInit_NAME(void) {
    const char *(*function)(void) = FUNCTION;
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddStringConstant(module, "origin", function ? function() : "nothing");
    return module;
}
"""


def extension(folder, name, function, *flags):
    code = EXTENSION.replace("NAME", name).replace("FUNCTION", function)
    put(folder / f"{name}.abi3.so", library("", code, f"-I{sysconfig.get_path('include')}", *map(str, flags)))


def install_packages(user, prefix):
    """`linked` links cuFFT, and `opening` opens cuBLAS by name. Neither has an RPATH."""
    extension(site(prefix), "linked", "origin", supply(user.folder / "sdk/libcufft.so.11", "sdk"))
    extension(site(prefix), "opening", '({void *h = dlopen("libcublas.so.12", RTLD_NOW); h ? dlsym(h, "origin") : 0;})')
    put(user.folder / "probe.py", PROBE)


def said(user, code, *flags, **env):
    result = user.run(PYTHON, *flags, "-c", code, env=env)
    assert result.stderr == ""
    return result.stdout.strip()


@pytest.fixture
def prefix(user):
    """A venv whose packages were installed after the toolkit."""
    user("add", "12.4", "-p", user.venv())
    install_packages(user, user.folder / "venv")
    return user.folder / "venv"


def test_any_start_gets_the_toolkit_unless_it_is_turned_off(user, prefix):
    assert said(user, PROBE, CUDA_HOME="/usr/local/cuda") == said(user, PROBE, "-I") == WORKS
    nested = "import subprocess, sys; subprocess.run([sys.executable, 'probe.py'], check=True)"
    assert said(user, nested) == WORKS
    look = "import os, sys, opening; print(opening.origin, 'views/' in str(os.environ) + str(sys.meta_path))"
    assert said(user, look, CUDAENV_HOOKS="0") == "nothing False"
    assert "libcufft" in user.run(PYTHON, "-c", "import linked", env={"CUDAENV_HOOKS": "0"}, code=1).stderr


def test_a_library_is_loaded_only_with_its_package(user, prefix):
    code = f"import ctypes, importlib.util, json; importlib.util.find_spec('opening'); print({MAPPED})\n"
    assert said(user, code + f"import linked; print({MAPPED})") == "[]\n['libcufft.so.11']"
    modules = "import sys; print(sorted(sys.modules))"
    assert said(user, modules) == said(user, modules, CUDAENV_HOOKS="0")


def test_the_envs_own_copies_win(user, prefix):
    supply(site(prefix) / "nvidia/cublas/lib/libcublas.so.12", "wheel")
    private = supply(site(prefix) / "own.libs/libcufft.so.11", "private")
    extension(
        site(prefix),
        "own",
        '({if (!origin) dlopen("libcufft.so", 1); origin;})',
        private,
        "-Wl,-rpath,$ORIGIN/own.libs",
    )
    code = "import own, opening; print(own.origin, opening.origin)"
    assert said(user, code) == said(user, code, LD_LIBRARY_PATH=user.folder / "sdk") == "private wheel"
    worker = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import linked; print(linked.origin)'])"
    assert said(user, worker, LD_LIBRARY_PATH=user.folder / "sdk") == "toolkit 12"


def test_what_a_wheel_that_is_opened_later_links_is_the_envs_own_too(user, prefix):
    own = supply(site(prefix) / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "wheel")
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/"
    sparse = library("libcusparse.so.12", "", str(own), runpath + "../../nvjitlink/lib")
    put(site(prefix) / "nvidia/cusparse/lib/libcusparse.so.12", sparse)
    function = '({void *h = dlopen("libcusparse.so.12", RTLD_NOW); h ? dlsym(h, "origin") : 0;})'
    extension(site(prefix), "sparse", function, runpath + "nvidia/cusparse/lib")
    older = supply(user.folder / "older/libnvJitLink.so.12", "older").parent
    assert said(user, "import sparse; print(sparse.origin)", LD_LIBRARY_PATH=older) == "wheel"


def test_threads_that_open_a_library_at_once_all_find_it(user, prefix):
    code = "import ctypes, sys, concurrent.futures as f; sys.setswitchinterval(1e-6)\n"
    code += "print(len(list(f.ThreadPoolExecutor(8).map(ctypes.CDLL, ['libcublas.so.12'] * 8))))"
    assert [said(user, code) for _ in range(5)] == ["8"] * 5


def test_a_packages_own_libraries_are_followed(user, prefix):
    needs = supply(user.folder / "sdk/libcurand.so.10", "sdk")
    put(site(prefix) / "libprovider.so", library("libprovider.so", "", str(needs)))
    extension(
        site(prefix),
        "host",
        '({void *h = dlopen("libprovider.so", RTLD_NOW); h ? dlsym(h, "origin") : 0;})',
        "-Wl,-rpath,$ORIGIN",
    )
    assert said(user, "import host; print(host.origin)") == "toolkit 12"
    assert (
        said(user, f"import ctypes; ctypes.CDLL('{site(prefix)}/libprovider.so'); print({MAPPED})")
        == "['libcurand.so.10']"
    )


def test_a_folder_of_plugins_is_followed(user, prefix):
    put(
        site(prefix) / "codec/extensions/libjpeg.so.0",
        library("", "", str(supply(user.folder / "sdk/libnvjpeg.so.12", "sdk"))),
    )
    extension(site(prefix) / "codec", "core", 'dlopen("", 1) ? 0 : 0')
    assert said(user, "import codec.core; print('libnvjpeg' in open('/proc/self/maps').read())") == "True"


def test_cffi_and_find_library(user, real_variables, prefix):
    user.run(*UV, "pip", "install", "--python", prefix, "cffi", env=real_variables)
    code = "import cffi, ctypes.util; ffi = cffi.FFI(); ffi.cdef('char *origin();'); ffi.dlopen(None)\n"
    code += "print(ffi.string(ffi.dlopen('libcurand.so.10').origin()), *map(ctypes.util.find_library, ['nvjpeg', 'c', 'no']))"
    assert said(user, code) == "b'toolkit 12' libnvjpeg.so.12 libc.so.6 None"


def test_numbas_compiler_library_is_the_toolkits_unless_the_env_has_one(real):
    prefix = real.venv()
    real("add", "12.4")
    code = "import ctypes; ctypes.CDLL('libnvvm.so.4'); print({l.split()[-1] for l in open('/proc/self/maps') if 'libnvvm' in l})"
    assert "toolkits/12.4" in said(real, code)
    put(site(prefix) / "nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so", library("libnvvm.so.4"))
    assert "nvidia/cuda_nvcc" in said(real, code) and "toolkits" not in said(real, code)


def test_what_the_user_sets_after_activating_wins(user, prefix):
    script = (
        '. venv/bin/activate; export CUDA_HOME=/mine PATH="$PWD/sdk:$PATH" LD_LIBRARY_PATH="$PWD/sdk"; python probe.py'
    )
    put(user.folder / "sdk/nvcc", "#!/bin/sh\necho 1 2 3 4 mine")
    assert user.run("bash", "-c", script).stdout == "mine mine sdk toolkit 12\n"


def test_another_envs_activation_gives_way_and_its_python_gets_no_library_path(user, prefix):
    user("add", "11.8", "-p", user.venv("other"))
    assert user("run", "-p", "other", "--", PYTHON, "probe.py").stdout.strip() == WORKS
    assert said(user, "import os; print(os.environ.get('LD_LIBRARY_PATH'))") == "None"


def test_it_never_raises(user, prefix):
    root = prefix / "opt/cudaenv"
    put(site(prefix) / "broken.abi3.so", b"\x7fELF" + bytes(60))
    assert "ImportError" in user.run(PYTHON, "-c", "import broken", code=1).stderr.splitlines()[-1]
    user.run("sh", "-c", f"{PYTHON} -c 'import sys, linked; assert sys.stdin is None' <&-")
    for damage in (
        lambda: put(root / "libraries.py", "("),
        lambda: (root / "current").unlink(),
        lambda: put(root / "startup.py", "("),
        lambda: shutil.rmtree(root),
    ):
        damage()
        assert said(user, "import ctypes, opening; ctypes.CDLL(None); print(opening.origin)") == "nothing"


@pytest.mark.parametrize("version", ["3.8", "3.14"])
def test_the_oldest_and_a_new_python(real, version):
    python = forge.environment(f"python{version}", f"python={version}") / "bin/python"
    real.run(python, "-m", "venv", "--without-pip", "venv")
    real("add", "12.4", "--profile", "needed")
    install_packages(real, real.folder / "venv")
    supply(site(real.folder / "venv") / "nvidia/cublas/lib/libcublas.so.12", "wheel")
    code = "import opening, ctypes; ctypes.CDLL('libcublas.so.12'); print(opening.origin)"
    assert said(real, code, "-W", "error") == "wheel"


def test_uv_run(user, wheel_folder):
    put(user.folder / "pyproject.toml", PROJECT)
    user.env.update(UV_OFFLINE="1", UV_PYTHON=sys.executable)
    user.run(*UV, "sync")
    pristine = snapshot(user.folder / ".venv/bin")
    user("add", "11.8")
    older = put(user.folder / "older.env", user("env", "--format", "dotenv").stdout)
    user("add", "12.4")
    install_packages(user, user.folder / ".venv")
    for words in (["probe.py"], ["--with", next(wheel_folder.glob("numpy*")), "python", "probe.py"]):
        assert user.run(*UV, "run", *words).stdout.strip() == WORKS
    assert "release 12.4" in user.run(*UV, "run", "nvcc").stdout
    both = "echo $CUDA_HOME; nvcc"
    for words in (["sh", "-c", both], ["python", "-c", f"import os; os.system('{both}')"]):
        assert (
            "views/11.8\nCuda compilation tools, release 11.8"
            in user.run(*UV, "run", "--env-file", older, *words).stdout
        )
    put(user.folder / "sdk/nvcc", "#!/bin/sh\necho system")
    off = {"CUDAENV_HOOKS": "0", "PATH": f"{user.folder}/sdk:{user.env['PATH']}"}
    assert user.run(*UV, "run", "nvcc", env=off).stdout == "system\n"
    user("remove", "--all")
    assert snapshot(user.folder / ".venv/bin") == pristine


def test_a_venvs_own_nvcc_stays(user):
    mine = put(user.venv() / "bin/nvcc", "mine")
    user("add", "12.4")
    user("remove", "--all")
    assert mine.read_text() == "mine"


def test_two_venvs_links_do_not_call_each_other_for_ever(user, prefix):
    user("add", "11.8", "-p", user.venv("other"))
    put(user.folder / "sdk/nvcc", "#!/bin/sh\necho system")
    env = {"CUDAENV_HOOKS": "0", "PATH": f"{prefix}/bin:{user.folder}/other/bin:{user.folder}/sdk:/usr/bin"}
    assert user.run("timeout", "5", "nvcc", env=env).stdout == "system\n"


def test_poetry_run(user, poetry):
    put(user.folder / "pyproject.toml", PROJECT + "[tool.poetry]\npackage-mode = false\n")
    user.run(poetry, "env", "use", sys.executable, env={"POETRY_VIRTUALENVS_OPTIONS_NO_PIP": "1"})
    install_packages(user, user.folder / user.json("add", "12.4")["prefix"])
    assert user.run(poetry, "run", "python", "probe.py").stdout.strip() == WORKS
    assert "release 12.4" in user.run(poetry, "run", "nvcc").stdout


def test_pixi_run(user, real_variables, pixi):
    workspace = '[workspace]\nname = "p"\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
    put(user.folder / "pixi.toml", workspace + '[dependencies]\npython = "3.12.*"\n')
    user.run(pixi, "install", env=real_variables)
    prefix = user.folder / user.json("add", "12.4")["prefix"]
    install_packages(user, prefix)
    for start in ([pixi, "run", "--frozen", "python"], [prefix / "bin/python"]):
        assert user.run(*start, "probe.py", env=real_variables).stdout.strip() == WORKS


def test_a_jupyter_kernel(user, real_variables, prefix):
    user.run(*UV, "pip", "install", "--python", prefix, "ipykernel", "nbclient", env=real_variables)
    user.run(PYTHON, "-m", "ipykernel", "install", "--user", "--name", "project")
    cell = {"cell_type": "code", "id": "a", "source": PROBE, "metadata": {}, "outputs": [], "execution_count": None}
    notebook = put(
        user.folder / "n.ipynb", json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]})
    )
    # The client stands for a server in another env, so its own start-up hook must not run.
    client = f"import sys; sys.path.append('{site(prefix)}'); from nbclient.cli import main; main()"
    user.run(sys.executable, "-S", "-c", client, "--kernel_name=project", "--inplace", notebook)
    assert "".join(json.loads(notebook.read_text())["cells"][0]["outputs"][0]["text"]).strip() == WORKS
