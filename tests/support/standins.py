"""Stand-ins for the GPU and its driver, and for a torch that would ask them."""

from tests.support.packages import library, put
from tests.support.user import site

GPUS = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
/* TEST_GPUS lists capabilities: "86 70". */
static int gpu(int index) {
    char *rest = getenv("TEST_GPUS");
    int found = 0;
    for (int i = 0; rest && i <= index; i++) found = strtol(rest, &rest, 10);
    return found;
}
static int count(int *out) { for (*out = 0; gpu(*out); ++*out); return 0; }
static int capability(int index, int *major, int *minor) { *major = gpu(index) / 10; *minor = gpu(index) % 10; return 0; }
"""
DRIVER = (
    GPUS
    + r"""
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *out) { return count(out); }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceComputeCapability(int *major, int *minor, int device) { return capability(device, major, minor); }
int cuGetErrorString(int error, const char **text) { *text = "stand-in"; return 0; }
"""
)
NVML = (
    GPUS
    + r"""
int nvmlInitWithFlags(int flags) { while (getenv("TEST_HANG")); return getenv("TEST_NVML_ERROR") ? atoi(getenv("TEST_NVML_ERROR")) : 0; }
int nvmlDeviceGetCount_v2(int *out) { return count(out); }
int nvmlDeviceGetHandleByIndex_v2(int index, long *handle) {
    *handle = index + 1;
    return getenv("TEST_REFUSED") && atoi(getenv("TEST_REFUSED")) == index ? 4 : 0; /* NO_PERMISSION */
}
int nvmlDeviceGetName(long handle, char *out, int size) { strcpy(out, "GeForce Stand-in"); return 0; }
int nvmlDeviceGetUUID(long handle, char *out, int size) { sprintf(out, "GPU-%ld000", handle); return 0; }
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) { return capability(handle - 1, major, minor); }
int nvmlSystemGetDriverVersion(char *out, int size) { strcpy(out, getenv("TEST_DRIVER")); return 0; }
"""
)
TORCH = """
import os, types
from torch import version
__version__ = version.__version__
_gpus = [divmod(int(word), 10) for word in os.environ.get("TEST_GPUS", "").split()]
cuda = globals().get("Namespace", types.SimpleNamespace)(
    is_available=lambda: bool(_gpus), device_count=lambda: len(_gpus), device=int, get_device_capability=lambda i=0: _gpus[i]
)
_C = types.SimpleNamespace(_has_xpu=False)
"""
# Makes every other name in torch a class that does nothing, which is enough to import all of bitsandbytes.
ANY_NAME = """
import importlib.machinery, sys, types, torch.version
class Anything(type):
    def __getattr__(cls, name):
        return anything(name)
def anything(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return Anything(name, (), {"__init__": lambda *_, **__: None, "__call__": lambda self, function: function})
class Namespace(types.SimpleNamespace):
    def __getattr__(self, name):
        return anything(name)
class Submodules:
    def find_spec(self, name, *_):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.startswith("torch.") else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        module.__getattr__ = anything
sys.meta_path.append(Submodules())
__getattr__ = anything
"""
# What the loader of a release does with these GPUs. Only the answers of the driver are made up.
ORACLE = """
import ctypes, importlib.machinery, os, sys, types, torch
gpus = [divmod(int(word), 10) for word in os.environ["TEST_GPUS"].split()]
torch.cuda.is_available = lambda: True
torch.cuda.device_count = lambda: len(gpus)
torch.cuda.get_device_capability = lambda device=0: gpus[getattr(device, "idx", device)]
real = ctypes.CDLL
def load(name, *args, **kwargs):
    loaded = real(name, *args, **kwargs)
    if "libcudart" in str(name) and "/nvidia/" in os.path.realpath(name):  # CUDA 11 asks the driver for this
        major, minor = map(int, torch.version.cuda.split("."))
        loaded.cudaRuntimeGetVersion = lambda out: setattr(out._obj, "value", major * 1000 + minor * 10) or 0
    return loaded
ctypes.CDLL = load
package = sys.modules["bitsandbytes"] = types.ModuleType("bitsandbytes")
package.__path__ = importlib.machinery.PathFinder.find_spec("bitsandbytes").submodule_search_locations
importlib.import_module("bitsandbytes.cextension")
print("mapped:", *{line.split("/")[-1].strip() for line in open("/proc/self/maps") if "libbitsandbytes" in line})
"""


def driver(folder, gpus="86", version="550.54.14", plain_name=True):
    """Variables under which this machine seems to have a driver and these GPUs."""
    put(folder / "libcuda.so.1", library("libcuda.so.1", DRIVER))
    put(folder / "libnvidia-ml.so.1", library("libnvidia-ml.so.1", NVML))
    if plain_name and not (folder / "libcuda.so").exists():
        (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return {"LD_LIBRARY_PATH": str(folder), "TEST_GPUS": gpus, "TEST_DRIVER": version}


def distribution(prefix, name, version, record=""):
    info = site(prefix) / f"{name}-{version}.dist-info"
    put(info / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    put(info / "RECORD", record)
    return info


def torch(prefix, cuda, version="2.6.0", preamble=""):
    put(site(prefix) / "torch/version.py", f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = None\n")
    put(site(prefix) / "torch/__init__.py", preamble + TORCH)
    return distribution(prefix, "torch", version)


def loaded_binary(user, python, env):
    """The bitsandbytes library that the real loader maps; "" if it maps none or raises."""
    result = user.run(*python, "-c", ORACLE, env=env, code=None)
    print(result.stdout, result.stderr)
    return result.stdout.partition("mapped:")[2].strip()


def device_code(*architectures):
    """C source for a fat binary's headers, with no code behind them."""
    entries = "".join(f"0x10002, 64, 0, 0, 0, 0, 0, {arch}, 0, 0, 0, 0, 0, 0, 0, 0, " for arch in architectures)
    words = f"0xBA55ED50, 0x100001, {64 * len(architectures)}, 0, {entries}"
    return f'__attribute__((section(".nv_fatbin"), aligned(8), used)) static const unsigned fatbin[] = {{{words}}};'
