"""Which packages `add` takes, from a loopback replica of the labels."""

import hashlib
import json
import os
import sys

import pytest

from cudaenv.conda import linking
from tests.support import replica
from tests.support.packages import archive, channel, library, put, record


def installed(user, minor):
    return json.loads((user.folder / "env/opt/cudaenv/state.json").read_text())["toolkits"][minor]["packages"]


def versions(user, minor):
    return {package["name"]: package["version"] for package in installed(user, minor)}


def fake_compilers(user, **majors):
    """A PATH on which the only compilers report these versions."""
    folder = user.folder.parent / "compilers"
    for name, major in majors.items():
        put(folder / name.replace("gxx", "g++").replace("_", "-"), f"#!/bin/sh\necho {major}\n")
    put(folder / "readlink", '#!/bin/sh\nexec /bin/readlink "$@"\n')
    user.env["PATH"] = str(folder)


@pytest.mark.parametrize(
    ("asked", "found", "nvcc"),
    [
        ("11.3.0", "11.3.0", "11.3.58"),
        ("11.8", "11.8.0", "11.8.89"),
        ("cu118", "11.8.0", "11.8.89"),
        ("12.4.0", "12.4.0", "12.4.99"),
        ("12.4", "12.4.1", "12.4.131"),
        ("12.6.2", "12.6.2", "12.6.20"),
    ],
)
def test_only_that_minors_labels_supply_cuda(user, server, asked, found, nvcc):
    outcome = user.json("add", asked, "-p", "env")
    minor = found[:-2]
    assert (outcome["version"], outcome["source"], outcome["nvcc"]) == (found, "nvidia", True)
    assert versions(user, minor)["cuda-nvcc"] == nvcc
    for path in server.downloads():
        system = os.path.basename(path).startswith(("libgcc", "libstdcxx", "ocl-icd", "gxx_impl", "sysroot"))
        assert path.startswith("/conda-forge/" if system else f"/nvidia/label/cuda-{minor}."), path
    assert f"release {minor}" in user("run", "-p", "env", "--", "nvcc", "--version").stdout


def test_a_patch_does_not_drift_to_its_successor(user, server):
    user("add", "12.4.0", "-p", "env")
    assert {path.split("/")[3] for path in server.downloads()} == {"cuda-12.4.0"}
    assert "cuda-cudart-static" in versions(user, "12.4")
    assert not any("nsight" in name or name == "libcublas-static" for name in versions(user, "12.4"))


def test_files_are_found_in_earlier_and_later_labels(user):
    user("add", "12.6.2", "-p", "env")
    label = {package["name"]: package["channel"][-6:] for package in installed(user, "12.6")}
    assert (label["cuda-nvcc"], label["cuda-cudart"], label["cuda-nvrtc"]) == ("12.6.0", "12.6.2", "12.6.3")
    assert versions(user, "12.6")["libnvjitlink"] == "12.6.77"
    user("add", "11.3.0", "-p", "env", "--profile", "full")
    assert versions(user, "11.3")["cuda-samples"] == "11.3.111"


def test_conda_forge_never_fills_a_gap_in_the_labels(user, editable):
    replica.label(
        editable.root,
        "cuda-12.9.0",
        [record("cuda-libraries", "12.9.0", ["cuda-cudart"]), record("cuda-version", "12.9")],
    )
    error = user.error("add", "12.9", "-p", "env", "--profile", "runtime")
    assert error["code"] == "unsolvable" and "cuda-cudart" in error["cause"]
    assert editable.downloads() == []


@pytest.mark.parametrize(("label", "asked"), [("11.8.1", "11.8"), ("14.1.1", "14.1"), ("14.1.1", "14.1.1")])
def test_a_label_newer_than_the_data_is_found(user, editable, label, asked):
    replica.label(
        editable.root, f"cuda-{label}", [record("cuda-libraries", label, ["cuda-cudart"]), record("cuda-cudart", label)]
    )
    assert user.json("add", asked, "-p", "env", "--profile", "runtime")["version"] == label


@pytest.mark.parametrize("status", [403, 404])
def test_an_absent_label_falls_back_to_the_same_minor(user, server, status):
    server.faults["/nvidia/"] = lambda handler: handler.answer(status)
    assert user.error("add", "11.8", "-p", "env", "--channel", "nvidia")["code"] == "unavailable"
    said = user("add", "11.8", "-p", "env").stderr
    assert "trying conda-forge" in said and "no nvcc" in said
    assert versions(user, "11.8")["cudatoolkit"] == "11.8.0"


def test_conda_forge_components_stay_at_the_minor(user):
    user("add", "12.1", "-p", "env", "--channel", "conda-forge", "--profile", "runtime")
    assert set(versions(user, "12.1").values()) == {"12.1", "12.1.1"}


@pytest.mark.parametrize("label", ["cuda-12.4.0", "cuda-12.4.1"])
def test_a_server_error_does_not_fall_back(user, server, label):
    server.faults[label] = lambda handler: handler.answer(500)
    assert user.error("add", "12.4", "-p", "env")["code"] == "network"
    assert not any("conda-forge" in path for path, _ in server.requests)
    assert not (user.folder / "env").exists()


def test_a_web_page_in_place_of_an_index_is_an_error(user, server):
    server.faults["repodata"] = lambda handler: handler.answer(200, b"<html>Sign in</html>")
    assert user.error("add", "11.8", "-p", "env")["code"] == "bad-index"
    server.faults.clear()
    user("add", "11.8", "-p", "env")


def test_a_wrong_md5_installs_and_caches_nothing_of_it(user, server):
    server.faults["libcublas-11"] = lambda handler: handler.serve(handler.path, change=lambda body: body[:-1] + b"?")
    assert user.error("add", "11.8", "-p", "env")["code"] == "bad-hash"
    assert not (user.folder / "env").exists()
    assert not list((user.folder.parent / "cache").glob("*/libcublas-11*/**/info"))


def test_our_own_sha256_is_recorded(user, server):
    user("add", "11.8", "-p", "env", "--profile", "runtime")
    for package in installed(user, "11.8"):
        content = (server.root / package["channel"] / package["subdir"] / package["filename"]).read_bytes()
        assert package["sha256"] == hashlib.sha256(content).hexdigest()


def test_the_licence_notice_comes_with_downloads_even_when_quiet(user):
    assert "EULA" in user("add", "11.8", "-p", "one", "-q").stderr
    assert "EULA" not in user("add", "11.8", "-p", "two").stderr


def test_extras_bring_no_second_toolkit(user):
    user("add", "11.8", "-p", "env", "--with", "cudnn=8")
    user("add", "12.4", "-p", "env", "--with", "cuDNN", "--with", "nccl")
    for minor, extras in (("11.8", {"cudnn"}), ("12.4", {"cudnn", "nccl"})):
        forge = {package["name"] for package in installed(user, minor) if package["channel"] == "conda-forge"}
        assert forge - {"gxx_impl_linux-64", "sysroot_linux-64"} == extras
    assert user.error("add", "12.4", "-p", "env", "--with", "cudnn=8")["code"] == "unavailable"


@pytest.mark.parametrize(
    ("compilers", "brought", "flag"),
    [
        ({"gxx": 11}, None, ""),
        ({"gxx": 14, "gxx_10": 10}, None, "-ccbin g++-10"),
        ({"gxx": 14}, "11.4", "bin/cudaenv-g++"),
        ({}, "11.4", "bin/cudaenv-g++"),
    ],
)
def test_a_compiler_is_brought_only_if_the_systems_is_refused(user, compilers, brought, flag):
    fake_compilers(user, **compilers)
    user("add", "11.8", "-p", "env")
    assert versions(user, "11.8").get("gxx_impl_linux-64") == brought
    assert versions(user, "11.8").get("sysroot_linux-64") == (brought and "2.17")
    said = user("run", "-p", "env", "--", "nvcc", "x.cu").stdout
    assert flag in said and ("-ccbin" in said) == bool(flag)
    assert user("run", "-p", "env", "--", "nvcc", "-ccbin", "mine").stdout.count("-ccbin") == 1
    assert len(os.listdir(user.folder / "env/opt/cudaenv/current/bin")) == (4 if brought else 2)


def test_a_channel_url_serves_as_the_source(user, server):
    outcome = user.json("add", "11.8", "-p", "env", "--channel", f"{server.url}/nvidia/label/cuda-11.8.0/")
    assert outcome["version"] == "11.8.0" and outcome["nvcc"]
    folder = (server.root / "nvidia/label/cuda-12.4.0").as_uri()
    assert user.json("add", "12.4", "-p", "env", "--channel", folder)["version"] == "12.4.0"


def test_a_mirror_of_many_releases_does_not_drift(user, editable):
    entries = [*replica.LABELS["cuda-11.8.0"], *replica.LABELS["cuda-12.4.0"]]
    replica.publish(editable.root / "mirror", entries, "11.8", False)
    user("add", "11.8", "-p", "env", "--channel", f"{editable.url}/mirror")
    expected = {entry["name"]: entry["version"] for entry in replica.LABELS["cuda-11.8.0"]}
    assert {
        name: version for name, version in versions(user, "11.8").items() if name in expected
    }.items() <= expected.items()


def test_only_packages_that_touch_no_other_are_linked_side_by_side(user, editable, monkeypatch):
    def many(folder, content=b"x"):
        return {f"{folder}/{number}.h": content for number in range(linking.MANY)}

    payloads = {
        "apart": many("include/apart"),
        "other": many("include/other"),
        "small": {"include/real/kept.h": b"x", "include/alias": "real", "include/shared/0.h": b"small"},
        "through": many("include/alias"),
        "sharing": many("include/shared", b"large"),
    }
    listed = [(record(name, "1"), payload) for name, payload in payloads.items()]
    listed.append((record("cuda-libraries", "14.0.0", payloads), {}))
    channel(
        editable.root / "nvidia/label/cuda-14.0.0", [(entry, archive(entry, files)) for entry, files in listed], False
    )
    user("add", "14.0", "-p", "env", "--profile", "runtime", "--no-optimizer")
    toolkit = user.folder / "env/opt/cudaenv/toolkits/14.0"
    counts = {folder.name: len(os.listdir(folder)) - linking.MANY for folder in (toolkit / "include").iterdir()}
    assert counts == {"apart": 0, "other": 0, "real": 1, "alias": 1, "shared": 0}
    assert (toolkit / "include/alias").is_symlink() and (toolkit / "include/shared/0.h").read_text() == "large"
    assert len(list(toolkit.glob("conda-meta/*.json"))) == len(listed)
    monkeypatch.setenv("CUDAENV_CACHE_DIR", user.env["CUDAENV_CACHE_DIR"])
    _, *apart = linking.groups(installed(user, "14.0"))
    assert sorted(entry.name.split("-")[0] for [entry] in apart) == ["apart", "other"]


def test_nccl_is_one_that_loads_with_this_machines_libstdcxx(user, editable, tmp_path):
    script = put(tmp_path / "versions", "GLIBCXX_3.4.99 { future; };")
    future = put(tmp_path / "future.so", library("libstdc++.so.6", "int future;", f"-Wl,--version-script={script}"))
    builds = {
        ("2.20", 3): library("libnccl.so.2", "int old;"),
        ("2.21", 3): library("libnccl.so.2", "int fitting;"),
        ("2.30", 99): library("libnccl.so.2", "extern int future; int f(void) { return future; }", str(future)),
    }
    listed = [
        (record("nccl", version, [f"libstdcxx >={gcc}"]), {"lib/libnccl.so.2": built})
        for (version, gcc), built in builds.items()
    ]
    listed += [
        (record(name, "99"), {f"share/{name}": b""}) for name in ("libstdcxx", "libstdcxx-ng", "libgcc-ng", "ocl-icd")
    ]
    channel(editable.root / "conda-forge", [(entry, archive(entry, files)) for entry, files in listed], True)
    add = ("add", "11.8", "-p", "env", "--profile", "runtime", "--with")
    load = ("run", "-p", "env", "--", sys.executable, "-c", "import ctypes; ctypes.CDLL('libnccl.so.2').fitting")
    user(*add, "nccl")
    user(*load)
    refused = user.error(*add, "nccl=2.30")
    assert refused["code"] == "glibcxx-too-old" and "GLIBCXX_3.4.99" in refused["cause"]
    user(*load)
