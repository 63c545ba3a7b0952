"""A torch extension with a .cu and a .cpp file, which uses ATen's CUDA headers and cuBLAS."""

from tests.support.packages import put

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
module = CUDAExtension("scale", ["module.cpp", "kernel.cu"], libraries=["cublas"])
setup(name="scale", version="1", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
"""
KERNEL = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <cublas_v2.h>
__global__ void kernel(float *x) { x[threadIdx.x] = rsqrtf(x[threadIdx.x]); }
void launch(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda(), "not on a GPU");
    kernel<<<1, x.numel(), 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>());
}
std::string versions() {
    int major;
    cublasGetProperty(MAJOR_VERSION, &major);
    return std::to_string(__CUDACC_VER_MAJOR__) + "." + std::to_string(__CUDACC_VER_MINOR__) + " " +
        std::to_string(major) + " " + std::to_string(__GNUC__);
}
"""
MODULE = """
#include <torch/extension.h>
void launch(torch::Tensor x);
std::string versions();
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("launch", &launch);
    m.def("twice", [](torch::Tensor x) { return x * 2; });
    m.def("versions", [] { return versions() + " " + std::to_string(__GNUC__); });
}
"""
# Prints nvcc's release, cuBLAS's major, and the GCCs that compiled the two files. An exception has to cross both.
USE = """
import torch, scale
assert scale.twice(torch.ones(2)).tolist() == [2, 2]
try:
    scale.launch(torch.ones(2))
except RuntimeError as error:
    assert "not on a GPU" in str(error)
    print(scale.versions())
"""


def write(folder):
    for name, text in {"setup.py": SETUP, "kernel.cu": KERNEL, "module.cpp": MODULE}.items():
        put(folder / name, text)
    return folder
