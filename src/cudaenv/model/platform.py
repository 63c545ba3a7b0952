"""The facts that differ by operating system and processor."""

from typing import NamedTuple


class Platform(NamedTuple):
    title: str  # as shown to users
    system: str  # sys.platform
    processor: str  # uname's machine
    subdir: str  # conda's name for the platform
    target_folder: str  # where CUDA's conda packages keep headers and libraries, in the newer layout
    compiler_package: str
    compiler_target: str  # starts the names of that package's programs
    sysroot_package: str
    elf_machine: int  # e_machine in an ELF header
    loader_tag: str  # marks the platform's libraries in the output of `ldconfig -p`
    multiarch_folder: str  # Debian's library folder, relative to / or /usr
    loader_folders: tuple[str, ...]  # searched last for a library
    wsl_folder: str  # where Windows puts its driver
    driver_library: str
    nvml_library: str
    libstdcxx: str


PLATFORM = Platform(
    title="x86-64 Linux",
    system="linux",
    processor="x86_64",
    subdir="linux-64",
    target_folder="targets/x86_64-linux",
    compiler_package="gxx_impl_linux-64",
    compiler_target="x86_64-conda-linux-gnu",
    sysroot_package="sysroot_linux-64",
    elf_machine=62,
    loader_tag="x86-64",
    multiarch_folder="lib/x86_64-linux-gnu",
    loader_folders=("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"),
    wsl_folder="/usr/lib/wsl/lib",
    driver_library="libcuda.so.1",
    nvml_library="libnvidia-ml.so.1",
    libstdcxx="libstdc++.so.6",
)
