"""Small wheels under real names, for pip and uv to install. bitsandbytes' has real shared libraries and a loader."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

from tests.support import standins
from tests.support.packages import library, put
from tests.support.user import site

SYMBOLS = "cadam32bit_grad_fp32 cadam_8bit_blockwise_grad_fp32 get_context get_cusparse cget_managed_ptr"
LOADER = """
import ctypes, os, torch
lib = ctypes.CDLL(os.path.dirname(__file__) + f"/libbitsandbytes_cuda{torch.version.cuda.replace('.', '')}.so")
COMPILED_WITH_CUDA = True
"""
# The CUDA builds in each release. The env's torch is for 12.4, so the first two need a binary placed.
RELEASES = {"0.43.1": [121], "0.45.0": [121], "0.45.5": [121, 124], "0.46.1": [124], "0.51.0": [124]}
RUNTIME = {"cuda_runtime": "libcudart.so.12", "cublas": "libcublas.so.12", "cusparse": "libcusparse.so.12"}


def wheel(folder, name, version, files, requires=(), scripts="", tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        **files,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **({f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n"} if scripts else {}),
    }
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for path, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(content)}\n"
            archive.writestr(path, content)
        archive.writestr(f"{info}/RECORD", record)


def binary(folder, note):
    """The bytes of a library that passes for a CUDA 12 build of bitsandbytes."""
    runtime = put(folder / "libcudart.so.12", library("libcudart.so.12"))
    code = "".join(f"void {name}(void) {{}}" for name in SYMBOLS.split()) + standins.device_code(70, 80)
    return library("", f'const char *note = "{note}";' + code, str(runtime))


def publish(folder):
    for release, builds in RELEASES.items():
        files = {
            "bitsandbytes/__init__.py": f"import numpy\nfrom . import cextension\n__version__ = {release!r}\n",
            "bitsandbytes/cextension.py": LOADER,
            f"bitsandbytes/only_{release.replace('.', '_')}/__init__.py": "",
            # Two binaries, or cudaenv would take the copy for an incomplete one.
            **{f"bitsandbytes/libbitsandbytes_cuda{n}.so": binary(folder, f"{release} {n}") for n in (120, *builds)},
        }
        wheel(folder, "bitsandbytes", release, files, ["numpy"])
    wheel(folder, "numpy", "1.26.4", {"numpy/__init__.py": "def main(): print('f2py')"}, scripts="f2py = numpy:main")
    wheel(folder, "pandas", "2.2.0", {"pandas/__init__.py": "import numpy"}, ["numpy>=1.22"])
    wheel(folder, "peft", "0.14.0", {"peft/__init__.py": ""}, ["bitsandbytes>=0.45.5"])
    wheel(folder, "packaging", "24.0", {"packaging/__init__.py": ""})
    put(folder / "uv.toml", f'no-index = true\nfind-links = ["{folder}"]\n')
    (folder / "bin").mkdir()
    (folder / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))


def variables(folder, path):
    """Variables under which pip and uv see these wheels alone, and cudaenv finds uv."""
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder),
        "UV_CONFIG_FILE": str(folder / "uv.toml"),
        "UV_LINK_MODE": "copy",
        "PATH": f"{folder / 'bin'}:{path}",
    }


def add_torch(prefix):
    """Give an env a stand-in torch for CUDA 12.4, with the NVIDIA libraries that bitsandbytes links."""
    for folder, soname in {**RUNTIME, "nvjitlink": "libnvJitLink.so.12"}.items():
        put(site(prefix) / "nvidia" / folder / "lib" / soname, library(soname))
    loading = "import ctypes; ctypes.CDLL(__path__[0] + '/../nvidia/cuda_runtime/lib/libcudart.so.12')\n"
    standins.torch(prefix, "12.4", preamble=loading)
    return prefix


def pip_install(user, *words, prefix="venv"):
    user.run(Path(sys.executable).with_name("uv"), "-q", "pip", "install", "--python", prefix, *words)


def installed(prefix, name="bitsandbytes"):
    """The versions of a distribution that have a .dist-info."""
    return [path.name.removesuffix(".dist-info").partition("-")[2] for path in site(prefix).glob(f"{name}-*.dist-info")]
