// Stands in for the backend kernels of torch's products, below autograd. The first call of a kind
// asks Python for a decision. Later ones look it up, and start a kernel or go to the replaced one.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/gelu_ops.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>
#include <set>

#include "product.h"

namespace gemmpick {

enum Lasts { ONE_CALL, PRODUCT, RANGE };
constexpr size_t MOST_PRODUCTS = 1 << 16, MARKS = 1 << 16;

// A `Decision` of hook.py. With no `start` and no `interpret`, torch runs.
struct Route {
  PyObject *decision, *interpret = nullptr;
  const char* (*start)(const char* layout, size_t bytes, const uint64_t* addresses, void* stream) = nullptr;
  const char* layout = nullptr;
  Py_ssize_t bytes = 0, scratch_bytes = 0;
  ~Route();
};
struct Entry {
  std::shared_ptr<const Route> route;
  int64_t calls = 0, order = 0;
};
using Table = std::unordered_map<Product, Entry, ProductHash>;
struct Recording {
  std::thread::id thread;
  Table counts;
};

// Never destroyed, as other threads may multiply while the process exits.
struct State {
  std::mutex lock, releasing;  // neither is held while Python runs
  Table products, ranges;
  int64_t generation = 0;
  std::list<Recording> recordings;
  std::set<std::pair<int64_t, int64_t>> compiled_weights;
  std::vector<PyObject*> released;
  std::vector<std::unique_ptr<torch::Library>> libraries;
  std::atomic<bool> paused, reaches_matrices, reaches_batches, is_recording, has_compiled_weights;
  std::atomic<uint64_t> marks[MARKS];
  PyObject *decide, *set_eval_frame, *product_type;
  int (*current_stream)(int32_t device, void** stream);
}& state = *new State();

thread_local struct {
  int64_t caller, products;  // how many this thread has had decided
  bool is_inside;  // the replaced kernel, or a decision, whose own products are torch's
} thread;

template <typename T>
struct Setting {
  T &place, before;
  Setting(T& place, T value) : place(place), before(std::exchange(place, value)) {}
  ~Setting() { place = before; }
};

Route::~Route() {  // may run without the GIL
  std::lock_guard guard(state.releasing);
  state.released.push_back(decision);
}

struct InPython {
  PyGILState_STATE gil = PyGILState_Ensure();
  // Or torch.compile would trace our Python, when the product comes from a frame that it runs.
  PyObject* tracer = PyObject_CallOneArg(state.set_eval_frame, Py_None);
  ~InPython() {
    std::vector<PyObject*> released;
    { std::lock_guard guard(state.releasing); released.swap(state.released); }
    for (PyObject* each : released) Py_DECREF(each);
    if (tracer) Py_XDECREF(PyObject_CallOneArg(state.set_eval_frame, tracer)), Py_DECREF(tracer);
    PyGILState_Release(gil);
  }

  // Throws Python's pending error as torch's. Ctrl-C is instead delivered again, after the call.
  void rethrow() {
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) return PyErr_Clear(), PyErr_SetInterrupt();
    bool is_value = PyErr_ExceptionMatches(PyExc_ValueError);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback), PyErr_NormalizeException(&type, &error, &traceback);
    PyObject* text = PyObject_Str(error);
    std::string message = text ? PyUnicode_AsUTF8(text) ?: "" : "";
    PyErr_Clear();
    for (PyObject* each : {type, error, traceback, text}) Py_XDECREF(each);
    TORCH_CHECK_VALUE(!is_value, message);
    TORCH_CHECK(false, message);
  }
};

std::string dtype_name(int64_t code) { return std::string(c10::getDtypeNames(at::ScalarType(code)).first); }

PyObject* to_python(const Product& p) {
  auto& [a, b, c] = p.strides;
  return PyObject_CallFunction(state.product_type, "(LLLL)LLsL(LLL)LsLLLLLL((LL)(LL)(LL))z", p.m, p.n, p.k, p.batch,
                               p.a_by_rows, p.b_by_rows, dtype_name(p.dtype).c_str(), p.bias, p.alignment[A], p.alignment[B], p.alignment[C],
                               p.scale, dtype_name(p.out_dtype).c_str(), p.fast_accum, p.tf32, p.preshuffled, p.activation, p.device, p.caller,
                               a[0], a[1], b[0], b[1], c[0], c[1], p.obstacle);
}

Product from_python(PyObject* product) {
  Product p{};
  auto& [a, b, c] = p.strides;
  const char *dtype, *out_dtype, *obstacle;
  TORCH_CHECK(PyArg_ParseTuple(product, "(LLLL)LLsL(LLL)LsLLLLLL((LL)(LL)(LL))z", &p.m, &p.n, &p.k, &p.batch,
                               &p.a_by_rows, &p.b_by_rows, &dtype, &p.bias, &p.alignment[A], &p.alignment[B], &p.alignment[C],
                               &p.scale, &out_dtype, &p.fast_accum, &p.tf32, &p.preshuffled, &p.activation, &p.device, &p.caller,
                               &a[0], &a[1], &b[0], &b[1], &c[0], &c[1], &obstacle), "not a Product");
  p.dtype = int64_t(c10::getStringToDtypeMap().at(dtype));
  p.out_dtype = int64_t(c10::getStringToDtypeMap().at(out_dtype));
  return p;
}

std::shared_ptr<const Route> route_of(const Product& p, int64_t calls) {
  std::unique_lock guard(state.lock);
  if (auto found = state.products.find(p); found != state.products.end())
    return found->second.calls += calls, found->second.route;
  Product typical = representative(p);
  auto range = state.ranges.find(typical);
  std::shared_ptr<const Route> route = range == state.ranges.end() ? nullptr : range->second.route;
  int lasts = PRODUCT;
  if (!route) {
    int64_t generation = state.generation;
    guard.unlock();
    {
      c10::DeviceGuard device({p.device < 0 ? at::kCPU : at::kCUDA, c10::DeviceIndex(p.device)});
      InPython python;
      PyObject *decision = PyObject_CallFunction(state.decide, "N(LLLL)L", to_python(p), typical.m, typical.n, typical.k, typical.batch, calls);
      if (!decision) return python.rethrow(), nullptr;
      auto made = std::make_shared<Route>();
      PyObject *start, *ignored, *launch;
      made->decision = decision;
      if (!PyArg_ParseTuple(decision, "OOiO", &ignored, &ignored, &lasts, &launch)) python.rethrow();
      if (launch != Py_None) {
        if (!PyArg_ParseTuple(launch, "Oy#nO", &start, &made->layout, &made->bytes, &made->scratch_bytes, &ignored))
          python.rethrow();
        if (PyLong_Check(start)) made->start = decltype(made->start)(PyLong_AsVoidPtr(start));
        else made->interpret = start;
      }
      route = made;
    }
    guard.lock();
    if (generation != state.generation || lasts == ONE_CALL) return route;
  }
  if (state.products.size() >= MOST_PRODUCTS) state.products.clear();
  if (state.ranges.size() >= MOST_PRODUCTS) state.ranges.clear();
  if (lasts == RANGE) state.ranges[typical].route = route;
  Entry& entry = state.products.try_emplace(p, route).first->second;  // another thread may be first
  return entry.calls += calls, entry.route;
}

// Backward products run later, on other threads. They are known by the autograd node that the
// forward product made, and by their volume, which a checkpoint's recomputed products do not share.
std::pair<std::atomic<uint64_t>&, uint64_t> mark_of(uint64_t thread_id, uint64_t node, const Product& p) {
  uint64_t place = node + thread_id * 40503;
  return {state.marks[place % MARKS], place * 0x9E3779B97F4A7C15ull + uint64_t(p.m) * p.n * p.k * p.batch};
}

bool is_reached(const Product& p, const torch::autograd::Node* node) {
  if (node) {
    auto [mark, expected] = mark_of(node->thread_id(), node->sequence_nr(), p);
    if (mark == expected) return true;
  }
  if (!state.has_compiled_weights) return false;
  std::lock_guard guard(state.lock);
  auto has = [](int64_t x, int64_t y) { return state.compiled_weights.contains(std::minmax(x, y)); };
  return has(p.n, p.k) || (node && has(p.m, p.n));
}

struct Hook : c10::OperatorKernel {
  c10::SafeKernelFunction replaced;
  Signature at;
  c10::DispatchKey key;
  bool runs_kernels;  // or else it only records

  Hook(const c10::OperatorHandle& op, c10::DispatchKey key, bool runs_kernels)
      : replaced(op.getComputedKernelForDispatchKey(key)), at(op.schema()), key(key), runs_kernels(runs_kernels) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    auto& own = thread;
    if (own.is_inside) return replaced.callBoxed(op, keys, stack);
    Setting inside(own.is_inside, true);
    Product p{};
    p.caller = own.caller ?: (at.dims == 2 ? state.reaches_matrices : state.reaches_batches).load();
    auto node = p.caller && !state.is_recording ? nullptr : torch::autograd::get_current_node();
    bool may_run = runs_kernels && !state.paused && (p.caller || node || state.has_compiled_weights);
    c10::IValue* given = &(*stack)[stack->size() - at.count];
    const Tensor* tensors[SLOTS] = {};
    if (!(may_run || state.is_recording) || !describe(at, given, p, tensors))
      return replaced.callBoxed(op, keys, stack);

    if (may_run && !p.caller) p.caller = is_reached(p, node.get());
    std::shared_ptr<const Route> route;
    if (may_run && p.caller) {
      own.products++;
      if ((route = route_of(p, 1)) && !route->start && !route->interpret) route = nullptr;
      if (c10::GradMode::is_enabled() && (tensors[A]->requires_grad() || tensors[B]->requires_grad())) {
        auto [mark, value] = mark_of(at::RecordFunction::currentThreadId(), at::sequence_number::peek() - 1, p);
        mark.store(value, std::memory_order_relaxed);
      }
    }
    if (Tensor c = route ? run(*route, p, tensors) : Tensor(); c.defined()) {
      stack->resize(stack->size() - at.count);
      stack->emplace_back(std::move(c));
    } else {
      if (p.preshuffled)  // panels.unshuffled
        given[at.a + 1] = tensors[B]->view(at::kLong).transpose(1, 2).reshape({p.n, -1}).view(tensors[B]->scalar_type()).t();
      replaced.callBoxed(op, keys, stack);
    }
    if (state.is_recording) {
      std::lock_guard guard(state.lock);
      for (Recording& each : state.recordings)
        if (node || each.thread == std::this_thread::get_id()) each.counts.try_emplace(p, nullptr, 0, each.counts.size()).first->second.calls++;
    }
  }

  // Undefined after Ctrl-C in the interpreter.
  Tensor run(const Route& route, const Product& p, const Tensor** tensors) {
    c10::Device device = tensors[A]->device();
    c10::DeviceGuard guard(device);
    // From torch's allocator on each call, which makes scratch safe across streams and graphs.
    auto empty = [&](c10::IntArrayRef shape, at::ScalarType dtype) {
      return at::_ops::empty_memory_format::redispatch(c10::DispatchKeySet(key), c10::fromIntArrayRefKnownNonNegative(shape),
                                                       dtype, at::kStrided, device, std::nullopt, std::nullopt);
    };
    int64_t shape[] = {p.batch, p.m, p.n};
    Tensor c = tensors[C] ? *tensors[C] : empty({shape + 3 - at.dims, shape + 3}, at::ScalarType(p.out_dtype));
    Tensor scratch = route.scratch_bytes ? empty(route.scratch_bytes, at::kByte) : Tensor();
    uint64_t addresses[SLOTS] = {};
    addresses[C] = uint64_t(c.mutable_data_ptr());
    addresses[SCRATCH] = scratch.defined() ? address_of(scratch) : 0;
    for (Slot slot : {A, B, BIAS, SCALE_A, SCALE_B}) addresses[slot] = tensors[slot] ? address_of(*tensors[slot]) : 0;
    if (route.start) {
      void* stream = nullptr;
      TORCH_CHECK(!state.current_stream(device.index(), &stream), "gemmpick: torch has no current stream");
      const char* failure = route.start(route.layout, route.bytes, addresses, stream);
      TORCH_CHECK(!failure, "gemmpick: ", failure);
    } else {
      InPython python;
      auto [a, b, out, bias, scale_a, scale_b, _] = addresses;
      PyObject* done = PyObject_CallFunction(route.interpret, "KKKKKK", a, b, out, bias, scale_a, scale_b);
      if (!done) return python.rethrow(), Tensor();
      Py_DECREF(done);
    }
    if (p.activation == RELU) c.relu_();
    if (p.activation == GELU) at::_ops::gelu_::call(c, device.is_cuda() ? "tanh" : "none");  // as torch's kernels
    return c;
  }
};

void install(const char* backend, bool runs_kernels) {
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silent;  // torch warns that a kernel is being replaced
  c10::WarningUtils::WarningHandlerGuard quiet(&silent);
  auto key = c10::parseDispatchKey(backend);
  auto& library = state.libraries.emplace_back(std::make_unique<torch::Library>(torch::Library::IMPL, "aten", key, __FILE__, __LINE__));
  for (std::string name : {"mm", "addmm", "addmm_", "_addmm_activation", "bmm", "baddbmm", "baddbmm_", "_scaled_mm", "_scaled_mm_v2", "mv"})
    for (std::string overload : {"", "out", "dtype", "dtype_out"}) {
      auto op = c10::Dispatcher::singleton().findSchema({"aten::" + name, overload});
      if (!op || !op->hasComputedKernelForDispatchKey(key) || (name == "mv" && !overload.empty())) continue;
      library->impl((overload.empty() ? name : name + "." + overload).c_str(),
                    torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Hook>(*op, key, runs_kernels)));
    }
}

// What hook.py calls. Each has the GIL.

#define FUNCTION(name, format, ...) \
  {name, [](PyObject*, PyObject* arguments) -> PyObject* { \
    long long x = 0, y = 0, z = 0; \
    PyObject *first = nullptr, *second = nullptr; \
    if (!PyArg_ParseTuple format) return nullptr; \
    try { __VA_ARGS__; } catch (const c10::Error& error) { \
      return PyErr_Format(PyExc_RuntimeError, "%s", error.what_without_backtrace()); \
    } \
    Py_RETURN_NONE; \
  }, METH_VARARGS}

// [(order, product, calls, decision)]. Takes a copy, since making tuples may run a finaliser.
PyObject* listed(Table table) {
  PyObject* rows = PyList_New(0);
  for (auto& [p, entry] : table) {
    PyObject* row = Py_BuildValue("LNLO", entry.order, to_python(p), entry.calls, entry.route ? entry.route->decision : Py_None);
    PyList_Append(rows, row), Py_DECREF(row);
  }
  return rows;
}

Table take_counts(bool forgets) {
  std::lock_guard guard(state.lock);
  Table counted;
  for (auto& [p, entry] : state.products)
    if (entry.calls) counted[p] = entry, entry.calls = 0;
  if (forgets) state.products.clear(), state.ranges.clear(), state.generation++;
  return counted;
}

// Starts a recording and gives its address, or ends the one at this address and gives its rows.
PyObject* record(Recording* ending) {
  std::unique_lock guard(state.lock);
  Table counts = ending ? std::move(ending->counts) : Table();
  state.recordings.remove_if([&](Recording& each) { return &each == ending; });
  Recording* started = ending ? nullptr : &state.recordings.emplace_back(Recording{std::this_thread::get_id()});
  state.is_recording = !state.recordings.empty();
  guard.unlock();
  return started ? PyLong_FromVoidPtr(started) : listed(std::move(counts));
}

// call_as(caller, function, *arguments)
PyObject* call_as(PyObject*, PyObject* const* given, Py_ssize_t count) {
  Setting<int64_t> caller(thread.caller, PyLong_AsLongLong(given[0]));
  Setting inside(thread.is_inside, false);
  return PyObject_Vectorcall(given[1], given + 2, count - 2, nullptr);
}

PyMethodDef methods[] = {
    {"call_as", PyCFunction(call_as), METH_FASTCALL},
    FUNCTION("connect", (arguments, "OOLO", &first, &second, &x, &state.product_type), Py_INCREF(state.product_type),
             state.decide = Py_NewRef(first), state.set_eval_frame = Py_NewRef(second),
             state.current_stream = decltype(state.current_stream)(x)),
    FUNCTION("install", (arguments, "UL", &first, &x), install(PyUnicode_AsUTF8(first), x)),
    FUNCTION("uninstall", (arguments, ""), state.libraries.clear()),
    FUNCTION("switch", (arguments, "LLL", &x, &y, &z), state.paused = x, state.reaches_matrices = y, state.reaches_batches = z),
    FUNCTION("reach_compiled", (arguments, "LLL", &x, &y, &z), std::lock_guard guard(state.lock);
             if (z) state.compiled_weights.insert(std::minmax(x, y)); else state.compiled_weights.erase(std::minmax(x, y));
             state.has_compiled_weights = !state.compiled_weights.empty()),
    FUNCTION("prepare", (arguments, "O!", &PyTuple_Type, &first), route_of(from_python(first), 0)),
    FUNCTION("representative", (arguments, "O!", &PyTuple_Type, &first), return to_python(representative(from_python(first)))),
    FUNCTION("take_counts", (arguments, "L", &x), return listed(take_counts(x))),
    FUNCTION("record", (arguments, "|L", &x), return record(reinterpret_cast<Recording*>(x))),
    FUNCTION("products", (arguments, ""), return PyLong_FromLongLong(thread.products)),
    {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hook", nullptr, -1, methods};

}  // namespace gemmpick

PyMODINIT_FUNC PyInit_hook() { return PyModule_Create(&gemmpick::definition); }
