// Stands in for libcuda.so.1 where there is no card. It runs nothing, and reports each launch.
#include <string.h>
#include "cuda.h"

void (*on_launch)(const unsigned *geometry, CUstream stream, int overlaps, void **parameters);

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **parameters, void **_) {
  unsigned geometry[] = {config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX};
  int overlaps = 0;
  for (unsigned i = 0; i < config->numAttrs; i++)
    overlaps |= config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  on_launch(geometry, config->hStream, overlaps, parameters);
  return CUDA_SUCCESS;
}

// The map holds the address, the sizes and the strides in bytes, innermost first.
CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
    const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  memset(map, 0, sizeof *map);
  map->opaque[0] = (cuuint64_t)address;
  memcpy(map->opaque + 1, sizes, rank * sizeof *sizes);
  memcpy(map->opaque + 1 + rank, strides, (rank - 1) * sizeof *strides);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) { *context = (CUcontext)1; return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { *version = 13020; return CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = 232448;  // only the limits on shared memory are looked at
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  *module = (CUmodule)1;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)1;
  return CUDA_SUCCESS;
}

#define SUCCEEDS(symbol) \
  int symbol##_stand_in(void) __asm__(#symbol); \
  int symbol##_stand_in(void) { return CUDA_SUCCESS; }

SUCCEEDS(cuCtxGetDevice) SUCCEEDS(cuCtxGetLimit) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuGetErrorString) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuPointerGetAttribute) SUCCEEDS(cuStreamIsCapturing)
