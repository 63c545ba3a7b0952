cmake_minimum_required(VERSION 3.20)
project(tinyadam LANGUAGES CUDA)

# CMake takes the compiler from CUDACXX and the architectures from CUDAARCHS.
add_library(tinyadam SHARED adam.cu)
