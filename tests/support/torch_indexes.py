"""Small stand-ins for torch and its family, on a default index and on a replica of PyTorch's, over loopback."""

import hashlib
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from packaging.utils import canonicalize_name

from tests.support import mock_wheels, standins
from tests.support.packages import library, put

PYTHON = "cp{}{}".format(*sys.version_info)
HOPPER, BLACKWELL = (50, 60, 70, 75, 80, 86, 90), (75, 80, 86, 90, 100, 120)
# By release: torchvision, torchaudio, xformers, triton, and the default index's CUDA.
FAMILY = {
    "2.0.1": ("0.15.2", "2.0.2", "0.0.22", "2.0.0", "11.7"),
    "2.5.1": ("0.20.1", "2.5.1", "0.0.29.post1", "3.1.0", "12.4"),
    "2.7.1": ("0.22.1", "2.7.1", "", "3.3.1", "12.6"),
    "2.8.0": ("0.23.0", "2.8.0", "0.0.32.post2", "3.4.0", "12.8"),
}
OTHER_BUILDS = [("2.5.1", "11.8"), ("2.7.1", "12.8")]
# On a machine with stand-in GPUs, these answer the check's kernels.
KERNELS = """
cuda.init = lambda: None
class _Ones:
    def __matmul__(self, other): return self
    def sum(self): return float(os.environ.get("TEST_RESULT", 512))
ones = lambda *shape, device: _Ones()
assert not os.environ.get("TEST_BROKEN") == __version__, "this torch does not import"
"""


def _family(folder, release, cuda, local, architectures):
    vision, audio, xformers, triton, _ = FAMILY[release]
    major, version = cuda[:2], release + local
    tag = f"{PYTHON}-{PYTHON}-{'linux_x86_64' if local else 'manylinux1_x86_64'}"
    wheel = partial(mock_wheels.wheel, folder, tag=tag)
    torch = {
        "torch/__init__.py": standins.TORCH + KERNELS,
        "torch/version.py": f"__version__ = '{release}+cu{cuda.replace('.', '')}'\ncuda = {cuda!r}\nhip = None\n",
        "torch/lib/libtorch_cuda.so": library("libtorch_cuda.so", standins.device_code(*architectures)),
        "torch/lib/libc10.so": library("libc10.so"),
    }
    sympy = "sympy>=1.13.3" if release >= "2.7" else "sympy"
    requires = [f"nvidia-cuda-runtime-cu{major}=={cuda}.1", f"nvidia-nccl-cu{major}", f"triton=={triton}", sympy]
    wheel("torch", version, torch, requires, "torchrun = torch:version")
    linked = library("_C.so", "", str(put(folder.parent / "libc10.so", library("libc10.so"))))
    for name, own in (("torchvision", vision), ("torchaudio", audio), ("xformers", xformers)):
        files = {
            f"{name}/__init__.py": f"import torch\nassert torch.__version__[:5] == {release!r}",
            f"{name}/_C.so": linked,
        }
        if own:
            wheel(name, own + local, files, [f"torch=={release}", *(["numpy"] if name == "torchvision" else [])])


def _index(folder, base):
    """Write a page for each project, with links as PyTorch's index has them."""
    pages = {}
    for path in sorted(folder.glob("*.whl")):
        link = f"{base}/{quote(path.name)}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}"
        name, version = path.name.split("-")[:2]
        day = f' data-upload-time="{version}-01-01T00:00:00Z"' if name == "models" else ""
        pages.setdefault(canonicalize_name(name), []).append(f'<a href="{link}"{day}>{path.name}</a><br/>')
    for name, links in pages.items():
        put(folder / name / "index.html", "\n".join(links))


def publish(root):
    (default := root / "simple").mkdir()
    mock_wheels.publish(default)
    wheel = partial(mock_wheels.wheel, default)
    for release, (*_, triton, cuda) in FAMILY.items():
        _family(default, release, cuda, "", BLACKWELL if cuda == "12.8" else HOPPER)
        wheel("triton", triton, {"triton/__init__.py": ""})
    for cuda in ("11.7", "11.8", "12.4", "12.6", "12.8"):
        major = cuda[:2]
        sonames = {"cuda_runtime": "libcudart.so." + ("11.0" if major == "11" else "12")}
        sonames |= {
            "cublas": f"libcublas.so.{major}",
            "cusparse": f"libcusparse.so.{major}",
            "nvjitlink": "libnvJitLink.so.12",
        }
        files = {f"nvidia/{folder}/lib/{soname}": library(soname) for folder, soname in sonames.items()}
        wheel(f"nvidia_cuda_runtime_cu{major}", f"{cuda}.1", {**files, "nvidia/__init__.py": ""})
    for major in ("11", "12"):
        nccl = library("libnccl.so.2", f"char note[{major}000] = {{1}};")
        wheel(f"nvidia_nccl_cu{major}", "2.21.5", {"nvidia/nccl/lib/libnccl.so.2": nccl, "nvidia/__init__.py": ""})
    wheel("numpy", "2.2.6", {"numpy/__init__.py": ""})
    wheel("setuptools", "79.0", {"setuptools/__init__.py": ""})
    for version in ("1.13.1", "1.14.0"):
        wheel("sympy", version, {"sympy/__init__.py": ""})
    for version, torch in (("1.0", "2.5.1"), ("2.0", "2.8.0"), ("3.0", "2.8.0")):
        wheel("server", version, {"server/__init__.py": ""}, [f"torch=={torch}"])
    wheel("pinned", "1.0", {"pinned/__init__.py": ""}, ["torch<2.6"])
    # Its releases are named by their year. Nothing in their metadata says which torch they need.
    for year, torch in (("2022", "1"), ("2023", "2.0"), ("2025", "2.1"), ("2026", "2.4")):
        code = f"import torch; assert torch.__version__ > {torch!r}, 'too old'"
        wheel("models", year, {"models/__init__.py": code}, ["torch"])
    wheel("tuner", "1.0", {"tuner/__init__.py": "import models"}, ["torch", "models"])
    for version, torch in (("1.0", ">=1.9"), ("2.0", ">=2.0,<2.6"), ("3.0", ">=2.2")):
        extra = [f'torch{torch}; extra == "torch"', 'sympy; extra == "torch"', 'models; extra == "torch"']
        wheel("lazy", version, {"lazy/__init__.py": ""}, extra)
    for version, soname in (("1.18.1", "libcublas.so.11"), ("1.19.2", "libcublas.so.12")):
        provider = library("provider.so", "", str(put(root / soname, library(soname))))
        wheel("onnxruntime_gpu", version, {"onnxruntime/__init__.py": "", "onnxruntime/provider.so": provider})
    # A stranger's upload to the default index, under the name and version of a build of PyTorch's.
    mock_wheels.wheel(
        default, "torch", "2.5.1+cu118", {"torch/__init__.py": "raise SystemExit('from the wrong index')"}
    )
    _index(default, "/simple")
    for release, cuda in OTHER_BUILDS:
        tag = f"cu{cuda.replace('.', '')}"
        (folder := root / "whl" / tag).mkdir(parents=True)
        _family(folder, release, cuda, f"+{tag}", BLACKWELL if cuda == "12.8" else HOPPER)
        mock_wheels.wheel(folder, "sympy", "99.0", {"sympy/__init__.py": "raise SystemExit('from the wrong index')"})
        _index(folder, f"/whl/{tag}")


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append(self.path)
        if any(text in self.path for text in self.server.broken):
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *_):
        pass


class Indexes(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=root))
        self.requests, self.broken, self.url = [], [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a client that only wants a wheel's size hangs up
