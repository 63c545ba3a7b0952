"""Whether a torch has the symbols that a package's binaries use."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv.probe import elf
from cudaenv.probe.package_binaries import Package, links_torch
from cudaenv.probe.python import Torch

TORCH_SYMBOL = re.compile(r"_Z(N|NK|TIN|TVN)(3c10|2at|5torch|6caffe2)")
TORCH_LIBRARIES = ("libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_python.so", "libtorch_cuda.so")


class TorchSymbols:
    """It keeps what it has read, since torch's libraries are large."""

    def __init__(self, torch: Torch) -> None:
        self.torch = torch
        self._names: dict[Path, set[str]] = {}

    def absent(self, package: Package, paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
        """Yield each of the package's `paths` that needs a symbol which this torch lacks, with one such symbol."""
        for path in (path for path in paths if links_torch(package.binaries[path])):
            needed = [name for name in package.binaries[path].needed if "/" not in name]
            absent = set(filter(TORCH_SYMBOL.match, elf.symbols(path).undefined))
            for name in (*TORCH_LIBRARIES, *needed):  # what one of torch's libraries uses, another defines
                absent = absent and absent - self._read(self.torch.folder / "lib" / name, only_defined=False)
            for supplier in (other for other in package.binaries if other.name in needed):
                absent = absent and absent - self._read(supplier, only_defined=True)
            if absent:
                yield path, min(absent)

    def _read(self, path: Path, only_defined: bool) -> set[str]:
        if path not in self._names:
            self._names[path] = set()
            with suppress(elf.NotElf):
                self._names[path] = elf.symbols(path).defined if only_defined else elf.symbol_names(path)
        return self._names[path]
