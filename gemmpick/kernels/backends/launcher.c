// Starts the launches that launcher.py has laid out. A layout is never written to, so any number
// of threads may share it, and a graph that captures a launch keeps its own copy of the parameters.
// `start_kernels` and `start_library` need no GIL. They return NULL, or what went wrong.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include "cuda.h"

enum { MOST_TENSORS = 16, MOST_PARAMETERS = 128, MOST_MAPS = 8, MOST_RANK = 5, CACHE_BITS = 11 };

// A layout is a run of 64-bit words: each Launch is followed by its Parameters, and each Parameter
// that is a tensor map by its Tiling.
typedef struct {
  uint64_t function, device, grid_x, grid_y, threads, shared_bytes, overlaps, parameters;
} Launch;

typedef struct {
  int64_t slot;  // the tensor whose address is added to the value, or -1
  uint64_t value, is_map;
} Parameter;

typedef struct {  // innermost first, with strides in bytes
  uint64_t type, swizzle, rank, sizes[MOST_RANK], strides[MOST_RANK], box[MOST_RANK];
} Tiling;

// Maps by address and tiling. A newcomer evicts whatever has its hash.
static struct {
  uint64_t address;
  Tiling tiling;
  unsigned char map[sizeof(CUtensorMap)];
} cache[1 << CACHE_BITS];

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t descriptor_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread char failure[256];
static PyObject *data_ptr;
static int driver_version;

static int failed(CUresult result, const char *action) {
  if (result == CUDA_SUCCESS) return 0;
  const char *reason = NULL;
  cuGetErrorString(result, &reason);
  snprintf(failure, sizeof failure, "CUDA error %d while %s: %s", (int)result, action,
           reason ? reason : "unknown");
  return 1;
}

static PyObject *raise_failure(void) { return PyErr_Format(PyExc_RuntimeError, "%s", failure); }

// A thread that has not yet touched the card has no context.
static CUresult ensure_context(int ordinal) {
  CUcontext context = NULL;
  CUdevice device;
  CUresult result = cuCtxGetCurrent(&context);
  if (result || context) return result;
  if ((result = cuDeviceGet(&device, ordinal))) return result;
  if ((result = cuDevicePrimaryCtxRetain(&context, device))) return result;
  return cuCtxSetCurrent(context);
}

static CUresult encode(CUtensorMap *map, const Tiling *tiling, uint64_t address) {
  cuuint32_t box[MOST_RANK], steps[MOST_RANK];
  uint64_t span = 1;
  for (unsigned i = 0; i < tiling->rank; i++) {
    box[i] = tiling->box[i];
    steps[i] = 1;
    span += (tiling->sizes[i] - 1) * tiling->strides[i];
  }
  CUresult result = cuTensorMapEncodeTiled(
      map, tiling->type, tiling->rank, (void *)address, tiling->sizes, tiling->strides + 1, box,
      steps, CU_TENSOR_MAP_INTERLEAVE_NONE, tiling->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  // Drivers up to 13.1 may set this bit wrongly for a small tensor. Newer Tritons clear it too.
  if (driver_version <= 13010 && span < 128 * 1024) map->opaque[1] &= ~(1ull << 21);
  return result;
}

static CUresult look_up(CUtensorMap *map, const Tiling *tiling, uint64_t address) {
  uint64_t hash = (address + tiling->sizes[0] + (tiling->sizes[1] << 32)) * 0x9E3779B97F4A7C15ull;
  __auto_type entry = &cache[hash >> (64 - CACHE_BITS)];
  if (entry->address == address && !memcmp(&entry->tiling, tiling, sizeof *tiling)) {
    memcpy(map, entry->map, sizeof *map);
    return CUDA_SUCCESS;
  }
  CUresult result = encode(map, tiling, address);
  if (result) return result;
  entry->address = address;
  entry->tiling = *tiling;
  memcpy(entry->map, map, sizeof *map);
  return CUDA_SUCCESS;
}

// Returns where the next launch begins, or NULL after a failure.
static const char *start_one(const char *next, const uint64_t *addresses, CUstream stream) {
  const Launch *launch = (const Launch *)next;
  next += sizeof *launch;
  _Alignas(128) CUtensorMap maps[MOST_MAPS];
  uint64_t values[MOST_PARAMETERS];  // of a 32-bit parameter, the driver reads the low half
  void *parameters[MOST_PARAMETERS];
  for (unsigned i = 0, used = 0; i < launch->parameters; i++) {
    const Parameter *parameter = (const Parameter *)next;
    next += sizeof *parameter;
    if (i == MOST_PARAMETERS || used + parameter->is_map > MOST_MAPS) {
      strcpy(failure, "the kernel has too many parameters for the launcher");
      return NULL;
    }
    values[i] = parameter->value + (parameter->slot < 0 ? 0 : addresses[parameter->slot]);
    parameters[i] = &values[i];
    if (parameter->is_map) {
      parameters[i] = &maps[used++];
      pthread_mutex_lock(&cache_lock);
      CUresult result = look_up(parameters[i], (const Tiling *)next, values[i]);
      pthread_mutex_unlock(&cache_lock);
      if (failed(result, "making a tensor map")) return NULL;
      next += sizeof(Tiling);
    }
  }
  CUlaunchAttribute overlap = {
      .id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
      .value.programmaticStreamSerializationAllowed = 1,
  };
  CUlaunchConfig config = {
      .gridDimX = launch->grid_x, .gridDimY = launch->grid_y, .gridDimZ = 1,
      .blockDimX = launch->threads, .blockDimY = 1, .blockDimZ = 1,
      .sharedMemBytes = launch->shared_bytes, .hStream = stream,
      .attrs = &overlap, .numAttrs = launch->overlaps,
  };
  CUresult result = cuLaunchKernelEx(&config, (CUfunction)launch->function, parameters, NULL);
  return failed(result, "launching a kernel") ? NULL : next;
}

static const char *start_kernels(const char *layout, size_t bytes, const uint64_t *addresses,
                                 void *stream) {
  uint64_t device = ((const Launch *)layout)->device;
  if (failed(ensure_context(device), "entering the card's context")) return failure;
  for (const char *next = layout; next < layout + bytes;)
    if (!(next = start_one(next, addresses, stream))) return failure;
  return NULL;
}

// The layout of a cuBLASLt instance: two of the library's functions, then their arguments.
typedef struct {
  int (*matmul)(void *, void *, const float *, uint64_t, void *, uint64_t, void *, const float *,
                uint64_t, void *, uint64_t, void *, const void *, uint64_t, size_t, void *);
  int (*set_attribute)(void *, int, const void *, size_t);
  void *handle, *operation, *a, *b, *c, *algorithm;
  uint64_t workspace_bytes, attributes[3], device;  // those of the slots from BIAS on
} LibraryCall;

static const char *start_library(const char *layout, size_t bytes, const uint64_t *addresses,
                                 void *stream) {
  enum { A, B, C, BIAS, SCALE_A, SCALE_B, SCRATCH };  // Slot in common/call.py
  static const float one = 1, zero = 0;
  const LibraryCall *call = (const LibraryCall *)layout;
  if (failed(ensure_context(call->device), "entering the card's context")) return failure;
  int status = 0;
  int is_written = addresses[BIAS] || addresses[SCALE_A];  // the descriptor holds these addresses
  if (is_written) pthread_mutex_lock(&descriptor_lock);
  for (int slot = BIAS; slot <= SCALE_B && !status; slot++)
    if (addresses[slot])
      status =
          call->set_attribute(call->operation, call->attributes[slot - BIAS], &addresses[slot], 8);
  if (!status)  // the library's first operand is our B
    status = call->matmul(call->handle, call->operation, &one, addresses[B], call->b, addresses[A],
                          call->a, &zero, addresses[C], call->c, addresses[C], call->c,
                          call->algorithm, addresses[SCRATCH], call->workspace_bytes, stream);
  if (is_written) pthread_mutex_unlock(&descriptor_lock);
  if (!status) return NULL;
  // The hook knows the library's refusal by this first word.
  snprintf(failure, sizeof failure, "cuBLASLt error %d while launching a kernel", status);
  return failure;
}

static int read_address(PyObject *tensor, uint64_t *address) {
  if (tensor == Py_None) return 0;
  PyObject *number = PyObject_CallMethodNoArgs(tensor, data_ptr);
  if (!number) return -1;
  *address = (uint64_t)PyLong_AsVoidPtr(number);
  Py_DECREF(number);
  return PyErr_Occurred() ? -1 : 0;
}

// start(layout, stream, operands, scratch). The scratch takes the slot after the operands.
static PyObject *start(PyObject *module, PyObject *const *given, Py_ssize_t count) {
  if (count != 4 || !PyBytes_Check(given[0]) || !PyTuple_Check(given[2]) ||
      PyTuple_GET_SIZE(given[2]) >= MOST_TENSORS) {
    PyErr_SetString(PyExc_TypeError, "expected a layout, a stream, the operands and the scratch");
    return NULL;
  }
  CUstream stream = PyLong_AsVoidPtr(given[1]);
  if (PyErr_Occurred()) return NULL;
  uint64_t addresses[MOST_TENSORS] = {0};
  Py_ssize_t operands = PyTuple_GET_SIZE(given[2]);
  for (Py_ssize_t i = 0; i <= operands; i++)
    if (read_address(i < operands ? PyTuple_GET_ITEM(given[2], i) : given[3], &addresses[i]))
      return NULL;
  const char *error;
  Py_BEGIN_ALLOW_THREADS  // the driver waits when its queue is full
  error = start_kernels(PyBytes_AS_STRING(given[0]), PyBytes_GET_SIZE(given[0]), addresses, stream);
  Py_END_ALLOW_THREADS
  if (error) return raise_failure();
  Py_RETURN_NONE;
}

// load(cubin, name, shared_bytes, device) gives the kernel's handle and its most threads a block.
// Triton's own loader would need a C compiler on the machine that has the card.
static PyObject *load(PyObject *self, PyObject *arguments) {
  enum { DEFAULT_SHARED_BYTES = 48 * 1024 };
  const char *cubin, *name;
  Py_ssize_t cubin_bytes;
  int shared_bytes, device, most_threads;
  if (!PyArg_ParseTuple(arguments, "y#sii", &cubin, &cubin_bytes, &name, &shared_bytes, &device))
    return NULL;
  CUmodule module;
  CUfunction function;
  CUresult result;
  Py_BEGIN_ALLOW_THREADS
  result = ensure_context(device);
  if (!result) result = cuModuleLoadData(&module, cubin);
  if (!result) result = cuModuleGetFunction(&function, module, name);
  if (!result)
    result = cuFuncGetAttribute(&most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
  if (!result && shared_bytes > DEFAULT_SHARED_BYTES)
    result = cuFuncSetCacheConfig(function, CU_FUNC_CACHE_PREFER_SHARED)
        ?: cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
  Py_END_ALLOW_THREADS
  if (failed(result, "loading a kernel")) return raise_failure();
  return Py_BuildValue("Ki", (unsigned long long)function, most_threads);
}

static PyMethodDef methods[] = {
    {"start", (PyCFunction)(void *)start, METH_FASTCALL}, {"load", load, METH_VARARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", NULL, -1, methods};

PyMODINIT_FUNC PyInit_launcher(void) {
  if (failed(cuDriverGetVersion(&driver_version), "asking for the driver's version"))
    return raise_failure();
  if (!(data_ptr = PyUnicode_InternFromString("data_ptr"))) return NULL;
  PyObject *module = PyModule_Create(&definition);
  if (!module || PyModule_AddIntConstant(module, "START_KERNELS", (long)start_kernels) ||
      PyModule_AddIntConstant(module, "START_LIBRARY", (long)start_library))
    return NULL;
  return module;
}
