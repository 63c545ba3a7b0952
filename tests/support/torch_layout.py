"""A small env of real shared libraries."""

from tests.support import standins
from tests.support.packages import library, put
from tests.support.user import site

RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"


def shared(path, code="", *flags):
    return put(path, library(path.name, code, *map(str, flags)))


def make(user):
    """site-packages of an env laid out as torch 2.5.1's is."""
    root = site(user.venv())
    jit = shared(root / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "void complete_12_4() {}")
    code = "void complete_12_4(); void f() { complete_12_4(); }"
    sparse = shared(root / "nvidia/cusparse/lib/libcusparse.so.12", code, jit, f"{RUNPATH}$ORIGIN/../../nvjitlink/lib")
    shared(
        root / "torch/lib/libtorch_cuda.so",
        standins.device_code(70, 80),
        sparse,
        f"{RPATH}$ORIGIN/../../nvidia/cusparse/lib",
    )
    shared(root / "torch/lib/libc10.so", "void _ZN3c103newEv() {}")
    loading = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libtorch_cuda.so')\n"
    standins.torch(user.folder / "venv", "12.4", "2.5.1", loading)
    return root
