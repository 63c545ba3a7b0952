"""What `doctor` makes of packages that no list has, from their binaries and metadata, and how `--fix` supplies it."""

import os
import shlex
from pathlib import Path

import pytest

from tests.support import standins
from tests.support.packages import archive, channel, library, put, record
from tests.support.torch_layout import RUNPATH, shared
from tests.support.user import CUDAENV, site

TARGET = ("--gpu", "8.6", "--driver", "550.54")


def own(root, name, paths, version="1.0", requires=()):
    """Make these files those of an installed distribution."""
    record = "".join(f"{path.relative_to(root)},,\n" for path in paths)
    metadata = standins.distribution(root.parents[2], name, version, record) / "METADATA"
    put(metadata, metadata.read_text() + "".join(f"Requires-Dist: {text}\n" for text in requires))


def opener(path, *names, kernels=True):
    """A library whose `use` opens the first of `names` that it can, as CTranslate2 opens cuBLAS."""
    calls = " || ".join(f'dlopen("{name}", 1)' for name in names)
    code = f"void *dlopen(const char *, int); int use() {{ return {calls} || 0; }}"
    return shared(path, code + (standins.device_code(80) if kernels else ""))


def works(user, path):
    code = f"import ctypes, sys; sys.exit(not ctypes.CDLL('{path}').use())"
    return [
        user.run(*start, "-c", code, code=None).returncode == 0
        for start in (["venv/bin/python"], ["venv/etc/cudaenv/run", "python"])
        if os.path.exists(user.folder / start[0])
    ]


def errors(user, *words):
    return [found for found in user.json("doctor", *words, code=None)["findings"] if found["severity"] == "error"]


@pytest.mark.parametrize(
    ("soname", "fault", "fetched"),
    [
        ("libcusparse.so.12", "runtime-lib-missing", ""),
        ("libcufft.so.11", "runtime-lib-missing", "libcufft-11"),
        ("libcufft.so.10", "wrong-cuda-major", "libcufft-10"),
    ],
)
def test_a_name_that_a_private_library_opens_later_is_supplied(user, packages, server, soname, fault, fetched):
    engine = opener(packages / "speech.libs/libengine-0123abcd.so.4.4.0", soname)
    own(packages, "fast_speech", [engine])
    assert works(user, engine) == [False]
    [finding] = errors(user, *TARGET)
    assert finding["id"] == fault and finding["message"].startswith("fast-speech ")
    assert "select CUDA 11" not in user(*finding["command"][1:], "--dry-run", code=1).stdout
    user(*finding["command"][1:])
    assert works(user, engine) == [True, True] and errors(user, *TARGET) == []
    assert [os.path.basename(path)[:11] for path in server.downloads()] == ([fetched] if fetched else [])
    assert (user.folder / "venv/opt/cudaenv/current/version").read_text() == "12.4\n"
    assert not list(user.folder.glob("venv/opt/cudaenv/current/run/*/libcufft.so")) or soname == "libcufft.so.11"


def test_another_major_survives_sync_and_goes_with_undo(user, packages):
    engine = opener(packages / "speech/libengine.so", "libcufft.so.10")
    user("doctor", "--fix", *TARGET)
    user("lock")
    user("sync", "--locked", "-p", "copy")
    assert list(user.folder.glob("copy/opt/cudaenv/current/run/5-toolkit/libcufft.so.10"))
    user("undo", "-p", "venv")
    while (user.folder / "venv/etc/cudaenv/run").exists():
        user("undo", "-p", "venv")
    assert works(user, engine) == [False]


def test_without_torch_the_binary_picks_the_major_and_needed_supplies_it(user):
    engine = opener(site(user.venv()) / "speech/libengine.so", "libcublas.so.12")
    assert "runtime-lib-missing" in user.findings(severity="warning") and errors(user) == []
    assert [found["id"] for found in errors(user, "--gpu", "8.6", "--driver", "470.82")] == ["driver-too-old"]
    user("doctor", "--fix", "--gpu", "8.6", "--driver", "580.65")
    assert works(user, engine) == [True, True]
    user("remove", "--all")
    user("add", "12.4", "--profile", "needed")
    assert works(user, engine) == [True, True]


def test_a_package_is_judged_without_torch_unless_it_links_torch(user, packages):
    sparse, c10 = packages / "nvidia/cusparse/lib/libcusparse.so.12", packages / "torch/lib/libc10.so"
    shared(packages / "with_torch/_C.so", "", sparse, c10)
    assert errors(user) == []
    shared(packages / "alone/capi/deep/provider.so", "", sparse)
    assert [found["message"].split()[0] for found in errors(user)] == ["alone"]


def test_what_a_package_can_do_without_is_no_error(user, packages, tmp_path):
    def linking(path, soname):
        return shared(packages / path, "", shared(tmp_path / soname))

    opener(packages / "video/libcodec.so", "libcublas.so.12", kernels=False)
    opener(packages / "boost/libboost.so", "libnccl.so.2")
    opener(packages / "either/libeither.so", "libcublas.so.11", "libcublas.so.12")
    user.env["LD_LIBRARY_PATH"] = shared(tmp_path / "system/libcublas.so.12").parent
    linking("variants/cuda11.so", "libcublas.so.11"), linking("variants/cuda12.so", "libcublas.so.12")
    linking("arrays/a.so", "libcublas.so.12"), linking("arrays/b.so", "libcublas.so.12")
    linking("arrays/dnn.so", "libcudnn.so.8"), linking("arrays/tests/check.so", "libcufft.so.11")
    own(packages, "preloader", [linking("preloader/x.so", "libcusparse.so.12")], requires=["nvidia-cusparse-cu12"])
    standins.distribution(user.folder / "venv", "nvidia_cusparse_cu12", "12.3")
    assert errors(user, *TARGET) == []


@pytest.mark.parametrize("cause", ["symbol", "major", "pin"])
def test_a_finding_names_the_distribution_once_and_no_file_name_reaches_pip(user, packages, tmp_path, cause):
    code = "void _ZN3c103oldEv(); void f() { _ZN3c103oldEv(); }" * (cause == "symbol")
    links = [packages / "torch/lib/libc10.so", *([shared(tmp_path / "libcudart.so.11.0")] * (cause == "major"))]
    paths = [shared(packages / name, code, *links) for name in ("exllama_kernels.so", "gptq_cuda_64.so", "torio/x.so")]
    own(packages, "auto_gptq", paths[:2], requires=["torch==2.4.1"] * (cause == "pin"))
    own(packages, "torchaudio", paths[2:], requires=["torch (==2.4.1)"] * (cause == "pin"))
    other, companion = sorted(errors(user), key=lambda found: found["message"])
    assert other["message"].startswith("auto-gptq ") and other["command"] is None and "pip" not in other["fix"]
    assert companion["command"] == ["cudaenv", "doctor", "--fix"]
    assert companion["fix"] == shlex.join(companion["command"])


def test_a_plugin_for_another_torch_is_no_error_in_a_package_that_does_not_need_torch(user, packages):
    code = "void _ZN3c103oldEv(); void f() { _ZN3c103oldEv(); }"
    own(packages, "mesh3d", [shared(packages / "mesh3d/mesh_torch_ops.so", code, packages / "torch/lib/libc10.so")])
    assert errors(user) == [] and "ext-abi-mismatch" in user.findings(severity="warning")


def test_an_env_that_compiles_nothing_hears_nothing_of_the_systems_nvcc(user, tmp_path):
    user.venv()
    put(tmp_path / "cuda/bin/nvcc", "#!/bin/sh\necho release 13.0, V13.0.1\n")
    assert user.findings(*TARGET, severity="warning", env={"CUDA_HOME": tmp_path / "cuda"}) == []


def test_a_repair_whose_library_does_not_load_is_taken_back(user, packages):
    broken = library("libcufft.so.11", "extern int absent; int *uses = &absent;")
    put(packages / "nvidia/cufft/lib/libcufft.so.11", broken)
    opener(packages / "speech/libengine.so", "libcufft.so.11")
    assert "absent" in user.error("doctor", "--fix")["cause"]
    assert not (user.folder / "venv/etc/cudaenv/run").exists()


def test_a_plugin_that_composes_names_gets_its_majors_libraries_and_no_foreign_partner(user, packages, tmp_path):
    (packages / "torch/lib/libtorch_cuda.so").unlink()
    plugin = shared(packages / "jax_cuda12_plugin/_versions.so", "", "-Wl,-rpath,$ORIGIN/../nvidia/cusparse/lib")
    own(packages, "jax_cuda12_plugin", [plugin])
    finding = errors(user, *TARGET)[0]
    assert finding["message"].startswith("jax-cuda12-plugin needs libcudart.so.12")
    env = {"LD_LIBRARY_PATH": shared(tmp_path / "older/libnvJitLink.so.12").parent}
    assert "shadowed-lib" in user.findings(*TARGET, env=env)


@pytest.mark.parametrize(("soname", "count"), [("libcusparse.so.12", 0), ("libcufft.so.10", 1), ("libcufft.so.11", 1)])
def test_the_command_for_a_log_supplies_that_very_file(user, packages, server, soname, count):
    engine = opener(user.folder / "libengine.so", soname)
    log = f"OSError: {soname}: cannot open shared object file: No such file or directory"
    [finding] = user.json("explain", input=log)["findings"]
    assert finding["fix"] == f"cudaenv add --profile needed --with {soname}" and works(user, engine) == [False]
    user(*finding["command"][1:])
    assert works(user, engine) == [True, True] and len(server.downloads()) == count


def test_two_cudnn_majors_that_are_both_absent_are_both_supplied(user, editable):
    entries = [record("cudnn", version, ["cuda-version >=12,<13"]) for version in ("8.9.7", "9.1.0")]
    channel(editable.root / "conda-forge", [(entry, archive(entry, cudnn_files(entry))) for entry in entries], True)
    root = site(user.venv())
    old, new = (opener(user.folder / f"lib{major}.so", f"libcudnn.so.{major}") for major in (8, 9))
    for major in (8, 9):
        shared(root / f"speech{major}/libengine.so", "", shared(user.folder / f"sdk/libcudnn.so.{major}"))
    user("add", "12.4", "--profile", "runtime")
    assert works(user, old) == works(user, new) == [False, False]
    user("doctor", "--fix", *TARGET)
    assert works(user, old) == works(user, new) == [True, True]
    assert (user.folder / "venv/opt/cudaenv/current/version").read_text() == "12.4\n"
    user("remove", "--all")
    user("add", "12.4", "--profile", "needed")
    assert works(user, old) == works(user, new) == [True, True]
    user("lock")
    user("remove", "--all")
    (user.folder / "cudaenv.lock").unlink()
    user("sync")
    assert works(user, old) == works(user, new) == [True, True]


def test_a_package_on_nvidias_bindings_needs_what_its_extra_lists(user):
    root = site(user.venv())
    own(root, "cuda_bindings", [], "12.9.1")
    extras = ['cuda-toolkit[cublas]==12.*; extra == "cu12"', 'cuda-toolkit[cufft]==13.*; extra == "cu13"']
    own(root, "kernels", [], requires=extras)
    engine = opener(user.folder / "libengine.so", "libcublas.so.12")
    assert [one["message"] for one in errors(user, *TARGET)] == [
        "kernels needs libcublas.so.12, which cannot be found."
    ]
    user("doctor", "--fix", *TARGET)
    assert works(user, engine) == [True, True]


@pytest.mark.parametrize(
    "asked",
    ['cuda = "12.1"\nprofile = "runtime"', 'cuda = "11.8"\nprofile = "runtime"', 'cuda = "12.4.0"\nprofile = "dev"'],
)
@pytest.mark.parametrize("held", [[], ["12.4"]])
def test_a_repair_leaves_a_project_file_that_is_not_synced_yet(user, asked, held):
    prefix = user.venv()
    if held:
        user("add", *held, "--profile", "needed")
    engine = opener(site(prefix) / "speech/libengine.so", "libcublas.so.12")
    project = put(user.folder / "cudaenv.toml", f"format = 1\n{asked}\n")
    user("lock")
    before = project.read_text(), (user.folder / "cudaenv.lock").read_text()
    assert "cudaenv sync" in user("doctor", "--fix", *TARGET).stderr and works(user, engine) == [True, True]
    assert (project.read_text(), (user.folder / "cudaenv.lock").read_text()) == before


def test_a_repair_keeps_the_projects_patch_release(user):
    opener(site(user.venv()) / "speech/libengine.so", "libcublas.so.12")
    project = put(user.folder / "cudaenv.toml", 'format = 1\ncuda = "12.4.0"\nprofile = "needed"\n')
    user("doctor", "--fix", *TARGET)
    assert 'cuda = "12.4.0"' in project.read_text()


def test_a_package_with_a_binary_for_each_major_gets_only_the_one_that_runs(user, tmp_path):
    root = site(user.venv())
    for major in (12, 13):
        shared(root / f"speech/cu{major}/libengine.so", "", shared(tmp_path / f"libcublas.so.{major}"))
    assert [one["cuda"][:2] for one in user.json("doctor", "--fix", *TARGET)["repairs"]] == ["12"]


def test_code_of_a_cuda_that_the_driver_cannot_run_is_named(user):
    root = site(user.venv())
    ptx_9 = standins.device_code(75).replace("0x10002, 64, 0, 0, 0, 0, 0,", "0x10001, 64, 0, 0, 0, 0, 0x90000,")
    own(root, "physics", [shared(root / "physics/libengine.so", ptx_9)])
    assert "physics is built for CUDA 13" in user("doctor", *TARGET).stdout
    own(root, "cuda_bindings", [], "13.0.1")
    assert errors(user, *TARGET)[0]["message"].startswith("cuda-bindings 13.0.1 is for CUDA 13")
    assert "driver-too-old" not in user("doctor", "--gpu", "8.6", "--driver", "580.65").stdout


def test_an_absent_wheel_that_a_package_looks_up_is_an_error(user):
    root = site(user.venv())
    code = put(root / "search/__init__.py", "import importlib.metadata as m; m.version('nvidia-cublas-cu12')")
    own(root, "search", [code, opener(root / "search/libengine.so", "libm.so.6")], requires=["nvidia-cublas-cu12>=12"])
    assert [finding["id"] for finding in errors(user, *TARGET)] == ["package-missing"]


def test_a_repair_keeps_to_the_projects_version(user):
    opener(site(user.venv()) / "speech/libengine.so", "libcublas.so.12")
    project = put(user.folder / "cudaenv.toml", 'format = 1\ncuda = "12.6"\nprofile = "needed"\n')
    before = project.read_text()
    assert user.json("doctor", "--fix", *TARGET)["repairs"][0]["cuda"] == "12.6"
    assert project.read_text().startswith(before)


@pytest.mark.parametrize("named", [[], ["12.5"]])
def test_a_minor_that_the_channel_lacks_gives_way_only_if_cudaenv_chose_it(user, named):
    forge = ("--channel", "conda-forge", "--gpu", "8.6", "--driver", "555.42")
    assert user.json("add", "12", "--profile", "needed", *forge, "-p", user.venv())["cuda"] == "12.5"
    user("add", *named, "--profile", "needed", *forge)
    engine = opener(site(user.folder / "venv") / "speech/libengine.so", "libcublas.so.12")
    if named:
        assert user.error("doctor", "--fix", *forge)["message"].startswith("conda-forge has no CUDA 12.5")
        assert (user.folder / "venv/opt/cudaenv/current/version").read_text() == "12.5\n"
        user("add", "12.1", "--profile", "needed", *forge)
    user("doctor", "--fix", *forge)
    assert works(user, engine) == [True, True]


def test_growing_the_toolkit_of_another_major_keeps_its_libraries_in_reach(user, packages):
    engine = opener(packages / "speech/libengine.so", "libcufft.so.10")
    user("doctor", "--fix", *TARGET)
    user("add", "11.8", "--profile", "runtime", "--no-optimizer")
    user("use", "12.4")
    assert works(user, engine) == [True, True]


def cudnn_files(entry):
    soname = f"libcudnn.so.{entry['version'][0]}"
    return {f"lib/{soname}": library(soname)}


def tensorflow(root, cuda="12.4", runpath="$ORIGIN"):
    put(root / "tensorflow/__init__.py", "")
    info = f"info = OrderedDict([('cuda_version', '{cuda}'), ('cudnn_version', '9')])"
    put(root / "tensorflow/python/platform/build_info.py", info)
    shared(root / "tensorflow/libtensorflow_framework.so.2", "", RUNPATH + runpath)
    for name in ("cudart.so.12", "cublas.so.12", "cufft.so.11", "curand.so.10", "cusolver.so.11", "cusparse.so.12"):
        shared(root / f"nvidia/all/lib/lib{name}")
    shared(root / "nvidia/all/lib/libcudnn.so.9"), shared(root / "nvidia/all/lib/libcupti.so.12")


def system_ptxas(user, release):
    ptxas = put(user.folder / "system/bin/ptxas", f"#!/bin/sh\necho release {release}, V\n")
    user.env["PATH"] = f"{ptxas.parent}:{user.env['PATH']}"


def test_tensorflow_needs_a_way_to_the_wheels_that_it_has(user):
    root = site(user.venv())
    put(root / "nvidia/cuda_nvcc/bin/ptxas", ""), put(root / "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc", "")
    tensorflow(root, runpath="$ORIGIN/../nvidia/all/lib")
    assert user.findings(*TARGET) == []
    tensorflow(root)
    assert user.findings(*TARGET) == ["runtime-lib-missing"]


@pytest.mark.parametrize("words", [("doctor", "--fix"), ("add", "--profile", "needed")])
def test_xla_gets_a_ptxas_and_libdevice_that_fit(user, words):
    prefix = user.venv("my env")
    tensorflow(site(prefix), runpath="$ORIGIN/../nvidia/all/lib")
    system_ptxas(user, "13.0")
    assert user.findings("-p", prefix, *TARGET) == ["nvcc-missing"]
    user(*words, "-p", prefix, *TARGET)
    assert user.findings("-p", prefix) == [] == user.findings("-p", prefix, severity="warning")

    def flags(**env):
        code = "import os, tensorflow; print(os.environ['XLA_FLAGS'])"
        return shlex.split(user.run(prefix / "bin/python", "-c", code, env=env).stdout)

    own, given = flags(XLA_FLAGS="--xla_dump_to=x")
    folder = Path(given.removeprefix("--xla_gpu_cuda_data_dir="))
    assert own == "--xla_dump_to=x" and (folder / "nvvm/libdevice/libdevice.10.bc").exists()
    assert "release 12.4" in user.run(folder / "bin/ptxas").stdout
    assert flags(XLA_FLAGS='--xla_gpu_cuda_data_dir="/parent/opt/cudaenv/views/11.8"') == [given]
    assert flags(XLA_FLAGS="--xla_gpu_cuda_data_dir=/mine") == ["--xla_gpu_cuda_data_dir=/mine"]


def test_a_chosen_minor_that_the_channel_lacks_gives_way_to_a_neighbour(user):
    tensorflow(site(user.venv()), "12.5")
    assert user.error("add", "12.5", "--channel", "conda-forge")["code"] == "unavailable"
    assert user.json("add", "--channel", "conda-forge")["cuda"] == "12.9"


def test_the_lower_limit_in_a_plugins_metadata_counts(user):
    own(site(user.venv()), "jax_cuda12_plugin", [], requires=['nvidia-cuda-nvcc-cu12>=12.6.85; extra == "with-cuda"'])
    assert (
        user.json("add", "--dry-run", "--channel", "conda-forge", "--gpu", "8.6", "--driver", "530.30")["cuda"]
        == "12.9"
    )


@pytest.mark.parametrize(("release", "expected"), [("0.16.4", ["nvcc-missing"]), ("0.14.0", [])])
def test_a_deepspeed_that_runs_nvcc_at_import_needs_one(user, packages, release, expected):
    standins.distribution(user.folder / "venv", "deepspeed", release)
    assert user.findings(*TARGET, env={"CUDA_HOME": user.folder}) == expected


def test_paddle_gets_plain_names_of_its_own_cuda(user):
    root = site(user.venv())
    put(root / "paddle/__init__.py", "")
    put(root / "paddle/version/__init__.py", "cuda_version = '11.8'\ncudnn_version = '8.6.0'\n")
    engine = opener(user.folder / "libengine.so", "libcudnn.so")
    assert user.findings(*TARGET) == ["runtime-lib-missing"] and works(user, engine) == [False]
    user("doctor", "--fix", *TARGET)
    assert works(user, engine) == [True, True]
    assert (user.folder / "venv/opt/cudaenv/current/version").read_text().startswith("11.")


def test_tensorflows_own_ptxas_comes_before_an_unfit_one_on_the_path(user):
    root = site(user.venv())
    own = put(root / "nvidia/cuda_nvcc/bin/ptxas", "#!/bin/sh\n")
    put(root / "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc", "")
    tensorflow(root, runpath="$ORIGIN/../nvidia/all/lib")
    system_ptxas(user, "13.0")
    assert user.findings(*TARGET, severity="warning") == ["nvcc-mismatch"]
    user("doctor", "--fix", *TARGET)
    assert user.findings(*TARGET, severity="warning") == []
    assert (
        user.run("venv/bin/python", "-c", "import tensorflow, shutil; print(shutil.which('ptxas'))").stdout
        == f"{own}\n"
    )


def test_an_absent_wheel_that_a_package_requires_is_named(user, packages):
    own(packages, "search", [opener(packages / "search/lib.so", "libnccl.so.2")], requires=["nvidia-cublas-cu12>=12.1"])
    [finding] = [one for one in user.json("doctor")["findings"] if one["id"] == "package-missing"]
    assert finding["command"][-1] == "nvidia-cublas-cu12>=12.1"


@pytest.mark.parametrize("names", [("libcublas.so.13", "libcublas.so.12"), ("libcublas.so",)])
def test_a_program_that_takes_any_major_gets_one_that_runs(user, names):
    user.venv()
    code = f"import ctypes, sys; sys.exit(not ctypes.CDLL('{opener(user.folder / 'libany.so', *names)}').use())"
    user("doctor", "--fix", *TARGET, "--", "python", "-c", code)
    assert (user.folder / "venv/opt/cudaenv/current/version").read_text().startswith("12.")


@pytest.mark.parametrize("size", [0, 3000])
def test_a_library_that_was_cut_short_names_its_distribution(user, packages, size):
    path = packages / "nvidia/cusparse/lib/libcusparse.so.12"
    own(packages, "nvidia_cusparse_cu12", [path], "12.3")
    os.truncate(path, size)
    [finding] = errors(user)
    assert finding["id"] == "file-damaged" and "nvidia-cusparse-cu12 12.3" in finding["message"]


def test_supplying_a_file_does_not_shrink_the_toolkit(user, packages):
    user("add", "--no-optimizer")
    assert user.json("add", "--profile", "needed", "--with", "libcufft.so.11")["profile"] == "dev"


def test_a_folder_that_cannot_be_read_is_passed_over(user, packages, program):
    opener(packages / "speech/libengine.so", "libcufft.so.11")
    (packages / "speech/private").mkdir(mode=0)
    without_privilege = [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    result = user.run(*without_privilege, *CUDAENV, "doctor", code=1)
    (packages / "speech/private").rmdir()
    assert "speech needs libcufft.so.11" in result.stdout
