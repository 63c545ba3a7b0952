"""Gives a Python that was started without activation the CUDA libraries that activation would.

The loader reads LD_LIBRARY_PATH once, at start. But it never searches for a name that is loaded already, so just before
a binary is loaded, this loads what it links or holds the name of, and cannot reach by its own RPATH.

Nothing is stored: a package that was installed a moment ago is read like any other.
"""

from __future__ import annotations

import os
import re
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HEADER, SECTION, TAG = struct.Struct("<5s13xH20xQ12xHH"), struct.Struct("<II16xQQI20x"), struct.Struct("<qQ")
SHT_DYNAMIC, DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH = 6, 1, 14, 15, 29
LIBRARY_NAME = re.compile(rb"lib[\w+-]{1,60}\.so(?:\.\d+)*")
INHERITED_XLA_FLAG = re.compile(r' ?--xla_gpu_cuda_data_dir="(?:[^"\\]|\\.)*/opt/cudaenv/views/[\d.]+"')
PLUGIN_FOLDERS = ("backends", "extensions", "plugins")
CHUNK, LONGEST_NAME = 1 << 20, 100

# These are filled only with finished work, since threads can be here at the same time.
prepared: set[str] = set()  # the files whose libraries have been loaded
links: dict[str, list[str]] = {}  # for each CUDA library's name, the places where the view may have it, in order
opened_by: dict[str, list[str]] = {}  # names that a binary puts together at run time, by the end of its path


class Binary:
    """What an ELF file asks of the loader."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb", buffering=0) as file:

            def read(offset: int, size: int) -> bytes:
                return os.pread(file.fileno(), size, offset)

            self.kind, self.machine, start, count, names_index = HEADER.unpack(read(0, HEADER.size))
            sections = list(SECTION.iter_unpack(read(start, count * SECTION.size)))
            _, _, offset, size, strings_index = next(section for section in sections if section[1] == SHT_DYNAMIC)
            tags = list(TAG.iter_unpack(read(offset, size)))
            strings, names = read(*sections[strings_index][2:4]), read(*sections[names_index][2:4])

        def values(*kinds: int) -> list[str]:
            return [os.fsdecode(strings[at : strings.index(0, at)]) for kind, at in tags if kind in kinds]

        self.needed, self.soname = values(DT_NEEDED), "".join(values(DT_SONAME))
        self.rpath, self.runpath = ":".join(values(DT_RPATH)), ":".join(values(DT_RUNPATH))
        folders = (self.runpath or self.rpath).replace("${ORIGIN}", "$ORIGIN").split(":")
        self.folders = [folder.replace("$ORIGIN", os.path.dirname(path)) for folder in folders if folder]
        self.has_device_code = b"nv_fatbin\0" in names
        constants = [section[2:4] for section in sections if names.startswith(b".rodata\0", section[0])]
        self.constants = constants if b"dlopen\0" in strings else []

    def named_libraries(self) -> list[str]:
        """Return the names of libraries among its constants, if it can open any."""
        found: set[bytes] = set()
        for offset, size in self.constants:
            with open(self.path, "rb", buffering=0) as file:
                for start in range(offset, offset + size, CHUNK):
                    length = min(CHUNK + LONGEST_NAME, offset + size - start)
                    found.update(LIBRARY_NAME.findall(os.pread(file.fileno(), length, start)))
        return sorted(name.decode() for name in found)

    def plugins(self) -> list[str]:
        """Return the libraries in a folder of plugins beside it, if it can open any."""
        found = []
        for name in PLUGIN_FOLDERS if self.constants else ():
            if os.path.isdir(folder := f"{os.path.dirname(self.path)}/{name}"):
                found += [f"{name}/{plugin}" for plugin in sorted(os.listdir(folder)) if ".so" in plugin]
        return found


def first_in(folders: list[str], name: str) -> str:
    return next(filter(os.path.isfile, (f"{folder}/{name}" for folder in folders if folder)), "")


def read_view(view: str) -> None:
    if links:
        return
    with open(f"{view}/preload/opened-by") as file:
        opened_by.update({words[0]: words[1:] for words in map(str.split, file)})
    found: dict[str, list[str]] = {}
    for name in sorted(os.listdir(f"{view}/run")):
        folder = f"{view}/run/{name}"
        wheels = sorted(os.listdir(f"{folder}/nvidia")) if os.path.isdir(f"{folder}/nvidia") else []
        for place in filter(os.path.isdir, [folder, *(f"{folder}/nvidia/{wheel}/lib" for wheel in wheels)]):
            for library in os.listdir(place):
                if library.startswith("lib") and ".so" in library:
                    found.setdefault(library, []).append(place)
    links.update(found)


class Preloads:
    """The libraries to load before one binary, each after those that it needs."""

    def __init__(self, hook: Any) -> None:
        self.hook, self.user_folders = hook, hook.library_path.split(":")
        self.wanted: list[tuple[str, str, str]] = []  # the name asked for, the file, and its soname
        self.private: dict[str, str] = {}  # the files that the loader will find by RPATH, by name
        self.linked: set[str] = set()  # those of them that it loads at once
        self.followed: set[str] = set()  # files, and the names that were taken from the view

    @property
    def users_path_has_cuda(self) -> bool:
        folders = [folder for folder in self.user_folders if os.access(folder, os.R_OK) and os.path.isdir(folder)]
        return any(not links.keys().isdisjoint(os.listdir(folder)) for folder in folders)

    def is_new(self, path: str) -> bool:
        real = os.path.realpath(path)
        return real not in prepared and real not in self.followed

    def follow(self, path: str, inherited: list[str], is_from_view: bool = False) -> str:
        """Add what the file at `path` asks for. Return its soname."""
        try:
            binary = Binary(path)
        except (OSError, ValueError, LookupError, StopIteration, struct.error):
            return ""  # the loader will say what is wrong with it
        self.followed.add(os.path.realpath(path))
        folders = binary.folders + ([] if binary.runpath else inherited)
        for name in binary.needed:
            # A link's own folder may hold the toolkit's reserve of a library that the env has too.
            self.ask(name, [] if is_from_view and name in links else folders, is_linked=True)
        plain_path = re.sub(r"-[0-9a-f]{8}(?=\.so)|(?<=\.so\.\d)[.\d]+$", "", path)
        opened = next((names for end, names in opened_by.items() if plain_path.endswith(end)), None)
        if opened is None:
            is_nvidias = binary.soname in links or is_from_view  # these are large, and the table has what they open
            opened = [] if is_nvidias else binary.named_libraries() + binary.plugins()
        for name in opened:
            self.ask(name, folders if name in links else [*folders, os.path.dirname(path)], is_linked=False)
        return binary.soname

    def ask(self, name: str, folders: list[str], is_linked: bool) -> None:
        """Add a library that a binary links or opens. `folders` are those that the binary searches by itself."""
        if name in self.linked:
            return
        is_on_users_path = name in links and bool(first_in(self.user_folders, name))
        if is_on_users_path and self.hook.is_activated:
            return  # the user has set LD_LIBRARY_PATH since
        if path := first_in(folders, name):
            self.private[name] = path
            if is_linked:
                self.linked.add(name)
            # One that is opened later is read only if the user's path could hide it, or what it links.
            if (is_linked or name not in links or self.users_path_has_cuda) and self.is_new(path):
                self.follow(path, folders)
                if is_on_users_path:  # which outranks a RUNPATH, and so would hide the env's own copy
                    self.wanted.append((name, path, name))
        elif name not in self.followed and (path := first_in(links.get(name, []), name)):
            self.followed.add(name)
            self.wanted.append((name, path, self.follow(path, [], is_from_view=True)))

    def load(self) -> None:
        for name, path, soname in self.wanted:
            if soname in self.private and not os.path.samefile(self.private[soname], path):
                continue
            # A file that is loaded by path is known by its soname alone. A shim makes it known by the other name too.
            shim = f"{self.hook.view}/preload/{name[3:]}.shim"
            if not dlopen(name, os.RTLD_NOLOAD):
                dlopen(shim if name != soname and os.path.exists(shim) else path)
        prepared.update(self.followed)


def dlopen(name: str, mode: int = 0) -> bool:
    """Load a library past the hook's own watch on ctypes. Return whether that worked."""
    import _ctypes

    try:
        getattr(_ctypes.dlopen, "__wrapped__", _ctypes.dlopen)(name, os.RTLD_LAZY | mode)
    except OSError:
        return False  # no driver on this node, say; the program's own error will be the clearer one
    return True


def prepare(hook: Any, library: Any) -> None:
    """Load what `library`, a path or a bare name, will need."""
    read_view(hook.view)
    name, preloads = os.fsdecode(library), Preloads(hook)
    if "/" not in name:
        preloads.ask(name, [], is_linked=True)
    elif preloads.is_new(name):
        preloads.follow(os.path.abspath(name), [])
    preloads.load()


def with_find_library(hook: Any, name: str, path: Any) -> Any:
    """Return a module spec for ctypes.util, whose find_library then also knows the links, as it does when activated."""
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec(name, path)
    execute = spec.loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        search = module.find_library

        def find_library(name: str) -> Any:
            return search(name) or hook.call("libraries", "soname_of", name)

        module.find_library = find_library

    spec.loader.exec_module = exec_module
    return spec


def soname_of(hook: Any, name: str) -> str | None:
    """Return the soname of the CUDA library that the linker would call `name`, such as "cublas"."""
    read_view(hook.view)
    path = first_in(links.get(f"lib{name}.so", []), f"lib{name}.so")
    return Binary(path).soname if path else None


def direct_xla(hook: Any) -> None:
    """Point XLA at the toolkit's ptxas and libdevice, unless the user or a wheel supplies them."""
    flags = INHERITED_XLA_FLAG.sub("", os.environ.get("XLA_FLAGS", ""))
    if flags != os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = flags
    wheels = [f"{site}/nvidia/{name}" for site in sys.path if site for name in ("cuda_nvcc", "cu13", "cu14")]
    wheel = next((wheel for wheel in wheels if os.path.isdir(f"{wheel}/nvvm/libdevice")), "")
    path = os.environ.get("PATH", os.defpath)
    if wheel.endswith("cuda_nvcc") and not path.startswith(f"{wheel}/bin:") and not os.path.exists(f"{wheel}/bin/nvcc"):
        os.environ["PATH"] = f"{wheel}/bin:{path}"  # TensorFlow looks there before it looks in the wheel
    if wheel or not os.path.isdir(f"{hook.view}/nvvm/libdevice"):
        return
    # A value that does not start with a dash is the name of a file of flags.
    if "xla_gpu_cuda_data_dir" not in flags and flags.lstrip()[:1] in ("", "-"):
        quoted = re.sub(r'["\\]', r"\\\g<0>", hook.view)
        os.environ["XLA_FLAGS"] = f'{flags} --xla_gpu_cuda_data_dir="{quoted}"'.lstrip()
