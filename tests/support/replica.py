"""A replica of NVIDIA's labels: real records, small generated payloads, and newer versions elsewhere as bait."""

import json
import random
from pathlib import Path

from tests.support.packages import archive, channel, library, record

LABELS = json.loads((Path(__file__).parents[1] / "data/labels.json").read_text())["labels"]
# As real packages have them, by CUDA major. test_toolkit.py compares this with conda-forge's files.
SONAMES = json.loads((Path(__file__).parents[1] / "data/sonames.json").read_text())["packages"]
PIN = "cuda-version >=12.6,<12.7.0a0"
# Needed by the 12.6 records and seen in no lock file; made up in their shape.
UNSEEN = [
    record("cuda-cudart", "12.6.77", [PIN, "cuda-cudart_linux-64 12.6.77 0", "libgcc-ng >=11.2.0"], ".conda"),
    record(
        "cuda-cudart-dev", "12.6.77", [PIN, "cuda-cudart 12.6.77 0", "cuda-cudart-dev_linux-64 12.6.77 0"], ".conda"
    ),
    record("libcublas", "12.6.3.3", [PIN, "cuda-nvrtc"], ".conda"),
    record("libcublas-dev", "12.6.3.3", [PIN, "libcublas 12.6.3.3 0"], ".conda"),
]
BUILD_TOOLS = ("cmake", "ninja", "make")  # their packages run the system's
# A few files of parts, under the names that the real packages give them.
PART_FILES = {
    "libcublas-dev": ["{include}/cublas_v2.h"],
    "libcusolver-dev": ["{include}/cusolverDn.h"],
    "libcusparse-dev": ["{include}/cusparse.h"],
    "libcublas-static": ["{lib}/libcublas_static.a"],
    "cuda-cupti-dev": ["{include}/cupti.h", "{lib}/libcupti.so"],
    "cuda-gdb": ["bin/cuda-gdb"],
    "nsight-compute": ["nsight-compute/2024.1.1/ncu", "nsight-compute/2024.1.1/host/target-linux-x64/nsys"],
}
NVCC = b'#!/bin/sh\necho "Cuda compilation tools, release %s, from $0 with $*"\n'


def payload(entry, minor, split_layout):
    name, major = entry["name"], int(minor.split(".")[0])
    lib, include = ("targets/x86_64-linux/lib", "targets/x86_64-linux/include") if split_layout else ("lib", "include")
    files = {f"share/{name}": entry["filename"].encode(), "LICENSE": name.encode()}
    for soname in SONAMES.get(name, {}).get(str(major), "").split():
        files[f"{lib}/{soname}"] = library(soname, f'const char *origin(void) {{ return "toolkit {major}"; }}')
        files[f"{lib}/{soname.partition('.so')[0]}.so"] = soname
    if name in ("cuda-nvcc", "cuda-nvcc-tools") and split_layout == (name == "cuda-nvcc-tools"):
        files.update(
            {"bin/nvcc": NVCC % minor.encode(), "bin/zstd": b"#!/bin/sh\n", "nvvm/libdevice/libdevice.10.bc": b""}
        )
        files["bin/ptxas"] = NVCC % minor.encode()
    if name == "cuda-cudart-dev":
        files[f"{include}/cuda_runtime.h"] = b"\n"
    holders = [name]
    if name == "cuda-cupti" and not split_layout:
        holders.append("cuda-cupti-dev")
    if name == "libcublas-dev" and major == 11:
        holders.append("libcublas-static")
    for path in (path for holder in holders for path in PART_FILES.get(holder, ())):
        files[path.format(lib=lib, include=include)] = f"#!/bin/sh\necho {name} {entry['version']}\n".encode()
    if name == "cuda-driver-dev":
        files[f"{lib}/stubs/libcuda.so"] = library("libcuda.so.1")
    if name == "libcublas":
        files["share/ballast"] = random.Random(minor).randbytes(3_000_000 if minor == "11.8" else 10)
    if name == "libstdcxx-ng":
        files["lib/libstdc++.so.6"] = library("libstdc++.so.6")
    if name in BUILD_TOOLS:
        files[f"bin/{name}"] = f'#!/bin/sh\nexec /usr/bin/{name} "$@"\n'.encode()
    if name == "gxx_impl_linux-64":
        files["bin/x86_64-conda-linux-gnu-g++"] = b"#!/bin/sh\n"
    return files


def publish(folder, entries, minor, split_layout, sha256=False):
    channel(folder, [(entry, archive(entry, payload(entry, minor, split_layout))) for entry in entries], sha256)


def label(root, name, entries):
    minor = name.removeprefix("cuda-").rpartition(".")[0]
    publish(root / "nvidia/label" / name, entries, minor, tuple(map(int, minor.split("."))) >= (12, 5))


def build(root):
    for name, entries in LABELS.items():
        label(root, name, entries + UNSEEN * (name == "cuda-12.6.2"))
    # 11.3.0's cuda-toolkit needs two packages that only the next label has.
    label(root, "cuda-11.3.1", [record("cuda-samples", "11.3.111"), record("cuda-nvml-dev", "11.3.111")])
    names = sorted({entry["name"] for entries in LABELS.values() for entry in entries})
    bait = [record(name, "13.9.99") for name in names]
    publish(root / "nvidia", bait, "13.9", True, sha256=True)
    system = [
        record(name, "14.1", extension=".conda") for name in ("libgcc-ng", "libstdcxx-ng", "ocl-icd", *BUILD_TOOLS)
    ]
    system.append(record("gmp", "6.3.0", extension=".conda"))
    compilers = [
        record("gxx_impl_linux-64", version, ["sysroot_linux-64"]) for version in ("10.4", "11.4", "12.4", "15.1")
    ]
    compilers += [record("sysroot_linux-64", version) for version in ("2.17", "2.99")]
    forge = [(entry, "11.8") for entry in (*system, *compilers, record("cudatoolkit", "11.8.0", ["libstdcxx-ng"]))]
    for minor in ("12.1", "12.9"):
        parts = ("cuda-cudart", "cuda-nvrtc", "libcublas", "cuda-nvcc", "cuda-nvcc-tools", "cuda-libraries-dev")
        for name in parts:
            tools = [f"cuda-nvcc-tools {minor}.1"] if name == "cuda-nvcc" else []
            forge.append((record(name, f"{minor}.1", [f"cuda-version {minor}.*", *tools]), minor))
        forge += [
            (record("cuda-version", minor), minor),
            (record("libnvjitlink", f"{minor}.1", ["cuda-version >=12"]), minor),
        ]
        forge.append(
            (
                record("cuda-libraries", f"{minor}.1", [*(f"{name} {minor}.1" for name in parts[:3]), "libnvjitlink"]),
                minor,
            )
        )
    forge += [(record("cudnn", "8.9.7", ["cudatoolkit 11.*", "cuda-version >=11,<12"]), "11.8")]
    forge += [(record("cudnn", "9.1.0", ["libcublas", "cuda-nvrtc", "cuda-version >=12,<13"]), "12.1")]
    forge += [(record("nccl", "2.22.3", ["cuda-version >=11,<13"]), "12.1"), *((entry, "13.9") for entry in bait)]
    channel(root / "conda-forge", [(e, archive(e, payload(e, minor, minor != "11.8"))) for e, minor in forge], True)
