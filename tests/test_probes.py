"""Our readers of binaries, against the real loader and against nonsense."""

import ctypes
import os
import random
import re
import subprocess
from contextlib import nullcontext, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaenv.activation import shim
from cudaenv.errors import UsageError
from cudaenv.model import gpus, versions
from cudaenv.probe import devicecode, elf, resolution
from tests.support import standins
from tests.support.packages import library, put

OPENER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { puts(info->dlpi_name); return 0; }
int main(int count, char **names) {
    for (int i = 1; i < count; i++) if (!dlopen(names[i], RTLD_NOW)) return puts(dlerror()), 1;
    return dl_iterate_phdr(show, 0);
}
"""


def search_flags(choice, folders):
    entries = [choice.choice([f"$ORIGIN/../{folder.name}", str(folder)]) for folder in choice.sample(folders, 2)]
    tag = choice.choice(["", "--disable-new-dtags", "--enable-new-dtags"])
    return [f"-Wl,{tag},-rpath,{':'.join(entries)}"] if tag else []


@pytest.mark.parametrize("seed", range(25))
def test_resolution_agrees_with_the_real_loader(tmp_path, seed):
    choice = random.Random(seed)
    folders, names = [tmp_path / f"d{n}" for n in range(4)], [f"libt{n}.so.1" for n in range(5)]
    blanks = {name: str(put(tmp_path / "link" / name, library(name))) for name in names}
    for index, name in enumerate(names):
        first, *others = choice.sample(folders, 3)
        for folder in (first, *others):
            needs = [blanks[other] for other in names[index + 1 :] if choice.random() < 0.5]
            put(folder / name, library(name, "", *needs, *search_flags(choice, folders)))
        if choice.random() < 0.4:  # $ORIGIN is then the link's folder
            (others[0] / name).unlink()
            (others[0] / name).symlink_to(first / name if choice.random() < 0.8 else "dangling")
    opener = tmp_path / "link/opener"
    subprocess.run(
        ["gcc", "-x", "c", "-", "-o", opener, *search_flags(choice, folders)], input=OPENER.encode(), check=True
    )
    for _ in range(12):
        environ = {"LD_LIBRARY_PATH": ":".join(map(str, choice.sample(folders, choice.randint(0, 3))))}
        existing = sorted(str(path) for path in tmp_path.glob("d*/*") if path.exists())
        opened = [choice.choice([*names, *existing]) for _ in range(2)]
        real = subprocess.run([opener, *opened], env=environ, capture_output=True, text=True)
        process = resolution.Process(environ, opener)
        for name in opened:
            process.dlopen(name)
        if real.returncode:
            assert process.missing[0].name == real.stdout.partition(":")[0]
        else:
            ours = [found.path for found in process.objects.values()]
            assert not process.missing
            assert [path for path in ours if "libt" in path] == [line for line in real.stdout.split() if "libt" in line]
            assert {os.path.realpath(path) for path in ours} >= {
                os.path.realpath(line) for line in real.stdout.split() if "/" in line
            }


def test_a_missing_symbol_version_is_seen_as_the_loader_sees_it(tmp_path):
    for folder, version in (("new", "V_2"), ("old", "V_1")):
        script = put(tmp_path / f"{folder}.map", f"{version} {{ f; }};")
        put(tmp_path / folder / "libv.so", library("libv.so", "void f() {}", f"-Wl,--version-script={script}"))
    user = put(tmp_path / "libu.so", library("libu.so", "void f(); void g() { f(); }", str(tmp_path / "new/libv.so")))
    for folder, expected in (("new", []), ("old", ["V_2"])):
        environ = {"LD_LIBRARY_PATH": str(tmp_path / folder)}
        process = resolution.Process(environ, "/bin/true")
        process.dlopen(user)
        said = subprocess.run(["/bin/true"], env={**environ, "LD_PRELOAD": user}, capture_output=True, text=True).stderr
        assert [found.version for found in process.mismatches()] == expected == ["V_2"] * ("V_2" in said)


def test_a_shim_leads_the_loader_to_its_target(tmp_path):
    put(tmp_path / "far/libtarget.so", library("libtarget.so.7", "int answer() { return 42; }"))
    path = put(tmp_path / "shim.so", shim.library(["libtarget.so"], soname="libalias.so", rpath="$ORIGIN/far"))
    ctypes.CDLL(path)
    assert ctypes.CDLL("libalias.so").answer() == ctypes.CDLL("libtarget.so").answer() == 42


def test_the_elf_reader_agrees_with_readelf(tmp_path):
    script = put(tmp_path / "versions", "V_1 { function; data; };")
    code = '#include <stdio.h>\nint data = 1; void absent(void); void function(void) { absent(); puts("x"); }'
    flags = [f"-Wl,--version-script={script}", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/far", "-lm"]
    path = put(tmp_path / "libx.so", library("libx.so.3", code + standins.device_code(70, 86), *flags))
    listing = subprocess.run(["readelf", "-dVW", path], capture_output=True, text=True, check=True).stdout
    assert elf.dynamic(path) == ("libx.so.3", tuple(re.findall(r"Shared library: \[(.*)]", listing)), "", "$ORIGIN/far")
    assert elf.versions(path) == ({"libc.so.6": set(re.findall(r"Name: (GLIBC_\S+)", listing))}, {"libx.so.3", "V_1"})
    symbols = elf.symbols(path)
    assert symbols.functions == {"function"} and "data" in symbols.defined and symbols.undefined == {"absent", "puts"}
    assert devicecode.read(path).sass == {(7, 0), (8, 6)}


@pytest.mark.parametrize("change", [(0, b"text"), (4, b"\1"), (18, b"\xb7\0")], ids=["magic", "32-bit", "Arm"])
def test_a_file_for_no_loader_here_is_refused(tmp_path, change):
    content, (place, data) = bytearray(library("libx.so")), change
    content[place : place + len(data)] = data
    with pytest.raises(elf.NotElf):
        elf.dynamic(put(tmp_path / "libx.so", bytes(content)))


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 20_000), st.binary(min_size=1, max_size=8)), max_size=6),
    st.integers(0, 40_000),
    st.booleans(),
)
def test_a_damaged_binary_is_read_or_refused(tmp_path_factory, changes, length, near_code):
    content = bytearray(library("libx.so", standins.device_code(70, 86)))
    start = content.index((0xBA55ED50).to_bytes(4, "little"))
    for offset, data in changes:
        place = start + offset % 136 if near_code else offset % len(content)
        content[place : place + len(data)] = data
    path = put(tmp_path_factory.getbasetemp() / "damaged.so", bytes(content[:length]))
    # Damage within the device code's headers leaves the ELF file whole, so then it must be read.
    with suppress(elf.NotElf) if length < len(content) or (changes and not near_code) else nullcontext():
        found = elf.dynamic(path), elf.versions(path), elf.symbols(path), devicecode.read(path)
        if length >= len(content) and not changes:
            assert found[0].soname == "libx.so" and found[3].sass == {(7, 0), (8, 6)}


@given(st.text("0123456789.cuv ,_sm+²٣") | st.text())
def test_any_text_is_a_version_or_a_usage_error(text):
    with suppress(UsageError):
        parsed = versions.parse_cuda(text)
        assert versions.parse_cuda(versions.dotted(parsed)) == parsed
    with suppress(UsageError):
        assert all(len(gpu) == 2 for gpu in gpus.capabilities(text))


CARDS = {
    "5090": "12.0", "RTX 4090": "8.9", "rtx4070ti": "8.9", "NVIDIA GeForce RTX 3060 Laptop GPU": "8.6", "A100": "8.0",
    "A100-SXM4-80GB": "8.0", "8xH100": "9.0", "A10G": "8.6", "RTX A1000": "8.6", "Tesla T4": "7.5", "T400": "7.5",
    "GTX 1080 Ti": "6.1", "1660 Super": "7.5", "P100": "6.0", "P40": "6.1", "V100": "7.0", "L40S": "8.9", "GH200": "9.0",
    "RTX 6000 Ada": "8.9", "Quadro RTX 6000": "7.5", "RTX PRO 6000 Blackwell": "12.0", "B200": "10.0", "K80": "3.7",
    "A100, 3090;7.0": "8.0 8.6 7.0", "8.6 9.0": "8.6 9.0", "120": "12.0", "4090x2": "8.9",
}  # fmt: skip


def test_cards_are_known_as_people_name_them():
    assert {name: " ".join(map(versions.dotted, gpus.capabilities(name))) for name in CARDS} == CARDS


@pytest.mark.parametrize(
    ("name", "said"),
    [("RTX 6000", "generations"), ("A100 3090", "several cards"), ("RX 7900", "neither"), ("p4d.24xlarge", "neither")],
)
def test_a_name_that_is_not_one_card_is_refused(plain, name, said):
    assert said in plain.error("doctor", "--gpu", name, "-p", plain.folder, code=2)["message"]


def test_a_driver_older_than_the_card_is_a_finding(plain):
    [finding] = plain.json("doctor", "--gpu", "5090", "--driver", "550.54", "-p", plain.folder, code=1)["findings"]
    assert finding["id"] == "driver-too-old" and "5090 (compute capability 12.0)" in finding["message"]
