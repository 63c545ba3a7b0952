"""Runs at every start of the env's Python, through `cudaenv.pth`. It never raises.

It gives the process the toolkit's variables, and then waits. The two other scripts are loaded only when needed:

- `libraries.py`, before a package's binary is loaded, and for ctypes and cffi, and for XLA;
- `placement.py`, when bitsandbytes' loader is imported.

It imports nothing new, since that would slow every start. The .pth file gives it the globals `prefix` and `Loader`.
"""

import _imp
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PREFIX, VIEW, SWITCH = "_CUDAENV_PREFIX", "_CUDAENV_VIEW", "CUDAENV_HOOKS"
UNSET, SET = "unset", "set:"
# Each is the view's path and this suffix. Without an nvcc they stay as they are, or builds that work would break.
SETTINGS = {"CUDA_HOME": "", "CUDA_PATH": "", "CUDAToolkit_ROOT": "", "CUDACXX": "/bin/nvcc"}
NVCC = "bin/nvcc"
# Set only if the user has not, from the view's file of that name. A value that starts with "/" follows the view's path.
DEFAULTS_FOLDER = "defaults"
COMPILERS, ARCHITECTURES = ("CC", "CXX"), ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
# The architectures are set only where no GPU is visible. A container or a job can read only its own GPUs' devices.
GPU_FILES = (*(f"/dev/nvidia{number}" for number in range(16)), "/usr/lib/wsl/lib/libcuda.so.1")
NO_DEVICES = ("", "-1")  # as CUDA_VISIBLE_DEVICES


def old(name: str) -> str:
    return f"_CUDAENV_{name}_OLD"


def given(name: str) -> str:
    """Return the name of the variable that repeats a default, by which it is told from a value of the user's."""
    return f"_CUDAENV_{name}_GIVEN"


def withdraw_defaults(env: "Any") -> None:
    for name in (*COMPILERS, *ARCHITECTURES):
        if given(name) in env and env.pop(given(name)) == env.get(name):
            del env[name]


def give_defaults(env: "Any", view: str) -> None:
    if not os.path.isdir(folder := f"{view}/{DEFAULTS_FOLDER}"):
        return
    sees_gpu = env.get("CUDA_VISIBLE_DEVICES") not in NO_DEVICES and any(os.access(path, os.R_OK) for path in GPU_FILES)
    for name in COMPILERS if sees_gpu else (*COMPILERS, *ARCHITECTURES):
        if name not in env and os.path.exists(f"{folder}/{name}"):
            with open(f"{folder}/{name}") as file:
                value = file.read().strip()
            env[name] = env[given(name)] = view + value if value.startswith("/") else value


def set_toolkit(env: "Any", prefix: str, view: str) -> None:
    env.update({PREFIX: prefix, VIEW: view})
    for name, suffix in SETTINGS.items() if os.path.exists(f"{view}/{NVCC}") else ():
        env.setdefault(old(name), SET + env[name] if name in env else UNSET)
        env[name] = view + suffix
    withdraw_defaults(env)
    give_defaults(env, view)


def own_view(prefix: str, path: str) -> str:
    """Return the view that a variable's value lies in, if that is one of this prefix's."""
    base, _, rest = path.partition("/opt/cudaenv/views/")
    view = f"{base}/opt/cudaenv/views/{rest.partition('/')[0]}"
    return view if rest and os.path.exists(view + "/version") and os.path.samefile(base, prefix) else ""


class CudaenvHook:
    def __init__(self, prefix: str) -> None:
        env = os.environ
        self.prefix, self.library_path = prefix, env.get("LD_LIBRARY_PATH", "")
        self.scripts: dict[str, Any] = {}
        self.view = own_view(prefix, env.get(VIEW, ""))
        # Activation sets LD_LIBRARY_PATH, so any difference is then the user's choice. A parent's hook does not.
        self.is_activated = bool(self.view) and old("LD_LIBRARY_PATH") in env
        if not self.view:  # otherwise the variables have been set, and what the user has changed since stays
            # A dotenv file, a kernel's settings or a modulefile can name a toolkit too.
            self.view = own_view(prefix, env.get("CUDA_HOME", "")) or own_view(prefix, self.library_path)
            if not self.view:
                with open(prefix + "/opt/cudaenv/current/version") as file:
                    self.view = f"{prefix}/opt/cudaenv/views/{file.read().strip()}"
            set_toolkit(env, prefix, self.view)
            programs, path = self.view + "/bin", env.get("PATH", os.defpath)
            if os.path.isdir(programs) and not path.startswith(programs + ":"):
                env["PATH"] = f"{programs}:{path}" if path else programs
        self.preloads = f"{self.view}/run/" not in self.library_path  # else the loader searches the links itself
        # Other processes cannot see os.environ, so this descriptor tells `cudaenv remove` that the toolkit is in use.
        if (descriptor := os.open(self.view, os.O_PATH)) < 3:
            os.close(descriptor)  # a standard stream is closed, and its number is not ours to take

    def call(self, script: str, function: str, *arguments: "Any") -> "Any":
        try:
            if script not in self.scripts:
                names = {"__name__": f"cudaenv_{script}"}
                exec(globals()["Loader"](script, f"{self.prefix}/opt/cudaenv/{script}.py").get_code(script), names)
                self.scripts.setdefault(script, names)  # only now, or another thread would find it half made
            return self.scripts[script][function](self, *arguments)
        except Exception:
            return None

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        if not self.preloads:
            return
        load = _imp.create_dynamic

        def create_dynamic(spec: "Any", *rest: "Any") -> "Any":
            if "/lib-dynload/" not in str(spec.origin):
                self.call("libraries", "prepare", spec.origin)
            module = load(spec, *rest)
            if spec.name == "_cffi_backend" and hasattr(module, "load_library"):
                self.watch(module, "load_library")
            return module

        _imp.create_dynamic = create_dynamic
        if "ctypes" in sys.modules:
            self.watch_ctypes()

    def watch_ctypes(self) -> None:
        if "ctypes" in sys.modules:
            self.watch(sys.modules["ctypes"], "_dlopen")
        else:
            self.watch(__import__("_ctypes"), "dlopen")

    def watch(self, owner: "Any", name: str) -> None:
        """Make a function that opens a library prepare for it first."""
        load = getattr(owner, name)
        load = getattr(load, "__wrapped__", load)

        def dlopen(library: "Any", *mode: int) -> "Any":
            if isinstance(library, (str, bytes, os.PathLike)) and not (mode and mode[0] & os.RTLD_NOLOAD):
                self.call("libraries", "prepare", library)
            return load(library, *mode)

        vars(dlopen)["__wrapped__"] = load
        setattr(owner, name, dlopen)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name == "bitsandbytes.cextension":
            return self.call("placement", "before_loader", name, path)
        if name == "tensorflow" or name.startswith("jax_plugins.xla_cuda"):  # JAX imports that at its first use
            self.call("libraries", "direct_xla")
        if name == "ctypes.util" and self.preloads:
            return self.call("libraries", "with_find_library", name, path)
        if name == "ctypes" and self.preloads:
            try:  # noqa: SIM105
                self.watch_ctypes()
            except ImportError:
                pass  # this Python was built without it, as the import will say
        return None


if __name__ == "cudaenv_startup":
    CudaenvHook(globals()["prefix"]).install()
