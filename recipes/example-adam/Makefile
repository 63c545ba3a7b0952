NVCC ?= nvcc
CUDAARCHS ?= 75
ARCHES := $(subst -real,,$(subst ;, ,$(CUDAARCHS)))
GENCODE ?= $(foreach arch,$(ARCHES),-gencode=arch=compute_$(arch),code=sm_$(arch))
OUTPUT ?= libtinyadam.so

$(OUTPUT): adam.cu
	"$(NVCC)" -O3 -shared -Xcompiler -fPIC $(GENCODE) -o $@ $<
