"""`explain` on logs written for these tests, in the shapes that real ones come in."""

import io
import json
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaenv.doctor import explain, logscan
from cudaenv.model import recipes
from tests.support.packages import put

ABSENT = "cannot open shared object file: No such file or directory"
PACKAGES = "/srv/app/venv/lib/python3.10/site-packages"
LAUNCHER = "subprocess.CalledProcessError: Command '['python', 'train.py']' returned non-zero exit status 1."
TENSORFLOW = f"""\
2024-04-01 10:00:00.1: E cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory for plugin cuDNN
2024-04-01 10:00:00.2: W dso_loader.cc:64] Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: {ABSENT}
2024-04-01 10:00:01.3: W py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
2024-04-01 10:00:01.4: I cudart_stub.cc:28] Could not find cuda drivers on your machine, GPU will not be used."""
NO_TABLE = "NameError: name 'str2optimizer8bit_blockwise' is not defined"
LOGS = [
    (
        "missing-dev-link",
        f"Could not load library libcudnn_cnn_infer.so.8. Error: libnvrtc.so: {ABSENT}\nAborted (core dumped)",
    ),
    ("missing-dev-link", f"Could not load library libcudnn_cnn_infer.so.8. Error: libcuda.so: {ABSENT}"),
    (
        "missing-dev-link",
        "/usr/bin/ld: cannot find -lcuda: No such file or directory\ncollect2: error: ld returned 1 exit status",
    ),
    (
        "bnb-cpu-fallback",
        f"===================BUG REPORT===================\nWARNING: No libcudart.so found! Install CUDA or the cudatoolkit package (anaconda)!\nThe installed version of bitsandbytes was compiled without GPU support.\n{NO_TABLE}",
    ),
    (
        "bnb-source-shadow",
        f"Could not find the bitsandbytes CUDA binary at PosixPath('/src/bitsandbytes/libbitsandbytes_cuda117.so')\nCould not load bitsandbytes native library: /src/bitsandbytes/libbitsandbytes_cpu.so: {ABSENT}\n{NO_TABLE}",
    ),
    (
        "bnb-no-binary",
        "CUDA SETUP: Required library version not found: libbitsandbytes_cuda124.so. Maybe you need to compile it from source?\nRuntimeError:\n CUDA Setup failed despite GPU being available.",
    ),
    (
        "bnb-override",
        f"WARNING: BNB_CUDA_VERSION=121 environment variable detected; loading libbitsandbytes_cuda121.so.\nOSError: libcudart.so.12: {ABSENT}",
    ),
    ("bnb-triton-ops", "ModuleNotFoundError: No module named 'triton.ops'"),
    (
        "windows-dll",
        "WARNING: No libcudart.so found! Install CUDA or the cudatoolkit package (anaconda)!\nTypeError: argument of type 'WindowsPath' is not iterable",
    ),
    (
        "shadowed-lib",
        f"ImportError: {PACKAGES}/nvidia/cusparse/lib/libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12",
    ),
    (
        "shadowed-lib",
        "Could not load library libcudnn_cnn_train.so.8. Error: /usr/local/cuda/lib64/libcudnn_cnn_train.so.8: undefined symbol: _ZN5cudnn3cnn5infer",
    ),
    (
        "no-kernel-image",
        "NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation.",
    ),
    (
        "ext-abi-mismatch",
        f"ImportError: {PACKAGES}/flash_attn_2_cuda.cpython-310-x86_64-linux-gnu.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
    ),
    ("runtime-lib-missing", f"OSError: libcusparse.so.11: {ABSENT}\nCUDA Setup failed despite GPU being available"),
    ("runtime-lib-missing", f"Torch 2.1.2+cu121\nImportError: libcudart.so.12: {ABSENT}"),
    ("wrong-cuda-major", f"Torch 2.1.2+cu121\nOSError: libcublas.so.11: {ABSENT}"),
    (
        "runtime-lib-missing",
        f"Failed to load library libonnxruntime_providers_cuda.so with error: libcublasLt.so.11: {ABSENT}",
    ),
    (
        "nvcc-mismatch",
        "RuntimeError:\nThe detected CUDA version (12.1) mismatches the version that was used to compile\nPyTorch (11.7). Please make sure to use the same CUDA versions.",
    ),
    (
        "cpu-torch",
        f"bitsandbytes was compiled without GPU support.\n{NO_TABLE}\nAssertionError: Torch not compiled with CUDA enabled",
    ),
    (
        "host-compiler",
        "host_config.h:132:2: error: #error -- unsupported GNU version! gcc versions later than 11 are not supported!",
    ),
    ("wsl-driver", f"CUDA SETUP: WARNING! libcuda.so not found! Do you have a CUDA driver installed?\n{NO_TABLE}"),
    (
        "driver-too-old",
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver",
    ),
    (
        "container-no-gpu",
        'docker: Error response from daemon: could not select device driver "nvidia" with capabilities: [[gpu]].',
    ),
    (
        "glibc-too-old",
        "Could not load bitsandbytes native library: /lib64/libc.so.6: version `GLIBC_2.34' not found\nAttributeError: 'NoneType' object has no attribute 'cint8_vector_quant'",
    ),
    (
        "glibcxx-too-old",
        "ImportError: /opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by fused.so)",
    ),
    ("toolkit-layout", "CUDAContext.h:6:10: fatal error: cusparse.h: No such file or directory"),
    ("toolkit-layout", "/usr/bin/ld: cannot find -lcudart: No such file or directory"),
    (
        "nvcc-missing",
        "No CUDA runtime is found, using CUDA_HOME=None\nOSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
    ),
    ("conda-lib-leak", "OpenSSL version mismatch. Built against 30000100, you have 30600050"),
    ("no-gpu-here", "    arch_list[-1] += '+PTX'\nIndexError: list index out of range"),
    ("compat-driver", "Error 804: forward compatibility was attempted on non supported HW"),
    ("stub-driver", "Unexpected error from cudaGetDeviceCount(). Error 34: CUDA driver is a stub library"),
    ("build-tools", "main.c:4:10: fatal error: Python.h: No such file or directory"),
    (
        "driver-mismatch",
        "Error 803: system has unsupported display driver / cuda driver combination\nFailed to initialize NVML: Driver/library version mismatch",
    ),
    ("driver-not-loaded", "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."),
    ("not-cuda", "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB"),
    ("not-cuda", "epoch 1/10\nKilled"),
    ("wheel-overlap", f"ImportError: {PACKAGES}/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister"),
    ("numpy-too-new", "A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.0.1 as it may crash."),
    ("mkl-too-new", f"ImportError: {PACKAGES}/torch/lib/libtorch_cpu.so: undefined symbol: iJIT_IsProfilingActive"),
    ("executable-stack", "ImportError: libk.so: cannot enable executable stack as shared object requires: Invalid"),
    ("torchcodec-ffmpeg", f"RuntimeError: Could not load libtorchcodec.\nOSError: libavutil.so.59: {ABSENT}"),
    ("triton-release", "ImportError: cannot import name 'triton_key' from 'triton.compiler.compiler'"),
    ("nccl-shm", "Error while creating shared memory segment /dev/shm/nccl-abc (size 9637888)"),
    ("nccl-nvml", "Last error:\nFailed to open libnvidia-ml.so.1"),
    ("cstdint", 'impl.h(40): error: identifier "uint64_t" is undefined'),
    ("nvcc-mismatch", "ptxas fatal   : Unsupported .version 8.7; current version is '8.4'"),
    ("nvcc-missing", "InternalError: libdevice not found at ./libdevice.10.bc"),
    ("runtime-lib-missing", "RuntimeError: Library libcublas.so.12 is not found or cannot be loaded"),
    ("ext-abi-mismatch", "ImportError: _C.so: undefined symbol: _ZTIN3c1011StorageImplE"),
    ("uvm-stuck", "CUDA initialization: CUDA unknown error - this may be due to an incorrectly set up environment"),
    ("driver-mismatch", "E cuda_diagnostics.cc:313] kernel version 550.54.15 does not match DSO version 550.90.7"),
    (
        "cudnn-too-old",
        "Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0.\nDNN library initialization failed.",
    ),
    ("windows-dll", 'LoadLibrary failed with error 126 "" when trying to load "onnxruntime_providers_cuda.dll"'),
    (
        "build-tools",
        "Error checking compiler version for c++: [Errno 2] No such file or directory: 'c++'\nRuntimeError: Error building extension 'ops'",
    ),
    ("not-cuda", "allocating 4096 MiB on device 0: cudaMalloc failed: out of memory"),
    ("cpu-build", "RuntimeError: roi_pool is not compiled with GPU support"),
    ("cpu-jaxlib", "WARNING: a CUDA-enabled jaxlib is not installed. Falling back to cpu."),
    ("ort-provider", "UserWarning: Specified provider 'CUDAExecutionProvider' is not in available provider names."),
    ("fabric-manager", "Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"),
    ("ptx-too-new", "CUDA error: the provided PTX was compiled with an unsupported toolchain."),
    ("device-index", "RuntimeError: CUDA error: invalid device ordinal"),
    ("cuda-fork", "RuntimeError: Cannot re-initialize CUDA in forked subprocess."),
    ("build-needs-torch", "    ModuleNotFoundError: No module named 'torch'\n    [end of output]"),
    ("cpu-torch", "Torch not compiled with CUDA enabled\nRuntimeError: Torch is not able to use GPU"),
    ("cpu-build", "RuntimeError: pairs.cc(12) not implemented for CPU ONLY build."),
    (
        "nvcc-missing",
        "    out = check_output([root + \"/bin/nvcc\", \"-V\"])\nTypeError: unsupported operand type(s) for +: 'NoneType' and 'str'",
    ),
    ("container-runtime", "nvidia-container-cli: mount error: file creation failed"),
    ("driver-not-loaded", "nvidia-container-cli: initialization error: nvml error: driver not loaded"),
    ("kernel-timeout", "sync failed: CUDA_ERROR_LAUNCH_TIMEOUT\nCUBLAS_STATUS_EXECUTION_FAILED"),
    ("not-cuda", "VAEDecode\nAllocation on device"),
]
HINTED = [
    (
        "runtime-lib-missing",
        "RuntimeError: Unable to load cuFFT. Is it installed?\na CUDA-enabled jaxlib is not installed",
    ),
    ("uvm-stuck", "RuntimeError: CUDA error: unknown error"),
    ("gpu-unseen", "RuntimeError: Torch is not able to use GPU"),
    ("cpu-build", "NotImplementedError: Could not run 'ops::pool' with arguments from the 'CUDA' backend."),
    ("kernel-fault", "RuntimeError: CUDA error: an illegal memory access was encountered"),
    ("library-call-failed", "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
    ("gpu-busy", "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
    ("nccl-failed", "ncclSystemError: System call or external library call failed."),
    ("toolkit-layout", "Could NOT find CUDAToolkit (missing: CUDA_CUDART)"),
    ("ext-build-failed", "ImportError: /cache/torch_extensions/ops/ops.so: cannot open shared object file"),
    ("ext-missing", "ModuleNotFoundError: No module named 'scan_cuda'"),
    ("ext-missing", "AttributeError: 'NoneType' object has no attribute 'scan_fwd'"),
    ("gpu-unseen", "CudaSupportError: Call to cuInit results in CUDA_ERROR_OUT_OF_MEMORY (2)"),
    ("nccl-shm", "failed (exitcode: -7) local_rank: 0"),
    ("nccl-failed", "frame #1: c10d::ProcessGroupNCCL::ncclCommWatchdog()"),
    ("no-kernel-image", "cuda execution failed with error 209"),
    ("alloc-failed", "failed to alloc 1024 bytes unified memory"),
]


def each_line(template):
    return lambda log: "\n".join(template.format(line) for line in log.splitlines())


def cut(log):
    return "\n".join(line[start : start + 47] for line in log.splitlines() for start in range(0, len(line), 47))


SHAPES = {
    "plain": str,
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "colour": lambda log: re.sub(r"(\w+\.so|Error|CUDA)", "\x1b[1;31m\\1\x1b[0m", log),
    "compose and rank, cut": lambda log: each_line("trainer-1  | [rank3]: {}")(cut(log)),
    "timestamps, cut": lambda log: each_line("2026-03-01T10:22:33.123456789Z {}")(cut(log)),
    "boxed": lambda log: each_line("│ {:<60} │")("\n".join(textwrap.fill(line, 60) for line in log.splitlines())),
    "json": lambda log: "\n".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr"}) for line in cut(log).splitlines()
    ),
    "progress": each_line("steps:  4%|▍   | 4/100 [00:03<01:20]\rsteps:  5%|▌   | 5/100 [00:04<01:19]\r{}"),
}


def read(log):
    return explain.explain(io.BytesIO(log if isinstance(log, bytes) else log.encode()))


@pytest.mark.parametrize(("cause", "log"), LOGS, ids=[cause for cause, _ in LOGS])
def test_the_root_cause_comes_first_in_every_shape(cause, log):
    for name, shape in SHAPES.items():
        found, _, unsettled, _ = read(shape(f"{TENSORFLOW}\n{log}\n{LAUNCHER}"))
        assert [finding.id for finding in found if finding.severity == "error"] == [cause], name
        assert found[0].id == cause and found[0].fix and found[0].evidence and not unsettled
        assert found[-1].severity == "harmless"


@pytest.mark.parametrize(("cause", "log"), HINTED, ids=[cause for cause, _ in HINTED])
def test_a_line_with_several_causes_says_so_in_every_shape(cause, log):
    for name, shape in SHAPES.items():
        found, _, unsettled, _ = read(shape(f"{TENSORFLOW}\n{log}\n{LAUNCHER}"))
        assert found[0].id == cause and found[0].message.startswith("Possibly") and unsettled, name


IN_OWN_WORDS = [
    ("gpu-unseen", "FATAL: backend init: this solver supports NVIDIA cards only"),
    ("alloc-failed", "error: the GPU refused a block of memory"),
    ("no-kernel-image", "Exception: sm_120 is an unknown target for the GPU backend"),
    ("cuda-call-failed", "step 4 failed in forces.cu:88"),
    ("gpu-unseen", "RuntimeError: This sampler requires a CUDA GPU."),
    ("gpu-unseen", "level=INFO msg='no usable GPUs were discovered'"),
    ("gpu-unseen", "RuntimeError: \"LayerNormKernelImpl\" not implemented for 'Half'"),
    ("gpu-lacks-feature", "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0."),
    ("gpu-lost", "Unable to determine the device handle for GPU0: Unknown Error"),
    ("no-kernel-image", "ValueError: Unknown CUDA arch (8.9) or GPU not supported"),
    (
        "attention-backend",
        "NotImplementedError: No operator found for `memory_efficient_attention_forward` with inputs:",
    ),
    ("driver-part-missing", "Cannot load libnvcuvid.so.1"),
    ("addon-lib-missing", f"ImportError: libnvinfer.so.8: {ABSENT}"),
    ("cpu-build", "LightGBMError: CUDA Tree Learner was not enabled in this build."),
    ("source-error", "ops.cu(41): error: no suitable conversion\nRuntimeError: Error compiling objects for extension"),
    ("no-wheel", "ERROR: No matching distribution found for torch==2.0.1+cu118"),
    ("package-missing", "ModuleNotFoundError: No module named 'flash_attn'"),
    ("ext-build-failed", "ERROR: Failed building wheel for flash-attn"),
    ("tensor-mismatch", "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!"),
    ("tensorrt-engine", "Error Code 6: The engine plan file is not compatible with this version of TensorRT"),
    ("library-call-failed", "CUSPARSE_STATUS_INSUFFICIENT_RESOURCES when calling `cusparseSpGEMM`"),
    ("nvcc-missing", "Exception: please set CUDA_HOME, it was not found"),
    ("cuda-call-failed", "RuntimeError: CUDA error: invalid resource handle"),
    ("cuda-call-failed", "cuMemcpyDtoH failed: invalid argument"),
    ("cuda-call-failed", "cuda assert: invalid argument grid.h 12"),
    ("cuda-call-failed", "ERROR: invalid argument in src/grid.cu at line 12"),
    ("cuda-context", "cuMemcpyDtoH failed: context is destroyed"),
    ("cuda-context", "RuntimeError: CUDA Error: invalid device context"),
    ("graph-capture", "RuntimeError: CUDA error: operation not permitted when stream is capturing"),
    ("peer-access", "RuntimeError: CUDA error: peer access is not supported between these two devices"),
    ("video-codec", "[h264_nvenc @ 0x1] OpenEncodeSessionEx failed: out of memory (10)"),
    ("driver-too-old", "[h264_nvenc @ 0x1] Driver does not support the required nvenc API version."),
    ("kernel-shared-memory", "RuntimeError: could not set the dynamic shared memory size to 4096 bytes"),
    ("header-missing", "draw.cu:3:10: fatal error: glm/glm.hpp: No such file or directory"),
    ("source-error", "draw.cu:3:10: fatal error: THC/THC.h: No such file or directory"),
    ("uvm-stuck", "ERROR: unknown error in src/grid.cu at line 12"),
    ("uvm-stuck", "cudaSetDevice(0) returned 999: unknown error"),
    ("alloc-failed", "InternalError: Dst tensor is not initialized."),
    ("alloc-failed", "loading stopped: unable to allocate CUDA1 buffer"),
    ("alloc-failed", "Job 3 stopped. Not enough GPU memory? The stream is in an error state"),
    ("nvcc-missing", "Job 3 stopped. Not enough GPU memory? Couldn't get ptxas version string"),
    ("library-call-failed", "OpenMMException: Error initializing FFT: 5"),
    ("gpu-lacks-feature", "ValueError: fused attention is unsupported on this GPU."),
    ("gpu-unseen", "RuntimeError: The trainer was not able to access CUDA"),
    ("gpu-unseen", "Check failed: num_gpus > 0 (0 vs. 0)"),
    ("gpu-unseen", "app: error: argument --device: invalid choice: 'cuda' (choose from 'cpu')"),
    ("ort-provider", "app: error: argument --provider: invalid choice: 'cuda' (choose from 'cpu')"),
    ("no-gpu-here", "RuntimeError: could not determine the GPU architecture"),
    ("no-gpu-here", "OSError: Unknown compute capability. Specify the target in ARCHS."),
    ("kernel-timeout", "cuCtxSynchronize failed: launch timeout"),
    ("malloc-async", "cudaHostRegister(buffer) failed: operation not supported"),
    ("malloc-async", "RuntimeError: pool setup gave cudaErrorNotSupported"),
    ("nvcc-mismatch", "nvlink fatal   : Input file 'step.o' newer than toolkit (124 vs 120)"),
    ("library-call-failed", "XlaRuntimeError: INTERNAL: RET_CHECK failure (gpu_compiler.cc:9) dnn_support != nullptr"),
    ("library-call-failed", "InternalError: Blas xGEMV launch failed"),
    ("toolkit-layout", "make[2]: *** No rule to make target '/opt/cuda/lib64/libcublas.so', needed by 'app'.  Stop."),
    ("toolkit-layout", "ninja: error: '/lib/libcufft.so', needed by 'app', missing and no known rule to make it"),
    ("toolkit-layout", "LINK : fatal error LNK1181: cannot open input file 'cudart.lib'"),
    ("toolkit-layout", "g++: error: /lib64/libcudart_static.a: No such file or directory"),
    ("cmake-too-old", 'Target "ops" requires the language dialect "CUDA17" (with compiler extensions)'),
    ("cub-conflict", "/opt/conda/envs/a/include/cub/block/block_load.cuh(9): error: expected a type"),
    ("cub-conflict", "config.h:7:2: error: #error The version of CUB in your include path is not compatible with this"),
    ("source-error", "/usr/local/cuda/include/cub/block/block_load.cuh(9): error: expected a type"),
    ("windows-dll", "RuntimeError: CUDA_PATH is set but CUDA wasn't able to be loaded."),
    ("no-gpu-here", "-- Detected CUDA architectures: "),
]


@pytest.mark.parametrize(("cause", "log"), IN_OWN_WORDS, ids=[cause for cause, _ in IN_OWN_WORDS])
def test_a_programs_own_words_give_a_possible_cause(cause, log):
    for shape in (SHAPES[name] for name in ("plain", "crlf", "colour", "progress")):
        found, _, unsettled, _ = read(shape(f"{TENSORFLOW}\n{log}\n{LAUNCHER}"))
        assert found[0].id == cause and found[0].message.startswith("Possibly") and unsettled


def test_loose_words_are_not_blamed_for_an_error_of_another_kind():
    error = "AttributeError: 'NoneType' object has no attribute 'shape'"
    explanation = read(f"CUDA is not available, so this will be slow\n{error}")
    assert not explanation.findings and explanation.ended_otherwise and explanation.unsettled.endswith(error)


GCC = "x.c:1:10: fatal error: {}: No such file or directory\ncompilation terminated."
WORDINGS = {
    ".h": [
        GCC,
        "x.c:1:10: fatal error: '{}' file not found",
        'x.cu(1): catastrophic error: cannot open source file "{}"',
        'default_program(1): catastrophic error: could not open source file "{}" (no directories in search list)',
    ],
    "": [
        "/usr/bin/ld: cannot find -l{}: No such file or directory",
        "/usr/bin/ld: cannot find -l{}\ncollect2: error: ld returned 1 exit status",
        "/usr/bin/ld.gold: error: cannot find -l{}\n/tmp/x.o:x.c:function main: error: undefined reference to 'f'",
        "ld.lld: error: unable to find library -l{}\nclang: error: linker command failed",
        "mold: fatal: library not found: {}\ncollect2: error: ld returned 1 exit status",
        "nvlink fatal   : Could not open input file 'lib{}.a'",
    ],
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cupti.h", "--profile dev --with cupti"),
        ("cudnn.h", "--with cudnn"),
        ("nccl.h", "--with nccl"),
        ("nvtx3/nvToolsExt.h", "--profile dev --with nvtx"),
        ("cusparse.h", "--profile dev --with cusparse"),
        ("thrust/system/cuda/vector.h", "--profile dev --with cccl"),
        ("crt/host_config.h", "--profile dev --with nvcc"),
        ("cublas_static", "--with static"),
        ("cublasLt", "--profile dev --with cublas"),
        ("cudart_static", "--profile dev --with cudart"),
        ("cupti", "--profile dev --with cupti"),
        ("cupti_static", "--with cupti-static"),
        ("cuda", "--with driver-stub"),
        *((name, "") for name in ("Python.h", "cuda_utils.h", "cublas_wrappers.h", "cuda/vision.h", "cusparseLt.h")),
        *((name, "") for name in ("ssl", "cuda_helpers", "cusparseLt", "curl")),
    ],
)
def test_a_missing_file_gives_the_command_for_its_part(name, options):
    for wording in WORDINGS[".h" if name.endswith(".h") else ""]:
        for shape in SHAPES.values() if options else [str]:
            log = shape(wording.format(name))
            commands = [list(finding.command) for finding in read(log).findings if finding.command]
            assert commands == ([["cudaenv", "add", *options.split()]] if options else []), log


def test_one_command_supplies_all_missing_files_for_torchs_cuda():
    others = "\n".join(GCC.format(f"own_{number}.h") for number in range(500))
    log = f"Torch 2.5.1+cu124\n{others}\n{GCC.format('cupti.h')}\nld: cannot find -lnppc_static\n{GCC.format('cuda.h')}"
    [finding] = read(log).findings
    assert finding.fix == "cudaenv add 12.4 --profile dev --with cudart --with cupti --with static"
    assert "--with npp-static" in finding.message and len(finding.evidence) == 3


@pytest.mark.parametrize(("name", "advice"), [("libcudart.so.10.1", "such as 10"), ("libcublas.so", "--fix --")])
def test_a_file_that_no_command_names_gets_advice_instead(name, advice):
    [finding] = read(f"OSError: {name}: {ABSENT}").findings
    assert not finding.command and advice in finding.fix


def test_triton_needs_the_driver_and_not_its_stub():
    log = f'/usr/bin/ld: cannot find -lcuda\n  File "{PACKAGES}/triton/runtime/build.py", line 48, in _build'
    assert read(log).findings[0].fix == "cudaenv doctor --fix"


def test_noise_alone_is_harmless_and_more_is_asked_for():
    found, _, unsettled, _ = read(f"{TENSORFLOW}\n{LAUNCHER}")
    assert {(finding.id, finding.severity) for finding in found} == {
        ("noise", "harmless")
    } and "More of it" in unsettled


@pytest.mark.parametrize(
    "log",
    [
        "",
        "KeyError: 'lora_rank'",
        "KeyError: 'gpu_ids'",
        "ImportError: x.so: undefined symbol: curl_easy_init",
        "ODBC driver version is too old",
        "Successfully installed exceptiongroup-1.2.2 nvidia-cublas-cu12-12.4.5.8",
        "Epoch 10/10 | gpu 0 | train error 0.021 | memory 10.2GB",
        "FileNotFoundError: no such file\nsrun: error: gpu03: task 0: Exited with exit code 1",
        "flash_attn is not installed, using SDPA",
        "test_x.py::test_gpu SKIPPED (requires CUDA)",
        "error: Failed to download `nvidia-cublas-cu12==12.4.5.8`",
        "AttributeError: 'Namespace' object has no attribute 'gpu'",
        "ModuleNotFoundError: No module named 'hydra_ext'",
        "AssertionError: the proxy answered 502\nKilled",
        "error: cannot read /data/gpu_runs/cuda/config.yaml",
        "ERROR: No matching distribution found for gradio==9",
        "Using CUDA device 0, no errors\nFileNotFoundError: no such model",
        '    raise RuntimeError("CUDA is not available")',
        f"ImportError: libGL.so.1: {ABSENT}",
        "the job was killed by me",
        "app: error: argument --device: invalid choice: 'gpu' (choose from 'cpu', 'cuda')",
        "Capture cuda graph end. Time elapsed: 2 s",
        "-- Detected CUDA architectures: 86",
        "-- Automatic GPU detection failed. Building for common architectures.",
        "GPU process exited unexpectedly: exit_code=139",
        "/envs/cuda12/bin/fetch: unknown error",
        "OSError: [Errno 95] Operation not supported: '/data/cudaRuns/last'",
        "TimeoutError: browser launch timed out",
        "make: *** No rule to make target '/usr/lib/libcurl.so', needed by 'app'.  Stop.",
        "LINK : fatal error LNK1181: cannot open input file 'python311.lib'",
        'Target "app" requires the language dialect "CXX20"',
        "RuntimeError: RET_CHECK failure (shape_inference.cc:9) rank == 2",
        "I conv_algorithm_picker.cc:9] Omitted potentially buggy algorithm",
        "Run time limit on kernels: Yes",
        "Error initializing FFT",
        "Warning: failed to set the shared memory size of /dev/shm",
        "OSError: symbolic links are not supported on this device",
        "ModuleNotFoundError: No module named 'sphinx_ext'",
        "NameError: name 'use_cuda' is not defined",
        "ImportError: DLL load failed while importing _sqlite3",
        "Installed CUDA version 12.2 does not match the version torch was compiled with 12.1 but since the APIs are compatible, accepting this combination",
        "BNB_CUDA_VERSION=121 environment variable detected",
        "OSError: libnvrtc.so.12: cannot open shared object file: Too many open files",
        "RuntimeError: cudnn RNN backward can only be called in training mode",
        "cublas gemm relative error: 3e-7",
        "GatedRepoError: 401 Client Error. Cannot access the repo; you must accept the NVIDIA licence",
        "ModuleNotFoundError: No module named 'barracuda'",
        "Error: Input type (string) and weight type (number) differ",
        "kernel: mlx5_core: illegal address in DMA",
        "adb: error: No devices were found",
        "PortAudioError: Error opening InputStream: Invalid device index",
        "pg.h:36:10: fatal error: libpq-fe.h: No such file or directory",
        "ResourceExhaustedError: 429 Quota exceeded",
        "[GPU 0] ERROR: failed to write checkpoint: No space left on device",
        "WARNING: Read timed out\nERROR: Could not find a version that satisfies the requirement torch",
        "ImportError: DLL load failed while importing onnx_cpp2py_export",
    ],
)
def test_other_trouble_is_not_blamed_on_cuda(log):
    found, _, unsettled, _ = read(log)
    assert not [finding for finding in found if finding.severity != "harmless"] and unsettled.startswith("No known")


@pytest.mark.parametrize("end", ["step 90 loss 0.4", "Process 12 exits successfully.", "== 2 passed in 3s =="])
@pytest.mark.parametrize("complaint", ["ld: cannot find -lcufile", "CUDA out of memory. Trying a smaller batch"])
def test_a_run_that_went_on_to_a_good_end_has_no_root_cause(complaint, end):
    assert [finding.severity for finding in read(f"{complaint}\n{end}").findings] == ["warning"]
    for death in ("Process finished with exit code 1", f"Aborted (core dumped)\n{end}"):
        assert read(f"{complaint}\n{death}").findings[0].severity == "error"


def test_a_rank_that_died_of_another_cause_explains_the_others_timeouts():
    error = "FileNotFoundError: no train.json"
    explanation = read(f"[rank0]: Traceback (most recent call last):\n[rank0]: {error}\n[rank1]: ncclRemoteError: gone")
    assert not explanation.findings and explanation.unsettled.endswith(error)


@pytest.mark.parametrize(
    ("log", "cause", "advice"),
    [
        ("FAILED: a.o\nKilled\nninja: build stopped\nRuntimeError: Error compiling objects", "not-cuda", "MAX_JOBS"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_35'", "nvcc-mismatch", "has dropped"),
        (
            "block: [1,0,0], thread: [0,0,0] Assertion `i < n` failed\nCUBLAS_STATUS_NOT_INITIALIZED",
            "kernel-fault",
            "indices",
        ),
    ],
)
def test_the_advice_fits_the_line(log, cause, advice):
    finding = read(log).findings[0]
    assert finding.id == cause and advice in finding.fix


def test_a_symptom_alone_is_not_taken_for_proof():
    found, _, unsettled, _ = read(NO_TABLE)
    assert found[0].message.startswith("Possibly") and "CPU torch" in unsettled


def test_versions_are_read_and_used():
    found, versions, *_ = read(
        f"INFO Torch 2.0.1+cu118\nCUDA SETUP: Highest compute capability among GPUs detected: 7.0\nFile {PACKAGES}/x.py\nnvcc: not found"
    )
    assert versions == {"torch": "2.0.1+cu118", "torch's CUDA": "11.8", "compute capability": "7.0", "Python": "3.10"}
    assert found[0].fix == "cudaenv add 11.8"


@pytest.mark.parametrize("filler", ["step 1 loss 0.5\n", "x"])
@pytest.mark.parametrize("shift", [10, 40, 70])
def test_a_match_across_two_blocks_is_found(filler, shift):
    padding = (filler * logscan.BLOCK)[: logscan.BLOCK - shift - 1] + filler[-1]
    finding = read(padding + LOGS[0][1]).findings[0]
    assert finding.id == "missing-dev-link" and "libnvrtc.so" in finding.evidence[0]


def test_the_command_reads_files_and_pipes_and_fits_80_columns(plain):
    log = f"{TENSORFLOW}\n{LOGS[4][1]}"
    put(plain.folder / "powershell.log", log.encode("utf-16"))
    assert plain.json("explain", "powershell.log") == plain.json("explain", "-", input=log)
    screen = plain("explain", input=log, env={"COLUMNS": "80"}).stdout
    assert max(map(len, screen.splitlines())) <= 80 and "\x1b" not in screen
    assert screen.index("[bnb-source-shadow]") < screen.index("follows from") < screen.index("harmless")
    assert plain.error("explain", "absent.log")["code"] == "bad-log"


def test_the_signatures_are_consistent():
    faults = {fault["id"]: fault for fault in recipes.load("faults")["fault"]}
    for fault in faults.values():
        assert set(fault.get("explains", [])) <= faults.keys()
        assert ("hints" in fault) <= ("settle" in fault), fault["id"]
    assert [one["fault"] for one in recipes.load("wordings")["wording"] if "settle" not in faults[one["fault"]]] == []


@settings(max_examples=150, deadline=None)
@given(
    st.lists(
        st.binary(max_size=30)
        | st.sampled_from([log.encode() for _, log in LOGS] + [b"\n", b"\r", b"\x1b[", b"torch 2.1.0+cu1"])
    )
)
def test_any_bytes_give_an_answer(pieces):
    found, _, unsettled, _ = read(b"".join(pieces))
    assert unsettled or found[0].severity == "error"


@pytest.mark.parametrize(
    "warning",
    [
        "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040).",
        "Could not find the bitsandbytes CUDA binary at PosixPath('libbitsandbytes_cuda124.so')",
        "W gpu_device.cc:2251] Cannot dlopen some GPU libraries.",
    ],
)
def test_a_warning_that_the_run_survived_is_not_blamed_for_its_end(warning):
    error = "FileNotFoundError: [Errno 2] No such file or directory: 'captions.json'"
    found, _, unsettled, _ = read(f"{warning}\nepoch 1\nTraceback (most recent call last):\n{error}\n{LAUNCHER}")
    assert found[0].severity == "warning" and unsettled.endswith(error)
    assert read(f"{warning}\nRuntimeError: no CUDA device").findings[0].severity == "error"


@pytest.mark.parametrize(
    ("log", "package", "is_settled"),
    [
        (f"ImportError: {PACKAGES}/vllm/_C.abi3.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "vllm", True),
        ("CUDA failed with error CUDA driver version is insufficient for CUDA runtime version", "ctranslate2", False),
        ("RuntimeError: Unable to load cuSPARSE. Is it installed?", "jax", False),
    ],
)
def test_the_package_is_named_and_a_line_with_several_causes_is_unsettled(log, package, is_settled):
    found, _, unsettled, _ = read(log)
    assert found[0].message.endswith(f"The package is {package}.") and is_settled == (not unsettled)
