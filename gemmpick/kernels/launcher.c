// Starts the launches that launcher.py has laid out. A layout is never written to, so any number
// of threads may share it, and a graph that captures a launch keeps its own copy of the parameters.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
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

// Maps by address and tiling. A newcomer evicts whatever has its hash. The GIL guards them.
static struct {
  uint64_t address;
  Tiling tiling;
  unsigned char map[sizeof(CUtensorMap)];
} cache[1 << CACHE_BITS];

static PyObject *data_ptr;
static int driver_version;

static int failed(CUresult result, const char *action) {
  if (result == CUDA_SUCCESS) return 0;
  const char *reason = NULL;
  cuGetErrorString(result, &reason);
  PyErr_Format(PyExc_RuntimeError, "CUDA error %d while %s: %s", (int)result, action,
               reason ? reason : "unknown");
  return 1;
}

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

// Returns where the next launch begins, or NULL with an exception set.
static const char *start_one(const char *next, const uint64_t *addresses, CUstream stream) {
  const Launch *launch = (const Launch *)next;
  next += sizeof *launch;
  if (failed(ensure_context(launch->device), "entering the card's context")) return NULL;
  _Alignas(128) CUtensorMap maps[MOST_MAPS];
  uint64_t values[MOST_PARAMETERS];  // of a 32-bit parameter, the driver reads the low half
  void *parameters[MOST_PARAMETERS];
  for (unsigned i = 0, used = 0; i < launch->parameters; i++) {
    const Parameter *parameter = (const Parameter *)next;
    next += sizeof *parameter;
    if (i == MOST_PARAMETERS || used + parameter->is_map > MOST_MAPS) {
      PyErr_SetString(PyExc_ValueError, "the kernel has too many parameters for the launcher");
      return NULL;
    }
    values[i] = parameter->value + (parameter->slot < 0 ? 0 : addresses[parameter->slot]);
    parameters[i] = &values[i];
    if (parameter->is_map) {
      parameters[i] = &maps[used++];
      CUresult result = look_up(parameters[i], (const Tiling *)next, values[i]);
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
  CUresult result;
  Py_BEGIN_ALLOW_THREADS  // the driver waits when its queue is full
  result = cuLaunchKernelEx(&config, (CUfunction)launch->function, parameters, NULL);
  Py_END_ALLOW_THREADS
  return failed(result, "launching a kernel") ? NULL : next;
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
  const char *next = PyBytes_AS_STRING(given[0]), *end = next + PyBytes_GET_SIZE(given[0]);
  while (next < end)
    if (!(next = start_one(next, addresses, stream))) return NULL;
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"start", (PyCFunction)(void *)start, METH_FASTCALL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gemmpick_launcher", NULL, -1, methods};

PyMODINIT_FUNC PyInit_gemmpick_launcher(void) {
  if (failed(cuDriverGetVersion(&driver_version), "asking for the driver's version")) return NULL;
  if (!(data_ptr = PyUnicode_InternFromString("data_ptr"))) return NULL;
  return PyModule_Create(&definition);
}
