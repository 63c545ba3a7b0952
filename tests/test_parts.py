"""`add --with PART`: on the replica of the labels, and with conda-forge's real packages and real compilers."""

import json
import re

import pytest

from cudaenv.errors import UsageError
from cudaenv.model import parts
from cudaenv.model.desired import parse_extras
from tests.support import replica
from tests.support.packages import put, record
from tests.test_labels import installed, versions

ADD = ("add", "-p", "env", "--no-optimizer")


def home(user):
    return user.folder / "env/opt/cudaenv/current"


def advice(user, failed):
    """The words after `cudaenv` in what `explain` says of a failed command."""
    return user.json("explain", input=failed.stdout + failed.stderr)["findings"][0]["command"][1:]


@pytest.mark.parametrize(
    ("words", "specs"),
    [
        (["CUPTI", "cuda-cupti", "libcupti.so.12"], ["cupti"]),
        (["libnpp-static, npp_static", "cuda-libraries-static"], ["npp-static", "static"]),
        (["compute-sanitizer", "nsight-compute", "cuda-nsight"], ["nsight", "nsight-eclipse", "sanitizer"]),
        (["libnvJitLink.so.12", "libcufft.so.11", "libcublas_static.a"], ["cublas-static", "cufft", "nvjitlink"]),
        (["cupti.h", "libcusparse-dev", "libnvrtc.so"], ["cupti-dev", "cusparse-dev", "nvrtc-dev"]),
        (["cudnn", "libcudnn_ops_infer.so.8", "libnccl.so.2"], ["cudnn=8", "nccl"]),
        (["cudnn9", "NCCL == 2.21"], ["cudnn=9", "nccl=2.21"]),
    ],
)
def test_every_spelling_has_one_stored_form(words, specs):
    assert parse_extras(words, (12, 4)) == parse_extras(parse_extras(words), (12, 4)) == specs
    assert parse_extras(specs) == specs


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("cuptti", "did you mean 'cupti'"),
        ("tensorrt", "nsight, "),
        ("cupti=12", "cupti takes none"),
        ("cudnn>=8", "no valid version"),
        ("cudnn=", "no valid version"),
        ("cupti,", "empty"),
        ("=", "not a part"),
        ("libcublas.so.11", "belongs to CUDA 11"),
        ("libcublas.so.99", "--with cublas"),
        ("libnvrtc-builtins.so.12.1", "not a library of CUDA 12.4"),
        ("libssl.so.3", "not a library of CUDA"),
    ],
)
def test_a_wrong_name_is_explained(word, said):
    with pytest.raises(UsageError) as raised:
        parse_extras([word], (12, 4))
    assert said in f"{raised.value.message} {raised.value.hint}"


def test_every_package_of_the_labels_can_be_named():
    names = {entry["name"] for label in ("11.3.0", "11.8.0", "12.4.0") for entry in replica.LABELS[f"cuda-{label}"]}
    profiles = {"cuda", "cuda-toolkit", "cuda-runtime", "cuda-compiler", "cuda-libraries", "cuda-libraries-dev"}
    assert {name for name in names if not parts.of_package(name)} == profiles
    assert {need for part in parts.known().values() for need in part.needs} <= parts.known().keys()


@pytest.mark.parametrize("version", ["11.3.0", "11.8.0", "12.4.0", "12.6.2"])
def test_parts_come_from_the_labels_of_every_era(user, server, version):
    user(*ADD, version, "--with", "cupti,gdb")
    assert (home(user) / "include/cupti.h").exists()
    assert (home(user) / "extras/CUPTI/include/cupti.h").exists()
    assert (home(user) / "extras/CUPTI/lib64/libcupti.so").exists()
    assert user("run", "-p", "env", "--", "cuda-gdb").stdout.startswith(f"cuda-gdb {version[:-2]}.")
    labels = {path.split("/")[3] for path in server.downloads() if re.search("cupti|gdb", path)}
    assert labels == {f"cuda-{version}"}


def test_static_libraries_are_fetched_only_where_they_are_apart(user, server):
    user(*ADD, "11.8")
    before = server.downloads()
    user(*ADD, "11.8", "--with", "static")
    assert server.downloads() == before and (home(user) / "lib64/libcublas_static.a").exists()

    user(*ADD, "12.4.0")
    assert not (home(user) / "lib64/libcublas_static.a").exists()
    before = set(versions(user, "12.4"))
    user(*ADD, "12.4", "--with", "libcusolver-static")
    assert set(versions(user, "12.4")) - before == {f"libcu{name}-static" for name in ("blas", "solver", "sparse")}
    assert "warning" not in user(*ADD, "12.4", "--with", "static").stderr
    assert {"libnpp-static", "cuda-nvrtc-static"} <= set(versions(user, "12.4"))
    assert (home(user) / "lib64/libcublas_static.a").exists()


def test_a_part_alone_brings_what_it_loads_and_headers_only_on_request(user):
    user(*ADD, "12.4.0", "--profile", "needed", "--with", "libcusolver.so.11", "--with", "nsight")
    assert set(versions(user, "12.4")) == {"libcusolver", "libcublas", "libcusparse", "libnvjitlink", "nsight-compute"}
    for name in ("ncu", "nsys"):
        assert user("run", "-p", "env", "--", name).stdout.startswith("nsight-compute")
    user(*ADD, "11.8", "--profile", "runtime", "--with", "cusparse-dev")
    assert {"cusparse.h", "cuda_runtime.h"} == {path.name for path in (home(user) / "include").iterdir()}


def test_what_a_release_lacks_is_refused_and_what_it_holds_is_free(user, server):
    assert "has no nvjitlink" in user.error(*ADD, "11.8", "--with", "nvjitlink")["message"]
    assert "has no cupti" in user.error(*ADD, "12.1", "--channel", "conda-forge", "--with", "cupti")["message"]
    assert user.error(*ADD, "12.4", "--with", "libcublas.so.11", code=2)["code"] == "bad-extra"
    assert not server.downloads()
    user(*ADD, "11.8", "--channel", "conda-forge", "--profile", "needed", "--with", "cupti")
    before = server.downloads()
    user(*ADD, "11.8", "--profile", "runtime", "--with", "npp")
    assert server.downloads() == before and "cudatoolkit" in versions(user, "11.8")
    assert "--channel nvidia" in user.error(*ADD, "11.8", "--with", "static")["hint"]


def test_a_part_on_a_mirror_of_many_releases_is_the_toolkits_own(user, editable):
    entries = [*replica.LABELS["cuda-11.8.0"], *replica.LABELS["cuda-12.4.0"]]
    replica.publish(editable.root / "mirror", entries, "11.8", False)
    add = (*ADD, "11.8", "--channel", f"{editable.url}/mirror", "--profile", "needed", "--with")
    user(*add, "nsight,gdb,cusparse,cublas-static")
    own = {entry["name"]: entry["version"] for entry in replica.LABELS["cuda-11.8.0"]}
    found = {p["name"]: p["version"] for p in installed(user, "11.8") if p["channel"] != "conda-forge"}
    assert found.items() <= own.items() and {"nsight-compute", "libcublas-dev", "libcusparse"} <= found.keys()
    assert "has no nvjitlink" in user.error(*add, "nvjitlink")["message"]


def test_a_new_part_moves_nothing_else(user, editable):
    user.env["CONDA_LOCAL_REPODATA_TTL"] = "0"
    labels = editable.root / "nvidia/label"
    (labels / "cuda-12.4.1").rename(labels / "later")
    user(*ADD, "12.4", "--with", "cudnn")
    before = installed(user, "12.4")
    (labels / "later").rename(labels / "cuda-12.4.1")
    newer = [record("cudnn", "9.1.0"), record("cudnn", "9.9.0"), record("nccl", "2.22.3")]
    compilers = [record("gxx_impl_linux-64", "12.4", ["sysroot_linux-64"]), record("sysroot_linux-64", "2.17")]
    replica.publish(editable.root / "conda-forge", newer + compilers, "12.1", True, sha256=True)
    assert user.json("add", "12.4", "-p", "other", "--dry-run")["version"] == "12.4.1"
    assert user.json(*ADD, "12.4", "--with", "cupti,nccl")["version"] == "12.4.0"
    added = versions(user, "12.4").items() - {(package["name"], package["version"]) for package in before}
    assert added == {("cuda-cupti", "12.4.99"), ("nccl", "2.22.3")}
    put(user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = "12.4"\nextras = ["cudnn", "gdb"]\n')
    user("sync", env={"CUDAENV_CHANNEL": None})
    added = versions(user, "12.4").items() - {(package["name"], package["version"]) for package in before}
    assert added == {("cuda-gdb", "12.4.99")}


def test_parts_go_through_the_project_files_and_undo(user):
    put(user.folder / "cudaenv.toml", 'prefix = "env"\ncuda = "12.4.0"\nextras = ["CUDA-GDB", "libcublas.so.12"]\n')
    user("sync")
    user("add", "--with", "cuda-cupti")
    user("lock")
    [held] = user.json("list")["toolkits"]
    assert held["extras"] == ["cublas", "cupti", "gdb"]
    user("sync", "--locked", "-p", "copy")
    assert (user.folder / "copy/opt/cudaenv/current/extras/CUPTI/include/cupti.h").exists()
    user("undo", "-p", "env")
    assert not (home(user) / "extras").exists() and (home(user) / "bin/cuda-gdb").exists()
    assert "cupti" not in (user.folder / "cudaenv.toml").read_text()


def test_dev_has_the_headers_that_a_metapackage_omits(user, editable):
    omitted = ("libcusolver-dev", "libcusparse-dev")
    entries = json.loads(json.dumps(replica.LABELS["cuda-11.8.0"]).replace("11.8.", "11.6."))
    meta = next(entry for entry in entries if entry["name"] == "cuda-libraries-dev")
    meta["depends"] = [spec for spec in meta["depends"] if not spec.startswith(omitted)]
    replica.label(editable.root, "cuda-11.6.0", entries)
    user(*ADD, "11.6.0")
    assert (home(user) / "include/cusolverDn.h").exists() and (home(user) / "include/cusparse.h").exists()


def test_real_cupti_builds_after_the_command_that_explain_gives(real):
    real(*ADD, "12.4")
    code = '#include <cupti.h>\n#include <stdio.h>\nint main() { uint32_t v; cuptiGetVersion(&v); printf("%u", v); }'
    put(real.folder / "x.cpp", code)
    nvcc = ("run", "-p", "env", "--", "nvcc", "x.cpp", "-lcupti", "-o", "x")
    real(*advice(real, real(*nvcc, code=1)), "-p", "env")
    real(*nvcc)
    assert real.run("./x").stdout == "22"
    flags = "-I$CUDA_HOME/extras/CUPTI/include -I$CUDA_HOME/include -L$CUDA_HOME/extras/CUPTI/lib64"
    assert real("run", "-p", "env", "--", "sh", "-c", f"g++ x.cpp {flags} -lcupti -o y && ./y").stdout == "22"


def test_real_files_are_known_by_their_parts(real):
    real(*ADD, "12.4", "--with", "cupti,cuxxfilt")
    checked = 0
    for path in (real.folder / "env/opt/cudaenv/toolkits/12.4").glob("conda-meta/*-dev*.json"):
        content = json.loads(path.read_text())
        owner = parts.of_package(content["name"].removesuffix("_linux-64"))
        for name in content["files"] if owner and owner.base not in ("cudart", "opencl") else ():
            if match := re.fullmatch(r"targets/[^/]+/(?:include/(.*\.h)|lib/(lib[^/]*\.so))", name):
                found = parts.of_header(match[1]) if match[1] else parts.of_library(match[2])
                is_generic = name.endswith(("/libcheckpoint.so", "/omp-tools.h"))  # others have files of these names
                assert is_generic or (found and found.base == owner.base), name
                checked += 1
    assert checked > 100


@pytest.mark.large
@pytest.mark.parametrize("version", ["12.4", "12.9"])
def test_real_programs_start(real, version):
    tools = {"gdb": ["cuda-gdb"], "sanitizer": ["compute-sanitizer"], "nvdisasm": ["nvdisasm"]}
    tools |= {"nsight": ["ncu", "nsys"]} if version == "12.4" else {}
    real(*ADD, version, "--profile", "needed", "--with", ",".join(tools))
    for name in (name for names in tools.values() for name in names):
        assert "NVIDIA" in real("run", "-p", "env", "--", name, "--version").stdout


@pytest.mark.large
def test_real_static_cublas_links(real):
    real(*ADD, "12.8", "--profile", "needed", "--with", "cublas-dev")
    code = "#include <cublas_v2.h>\nint main() { int v; cublasGetProperty(MINOR_VERSION, &v); return v; }"
    put(real.folder / "x.cu", code)
    nvcc = ("run", "-p", "env", "--", "nvcc", "x.cu", "-lcublas_static", "-lcublasLt_static", "-lculibos", "-o", "x")
    assert advice(real, real(*nvcc, code=1)) == ["add", "--with", "static"]
    real(*ADD, "--profile", "needed", "--with", "cublas-static")
    real(*nvcc)
    assert real.run("./x", code=8) and "cublas" not in real.run("ldd", "x").stdout
