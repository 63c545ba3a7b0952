"""What the checks work out from a snapshot: the variables and the libraries that a program in the env would get."""

from __future__ import annotations

import os
import re
import shutil
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.doctor.finding import Finding
from cudaenv.errors import CudaenvError
from cudaenv.model import recipes, releases
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.optimizer import package
from cudaenv.planning import torch_choice
from cudaenv.planning.torch_choice import Wish
from cudaenv.probe import copies, elf, package_binaries
from cudaenv.probe.resolution import Process
from cudaenv.probe.snapshot import Snapshot
from cudaenv.probe.torch_symbols import TorchSymbols
from cudaenv.system import process
from cudaenv.wheels import settings

TORCH_LIBRARIES = ("libtorch_global_deps.so", "libtorch_python.so", "libtorch_cuda.so", "libtorch_cuda_linalg.so")


class Inspection:
    def __init__(self, snapshot: Snapshot, root: Path = Path("/")) -> None:
        self.snapshot, self.root = snapshot, root
        self.prefix, self.state, self.env, self.machine = (
            snapshot.prefix,
            snapshot.state,
            snapshot.env,
            snapshot.machine,
        )
        prefix, selected = self.prefix, self.state["selected"]
        self.cuda: Version = self.env.cuda if self.env else ()
        self.own = copies.in_env(prefix, self.env)
        self.view = prefix.view(selected) if selected in self.state["toolkits"] else None
        # As a launcher would enter the env: activated, on top of this shell's variables.
        self.environ = (
            variables.apply(snapshot.variables, prefix.path, self.view) if self.view else dict(snapshot.variables)
        )
        if (prefix.path / "conda-meta").is_dir():
            self.environ["CONDA_PREFIX"] = str(prefix)
        if not self.view:
            self.environ["PATH"] = f"{prefix}/bin:{snapshot.variables.get('PATH', os.defpath)}"

    def load_torch(self, environ: dict[str, str]) -> Process:
        """Return the env's Python after `import torch`."""
        loaded = Process(environ, self.prefix.python or sys.executable)
        if self.env and self.env.torch:
            for path in (self.env.torch.folder / "lib" / name for name in TORCH_LIBRARIES):
                if path.exists():
                    loaded.dlopen(path)
            # Where its first try fails, torch opens its wheels' libraries by path and tries again.
            for missing in [missing for missing in loaded.missing if missing.name in self.own]:
                if self.own[missing.name].parent.parent.parent.name == "nvidia":
                    loaded.missing.remove(missing)
                    loaded.dlopen(self.own[missing.name])
        return loaded

    @property
    def has_startup_hook(self) -> bool:
        is_off = self.snapshot.variables.get(variables.SWITCH) == "0"
        return self.env is not None and not is_off and any(self.env.site.glob("cudaenv*.pth"))

    @cached_property
    def loaded(self) -> Process:
        return self.load_torch(self.environ)

    @cached_property
    def cut_short(self) -> list[Path]:
        """The libraries of CUDA and torch that end before their last section."""
        of_torch = sorted(self.env.torch.folder.glob("lib/lib*.so")) if self.env and self.env.torch else []
        return list(filter(elf.is_cut_short, dict.fromkeys([*self.own.values(), *of_torch])))

    @cached_property
    def packages(self) -> list[package_binaries.Package]:
        return package_binaries.in_env(self.env) if self.env else []

    @cached_property
    def torch_symbols(self) -> TorchSymbols:
        assert self.env and self.env.torch
        return TorchSymbols(self.env.torch)

    @cached_property
    def majors(self) -> list[int]:
        """The CUDA majors that a program which takes any would best get: the env's, then the newest that run."""
        from cudaenv.project import cuda_clues

        named = (self.cuda, numbers(self.state["selected"]))
        of_packages = (max(clue.minors) for clue in cuda_clues.of_installed(self.snapshot))
        ranked = [version[0] for version in (*named, *of_packages, *reversed(releases.known())) if version]
        return sorted(dict.fromkeys(ranked), key=lambda major: not self.machine.runs(major))

    @cached_property
    def torch_cannot_run(self) -> bool:
        return torch_choice.fault(self.env, self.machine) is not None

    @cached_property
    def torch_is_changeable(self) -> bool:
        with suppress(CudaenvError):
            if self.env:
                torch_choice.check_changeable(self.snapshot, self.env)
                return True
        return False

    @property
    def has_torch_index(self) -> bool:
        return bool(settings.torch_index(self.snapshot.variables))

    def with_other_torch(self, finding: Finding) -> Finding:
        """Return a finding about torch itself with `cudaenv torch` as its cure, or with why that would not work."""
        assert self.env and self.env.torch
        try:
            torch_choice.check_changeable(self.snapshot, self.env)
            torch_choice.candidates(self.env, self.machine, self.has_torch_index, Wish(), Wish())
        except CudaenvError as error:
            return finding._replace(advice=error.hint)
        return finding._replace(command=("cudaenv", "torch"))

    @cached_property
    def optimizer(self) -> package.Copy | None:
        with suppress(CudaenvError):  # the optimizer's check reports it
            return package.find(self.env) if self.env else None
        return None

    @cached_property
    def cuda_home(self) -> Path | None:
        """The CUDA_HOME that torch would find."""
        if chosen := self.environ.get("CUDA_HOME") or self.environ.get("CUDA_PATH"):
            return Path(chosen)
        if nvcc := shutil.which("nvcc", path=self.environ.get("PATH")):
            return Path(nvcc).parent.parent
        return home if (home := self.root / "usr/local/cuda").exists() else None

    @cached_property
    def nvcc(self) -> Version:
        said = process.run([self.cuda_home / "bin/nvcc", "--version"], timeout=20).stdout if self.cuda_home else ""
        return numbers(said.partition("release ")[2])

    @cached_property
    def cudnn(self) -> Version:
        """The version of the env's own cuDNN."""
        path = self.own.get("libcudnn.so.9") or self.own.get("libcudnn.so.8")
        if path is None:
            return ()
        for header in path.parent.parent.glob("include/cudnn_version*.h"):
            parts = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", header.read_text(errors="replace"))
            if parts and path.name.endswith(parts[0]):
                return tuple(map(int, parts))
        named = numbers(path.resolve().name.partition(".so.")[2])
        bundled = numbers(recipes.load("libraries")["cudnn"]["bundled"].get(dotted(self.cuda), ""))
        return bundled if len(named) == 1 and bundled[:1] == named and path.parent.parent.name == "torch" else named

    def cudnn_opens(self, what: str) -> bool:
        return dotted(self.cudnn[:2]) in recipes.load("libraries")["cudnn"][f"opens_{what}"]

    def short(self, path: str | Path) -> str:
        """Return a path as short as it can be and still be found."""
        normal = Path(os.path.normpath(path))
        bases = [*(self.env.sites if self.env else []), self.prefix.path]
        return next((str(normal.relative_to(base)) for base in bases if normal.is_relative_to(base)), str(normal))
