// Stands in for libcuda.so.1 where there is no card. It runs nothing, and reports each launch.
#include <stdint.h>
#include <string.h>
#include "cuda.h"

void (*on_launch)(const uint64_t *configuration, void **parameters);
CUresult launch_result, map_result;

static __thread CUcontext current;

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **parameters, void **_) {
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  int overlaps = 0;
  for (unsigned i = 0; i < config->numAttrs; i++)
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      overlaps = config->attrs[i].value.programmaticStreamSerializationAllowed;
  uint64_t configuration[] = {
      config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, config->blockDimY,
      config->blockDimZ, config->sharedMemBytes, config->numAttrs, overlaps,
      (uint64_t)config->hStream, (uint64_t)f};
  if (on_launch) on_launch(configuration, parameters);
  return launch_result;
}

// The map holds every argument, for up to four dimensions.
CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
    const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  if (rank > 4 || (uint64_t)map % 64) return CUDA_ERROR_INVALID_VALUE;
  unsigned char choices[] = {type, rank, interleave, swizzle, promotion, fill};
  memset(map, 0, sizeof *map);
  map->opaque[0] = (cuuint64_t)address;
  map->opaque[1] = 1 << 21;  // which Triton clears under old drivers
  memcpy(map->opaque + 2, choices, sizeof choices);
  memcpy(map->opaque + 3, sizes, rank * sizeof *sizes);
  memcpy(map->opaque + 7, strides, (rank - 1) * sizeof *strides);
  memcpy(map->opaque + 10, box, rank * sizeof *box);
  memcpy(map->opaque + 12, steps, rank * sizeof *steps);
  return map_result;
}

CUresult cuCtxGetCurrent(CUcontext *context) { *context = current; return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { *version = 13020; return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)1;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = "the stand-in's reason";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = 232448;  // only the limits on shared memory are looked at
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

// A handle is the address of the binary, so that it tells kernels apart.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  *module = (CUmodule)image;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)module;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  *(CUdeviceptr *)value = pointer;
  return CUDA_SUCCESS;
}

#define SUCCEEDS(symbol) \
  int symbol##_stand_in(void) __asm__(#symbol); \
  int symbol##_stand_in(void) { return CUDA_SUCCESS; }

SUCCEEDS(cuCtxGetDevice) SUCCEEDS(cuCtxGetLimit) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamIsCapturing)
