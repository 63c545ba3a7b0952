"""The scripts in a view that run nvcc and a brought GCC, and the files that they give those compilers."""

from __future__ import annotations

import os
from pathlib import Path
from shlex import quote

from cudaenv.activation.variables import NVCC, SWITCH, VIEW
from cudaenv.model import compilers
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import numbers
from cudaenv.probe.compiler import DEFAULT, Compiler

# torch knows a GCC by the end of its name.
CC, CXX = "cudaenv-gcc", "cudaenv-g++"
UNDER_NVCC = "_CUDAENV_UNDER_NVCC"
GENCODE = "_CUDAENV_GENCODE"  # set by `cudaenv build`: nvcc's options for a command that names no architecture

# nvcc reads nvcc.profile beside the name it was called by, so a link to it would not work.
NVCC_SCRIPT = """\
#!/bin/sh
# Runs this toolkit's nvcc. Written by cudaenv.
view=$(readlink -f -- "$0")
view=${{view%/bin/nvcc}}
root=${{view%/views/*}}
# Called through a venv's link, which leads to the selected toolkit. A caller that has another toolkit keeps it.
if [ -L "$0" ] && [ "${{0%/*}}/../opt/cudaenv" -ef "$root" ]; then
    given=${{{VIEW}:-${{CUDA_HOME-}}}} is_wanted=${{{SWITCH}-1}} rest=$PATH: is_behind= is_past=
    if [ "${{given%/views/*}}" -ef "$root" ]; then
        if [ -e "$given/bin/nvcc" ]; then exec "$given/bin/nvcc" "$@"; fi
        is_wanted=0
    fi
    # So does one that has entered a conda env since. It gets the nvcc that comes after the link on PATH.
    while [ -n "$rest" ]; do
        folder=${{rest%%:*}} rest=${{rest#*:}}
        if [ "$folder/nvcc" -ef "$0" ]; then
            if [ -n "$is_behind" ]; then is_wanted=0; fi
            if [ "$is_wanted" != 0 ]; then break; fi
            is_past=yes
        elif [ -n "$is_past" ] && [ -x "$folder/nvcc" ]; then exec "$folder/nvcc" "$@"
        elif [ "$folder" = "${{CONDA_PREFIX-}}/bin" ] && [ -n "${{CONDA_PREFIX-}}" ]; then is_behind=yes
        fi
    done
    if [ "$is_wanted" = 0 ]; then echo "nvcc: not found, except in a toolkit that is not active" >&2; exit 127; fi
fi
# nvcc pastes its own path into shell commands. A descriptor names the folder without the signs that break those.
case $root in *[\\$\\"\\`\\\\]*) exec 9<"$root"; root=/proc/self/fd/9 ;; esac
# CMake takes the first TOP in the answer to this for the toolkit's root, and then runs the nvcc under it.
if [ "$*" = "-v __cmake_determine_cuda" ]; then printf '#$ TOP=%s\\n' "$view" >&2; fi
# Only newer releases read NVCC_CCBIN themselves.
compiler=${{NVCC_CCBIN:-{compiler}}}
program=yes gencode=${{{GENCODE}-}}
set -f
for argument in "$@" ${{NVCC_PREPEND_FLAGS-}} ${{NVCC_APPEND_FLAGS-}}; do
    case $argument in
        -ccbin* | --compiler-bindir*) compiler= ;;
        -shared | --shared) program= ;;
        -arch* | -code* | -gencode* | --gpu-* | --generate-code* | -optf* | --options-file*) gencode= ;;
        -ptx | --ptx | -cubin | --cubin | *-optix-ir | *-ltoir | -E | --preprocess) gencode= ;;
        -M | -MM | --generate-*dependencies) gencode= ;;
    esac
done
set -- "$@" $gencode
if [ -n "$compiler" ]; then set -- -ccbin "$compiler" "$@"; fi
# A program keeps this toolkit's libraries whatever LD_LIBRARY_PATH says. A library uses those of its process.
if [ -n "$program" ]; then
    export LD_RUN_PATH="${{LD_RUN_PATH:+$LD_RUN_PATH:}}$view/lib64"
    set -- -Xlinker --disable-new-dtags "$@"
fi
export CPATH="$view/host/include:${{CPATH:+$CPATH:}}$view/include" {UNDER_NVCC}=1
export LIBRARY_PATH="$view/lib64:$view/lib64/stubs${{LIBRARY_PATH:+:$LIBRARY_PATH}}"
exec "$root/toolkits/{minor}/bin/nvcc" "$@"
"""

# Left alone, conda-forge's GCC sees no header or library of the system, such as Debian's pyconfig.h.
GCC_SCRIPT = """\
#!/bin/sh
# Runs this toolkit's GCC as if it were the system's. Written by cudaenv.
view=$(readlink -f -- "$0")
view=${{view%/bin/*}}
toolkit=${{view%/views/*}}/toolkits/{minor}
if [ "$*" = -v ]; then exec "$toolkit/{program}" -v; fi  # with the linker's options, this would try to link
links=yes
for argument do
    case $argument in
        -c | -E | -S | -M | -MM | -print-*) links= ;;
        # The system may not have the libraries that these need.
        -fopenmp | -fsanitize=*) set -- "$@" -Xlinker -rpath -Xlinker "$toolkit/lib" ;;
    esac
done
# CMake learns the system's folders from the link command, and cannot read one with a space. A descriptor has none.
case $links:$view in yes:*" "*)
    exec 8<"${{view%/views/*}}"
    view=/proc/self/fd/8/views/{minor} toolkit=/proc/self/fd/8/toolkits/{minor}
    set -- -no-canonical-prefixes "$@"
esac
# It is built as a cross compiler, which does not read LIBRARY_PATH.
rest=${{LIBRARY_PATH:+$LIBRARY_PATH:}}
while [ -n "$rest" ]; do
    folder=${{rest%%:*}} rest=${{rest#*:}}
    set -- "$@" "-L${{folder:-.}}"
done
system=
for folder in {library_folders}; do
    if [ -z "$system" ] && [ -e "$folder/crt1.o" ] && [ -e /usr/include/stdio.h ]; then system=$folder; fi
done
if [ -z "$system" ]; then
    # The system has no files to build with. Those of our older glibc lack names that its libraries use.
    set -- -Xlinker --allow-shlib-undefined "$@"
else
    set -- --sysroot=/ "-B$system" -Xlinker -rpath-link -Xlinker "$system" -idirafter {multiarch_headers} "$@"
    # nvcc may not be able to read the headers of a glibc that is newer than itself.
    if [ -n "${{{UNDER_NVCC}-}}" ]; then
        set -- -isysroot "$toolkit/{sysroot}" -idirafter /usr/local/include -idirafter /usr/include "$@"
    fi
fi
# conda's own specs would write the toolkit's path into every result.
for specs in "$toolkit"/lib/gcc/*/*/builtin.specs; do
    if [ -e "$specs" ]; then set -- "-specs=$specs" "$@"; fi
done
# The machine's libstdc++ comes first: a flat toolkit's nvcc passes a folder that holds conda's too.
exec "$toolkit/{program}" "-L$view/host/lib" "$@"
"""


def entries(minor: str, host: Compiler | None, libstdcxx: Path | None) -> dict[str, str | bytes]:
    """Return the files and links of a view that has an nvcc, by their path in it."""
    is_brought = host is not None and host.cxx == CXX
    compiler = quote(host.cxx) if host and host.cxx != DEFAULT else ""
    if is_brought:
        compiler = f"$root/views/{minor}/bin/{CXX}"
    names = {"VIEW": VIEW, "SWITCH": SWITCH, "UNDER_NVCC": UNDER_NVCC, "GENCODE": GENCODE}
    found = {NVCC: NVCC_SCRIPT.format(compiler=compiler, minor=minor, **names)}
    if functions := compilers.clashing_functions(numbers(minor)):
        found["host/include/bits/mathcalls.h"] = _math_header(functions)
    if is_brought:
        found |= {f"bin/{CC}": _gcc_script(minor, "gcc"), f"bin/{CXX}": _gcc_script(minor, "g++")}
    links = {}
    if is_brought and libstdcxx:
        # A result then needs nothing that this libstdc++ lacks: the rest is copied in from GCC's static one.
        found["host/lib/libstdc++.so"] = f"INPUT(-l:{libstdcxx.name} -l:libstdc++.a)\n"
        links[f"host/lib/{libstdcxx.name}"] = str(libstdcxx)
    return {**links, **{name: os.fsencode(text) for name, text in found.items()}}


def _gcc_script(minor: str, name: str) -> str:
    return GCC_SCRIPT.format(
        minor=minor,
        program=f"bin/{PLATFORM.compiler_target}-{name}",
        sysroot=f"{PLATFORM.compiler_target}/sysroot",
        library_folders=" ".join(folder for folder in PLATFORM.loader_folders if folder.startswith("/usr/")),
        multiarch_headers=f"/usr/include/{os.path.basename(PLATFORM.multiarch_folder)}",
        UNDER_NVCC=UNDER_NVCC,
    )


def _math_header(functions: list[str]) -> str:
    """Return a header that reads glibc's of the same name, with the declarations of `functions` renamed."""
    lines = ["/* Hides the functions that CUDA declares itself. Written by cudaenv. */", "#pragma GCC system_header"]
    for name in functions:
        lines += [f'#pragma push_macro("{name}")', f"#undef {name}", f"#define {name}(x) __glibc_{name}(x)"]
    lines.append("#include_next <bits/mathcalls.h>")
    lines += [f'#pragma pop_macro("{name}")' for name in functions]
    return "\n".join(lines) + "\n"
