// Stands in for the backend kernels of torch's products, below autograd. Each call starts one of
// our kernels, or goes on to the kernel that was replaced.
#define PY_SSIZE_T_CLEAN
#include "routes.h"
#include "replaced.h"
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_scaled_mm_ops.h>
#include <ATen/ops/gelu_ops.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>
#include <set>

namespace gemmpick {

struct Recording {
  std::thread::id thread;
  Table counts;
};

struct State {  // under `routes.lock`, but for the atomics
  std::atomic<bool> paused, takes_matrices, takes_batches, is_recording, has_compiled_weights;
  std::atomic<bool> is_batch_invariant;
  int (*current_stream)(int32_t device, void** stream);
  std::list<Recording> recordings;
  std::set<std::pair<int64_t, int64_t>> compiled_weights;
  std::vector<std::unique_ptr<torch::Library>> libraries;
  std::atomic<uint64_t> nodes[1 << 16];
}& state = *new State();

thread_local struct {
  int64_t caller;    // zero outside gemmpick's functions and the patched layers
  int64_t launches;  // how many of its products have run on our kernels
  uint64_t hash;     // of the arguments that are being boxed
  bool is_inside;    // of the replaced kernel or of a decision, whose own products are torch's
} thread;

template <typename T>
struct Setting {
  T &place, before;
  Setting(T& place, T value) : place(place), before(std::exchange(place, value)) {}
  ~Setting() { place = before; }
};

// The backward products of a patched layer or a function run later, on other threads. They are
// known by the forward's autograd node, and by their volume, which sets a checkpoint's products
// apart.
std::pair<std::atomic<uint64_t>&, uint64_t> node_mark(uint64_t thread_id, uint64_t sequence,
                                                      const Product& p) {
  uint64_t place = sequence + thread_id * 40503, volume = uint64_t(p.m) * p.n * p.k * p.batch;
  return {state.nodes[place % std::size(state.nodes)], place * GOLDEN + volume};
}

void take_backward(const Product& p) {
  auto [mark, value] =
      node_mark(at::RecordFunction::currentThreadId(), at::sequence_number::peek() - 1, p);
  mark.store(value, std::memory_order_relaxed);
}

// Whether a product that runs outside any patched layer belongs to one.
bool is_patched(const Product& p) {
  auto node = torch::autograd::get_current_node();
  if (node) {
    auto [mark, value] = node_mark(node->thread_id(), node->sequence_nr(), p);
    if (mark == value) return true;
  }
  if (!state.has_compiled_weights) return false;
  std::lock_guard guard(routes.lock);
  auto has = [](int64_t x, int64_t y) {
    return state.compiled_weights.contains(std::minmax(x, y));
  };
  return has(p.n, p.k) || (node && has(p.m, p.n));
}

struct Hook : c10::OperatorKernel {
  Replaced replaced;
  Signature at;
  c10::DispatchKey key;
  bool runs_kernels;  // or else it only records
  TorchPath path;

  Hook(const c10::OperatorHandle& op, c10::DispatchKey key, bool runs_kernels)
      : replaced(op, key), at(op.schema()), key(key), runs_kernels(runs_kernels) {
    bool is_ours = op.operator_name().getNamespace() != "aten";
    path = is_ours ? TorchPath::CONVERTED : at.offsets >= 0 ? TorchPath::GROUPED : TorchPath::BLAS;
  }

  bool is_switched() const { return at.dims == 2 ? state.takes_matrices : state.takes_batches; }

  bool may_take(int64_t caller) const {
    if (!runs_kernels || state.paused) return false;
    return caller || is_switched() || state.has_compiled_weights ||
           torch::autograd::get_current_node();
  }

  bool takes(const Product& p, int64_t caller, bool needs_gradient) const {
    bool is_direct = caller || (!is_switched() && is_patched(p));
    if (is_direct && needs_gradient) take_backward(p);
    return is_direct || is_switched();
  }

  // A named instance and batch invariance are promises that torch's kernel would not keep.
  const char* obstacle_in_settings(const Product& p) const {
    if (p.caller > FUNCTION || state.is_batch_invariant) return nullptr;
    return setting_that_needs_torch(at::ScalarType(p.dtype),
                                    p.preshuffled ? TorchPath::CONVERTED : path);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    auto& own = thread;
    uint64_t hash = std::exchange(own.hash, 0);
    if (own.is_inside) return replaced.kernel().callBoxed(op, keys, stack);
    Setting inside(own.is_inside, true);
    Product p{};
    p.caller = own.caller ?: SWITCH;
    c10::IValue* given = &(*stack)[stack->size() - at.count];
    const Tensor* tensors[SLOTS] = {};
    bool may = may_take(own.caller);
    if (!(may || state.is_recording) || !describe(at, given, p, tensors))
      return replaced.kernel().callBoxed(op, keys, stack);

    Tensor c;
    if (may && takes(p, own.caller, needs_gradient(*tensors[A], *tensors[B]))) {
      // The hash leaves out the addresses, which may be the obstacle where there is an output.
      bool is_hashable = !p.preshuffled && !(p.obstacle && at.out >= 0);
      // Only the route depends on the settings: a recording keeps the product as it was.
      Setting obstacle(p.obstacle, p.obstacle ?: obstacle_in_settings(p));
      if (auto route = route_of(p, 1, is_hashable ? hash : 0)) c = run(*route, p, tensors);
    }
    if (c.defined()) {
      own.launches++;
      stack->resize(stack->size() - at.count);
      stack->emplace_back(std::move(c));
    } else {
      if (p.preshuffled) given[at.a + 1] = unshuffled(*tensors[B]);
      if (p.bias >= OFFSETS && may && own.caller) given[at.offsets] = bounded_offsets(p, tensors);
      replaced.kernel().callBoxed(op, keys, stack);
    }
    if (!state.is_recording) return;
    std::lock_guard guard(routes.lock);
    for (auto& [recorder, counts] : state.recordings)
      if (recorder == std::this_thread::get_id() || torch::autograd::get_current_node())
        counts.try_emplace(p, nullptr, 0, counts.size()).first->second.calls++;
  }

  template <typename... Args>
  static bool needs_gradient(const Args&... arguments) {
    auto needs = []<typename T>(const T& x) {
      if constexpr (std::is_same_v<T, Tensor>) return x.requires_grad();
      return false;
    };
    return c10::GradMode::is_enabled() && (needs(arguments) || ...);
  }

  // Undefined where torch is to run the call: after a refusal, or Ctrl-C in the interpreter.
  Tensor run(const Route& route, const Product& p, const Tensor** tensors) const {
    c10::Device device = tensors[A]->device();
    c10::DeviceGuard guard(device);
    // From torch's allocator on each call, which makes scratch safe across streams and graphs.
    auto* allocator = device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                                       : c10::GetAllocator(at::kCPU);
    int64_t shape[] = {p.batch, p.m, p.n}, dims = p.bias == OFFSETS_OF_K ? 3 : at.dims;
    Tensor c = tensors[C] ? *tensors[C]
                          : Tensor(at::detail::empty_generic(
                                c10::IntArrayRef(shape + 3 - dims, dims), allocator,
                                c10::DispatchKeySet(key), at::ScalarType(p.out_dtype), {}));
    auto scratch = route.scratch_bytes ? allocator->allocate(route.scratch_bytes) : at::DataPtr();
    uint64_t addresses[SLOTS] = {};
    for (Slot slot : {A, B, BIAS, SCALE_A, SCALE_B})
      if (tensors[slot]) addresses[slot] = address_of(*tensors[slot]);
    Tensor copies[C];
    for (Slot slot : {A, B})
      if (p.copied >> slot & 1)
        addresses[slot] = address_of(copies[slot] = tensors[slot]->contiguous());
    addresses[C] = uint64_t(c.mutable_data_ptr());
    addresses[SCRATCH] = uint64_t(scratch.get());
    if (route.start) {
      void* stream = nullptr;
      TORCH_CHECK(!device.is_cuda() || !state.current_stream(device.index(), &stream),
                  "gemmpick: no current stream");
      const char* failure = route.start(route.layout, route.layout_bytes, addresses, stream);
      // The library sees the addresses only now, so no earlier check can rule this out.
      if (failure && std::string_view(failure).starts_with("cuBLASLt"))
        return leave_to_torch(p), Tensor();
      TORCH_CHECK(!failure, "gemmpick: ", failure);
    } else {
      InPython python;
      auto [a, b, out, bias, scale_a, scale_b, _] = addresses;
      PyObject* done =
          PyObject_CallFunction(route.interpret, "KKKKKK", a, b, out, bias, scale_a, scale_b);
      if (!done) return python.rethrow(), Tensor();
      Py_DECREF(done);
    }
    if (p.activation == RELU) c.relu_();
    if (p.activation == GELU)
      at::_ops::gelu_::call(c, device.is_cuda() ? "tanh" : "none");  // as torch
    return c;
  }
};

// Boxing and describing a call take a microsecond. The usual operators skip both where torch runs.
// Not _grouped_mm: torch may loop over `mm` in it, and only the boxed call keeps those from us.
template <typename Result, typename... Args>
torch::CppFunction unboxed(std::unique_ptr<Hook> made, c10::OperatorHandle op,
                           Result (*)(Args...)) {
  const Hook* hook = made.get();
  auto boxed = c10::KernelFunction::makeFromBoxedFunctor(std::move(made));
  return torch::CppFunction([=](c10::DispatchKeySet keys, Args... arguments) -> Result {
    auto& own = thread;
    bool is_torchs = own.is_inside || (!state.is_recording && !hook->may_take(own.caller));
    if (!is_torchs && !state.is_recording) {
      uint64_t hash = hook->at.count * 8 + hook->at.dims + ((own.caller ?: SWITCH) << 8);
      (mix(hash, arguments), ...);
      auto dtype = std::get<0>(std::tie(arguments...)).scalar_type();
      mix(hash, uint64_t(setting_that_needs_torch(dtype, hook->path)) * 2 + allows_tf32(dtype));
      Shortcut& shortcut = routes.shortcuts[hash % SHORTCUTS];
      is_torchs = shortcut.hash == hash;
      if (!is_torchs) {
        own.hash = hash;
      } else if (hook->takes(shortcut.product, own.caller, Hook::needs_gradient(arguments...))) {
        shortcut.calls.fetch_add(1, std::memory_order_relaxed);
      }
    }
    return (is_torchs ? hook->replaced.kernel() : boxed)
        .template call<Result, Args...>(op, keys, arguments...);
  });
}

template <typename Op, typename... Others>
torch::CppFunction kernel_for(std::unique_ptr<Hook> hook, c10::OperatorHandle op) {
  if (op.operator_name() == c10::OperatorName(Op::name, Op::overload_name))
    return unboxed(std::move(hook), op, static_cast<typename Op::schema*>(nullptr));
  if constexpr (sizeof...(Others) > 0) return kernel_for<Others...>(std::move(hook), op);
  return torch::CppFunction::makeFromBoxedFunctor(std::move(hook));
}

void install(const char* backend, bool runs_kernels) {
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silent;  // torch warns that a kernel is being replaced
  c10::WarningUtils::WarningHandlerGuard quiet(&silent);
  auto key = c10::parseDispatchKey(backend);
  auto& library = state.libraries.emplace_back(
      std::make_unique<torch::Library>(torch::Library::IMPL, "aten", key, __FILE__, __LINE__));
  for (std::string name : {"mm", "addmm", "addmm_", "_addmm_activation", "bmm", "baddbmm",
                           "baddbmm_", "_scaled_mm", "_scaled_mm_v2", "_grouped_mm", "mv"})
    for (std::string overload : {"", "out", "dtype", "dtype_out"}) {
      auto op = c10::Dispatcher::singleton().findSchema({"aten::" + name, overload});
      if (!op || !op->hasComputedKernelForDispatchKey(key) || (name == "mv" && overload != ""))
        continue;
      if (!Signature(op->schema()).is_understood) continue;
      using namespace at::_ops;
      library->impl(
          (overload.empty() ? name : name + "." + overload).c_str(),
          kernel_for<mm, mm_out, addmm, addmm_out, bmm, bmm_out, _scaled_mm, _scaled_mm_out>(
              std::make_unique<Hook>(*op, key, runs_kernels), *op)
              .debug(std::string(HOOK_LABEL)));
    }
  auto own = c10::Dispatcher::singleton().findSchemaOrThrow("gemmpick::any_scaled_mm", "");
  auto hook = std::make_unique<Hook>(own, key, runs_kernels);
  state.libraries
      .emplace_back(std::make_unique<torch::Library>(torch::Library::IMPL, "gemmpick", key,
                                                     __FILE__, __LINE__))
      ->impl("any_scaled_mm", torch::CppFunction::makeFromBoxedFunctor(std::move(hook)));
}

// [(order, product, calls, decision)]
PyObject* listed(const Table& table) {
  PyObject* rows = PyList_New(0);
  for (auto& [p, entry] : table) {
    PyObject* decision = entry.route ? entry.route->decision : Py_None;
    PyObject* row = Py_BuildValue("LNLO", entry.order, to_python(p), entry.calls, decision);
    if (!row || PyList_Append(rows, row)) return nullptr;
    Py_DECREF(row);
  }
  return rows;
}

// Starts a recording and gives its address, or ends the one at this address and gives its rows.
PyObject* record(Recording* ending) {
  std::unique_lock guard(routes.lock);
  Table counts = ending ? std::move(ending->counts) : Table();
  state.recordings.remove_if([&](Recording& each) { return &each == ending; });
  Recording* started =
      ending ? nullptr : &state.recordings.emplace_back(std::this_thread::get_id());
  state.is_recording = !state.recordings.empty();
  guard.unlock();
  return started ? PyLong_FromVoidPtr(started) : listed(counts);
}

void take_compiled(int64_t rows, int64_t columns, bool takes) {
  std::lock_guard guard(routes.lock);
  if (takes)
    state.compiled_weights.insert(std::minmax(rows, columns));
  else
    state.compiled_weights.erase(std::minmax(rows, columns));
  state.has_compiled_weights = !state.compiled_weights.empty();
}

// call_as(caller, function, *arguments)
PyObject* call_as(PyObject*, PyObject* const* given, Py_ssize_t count) {
  auto& own = thread;
  Setting<int64_t> caller(own.caller, PyLong_AsLongLong(given[0]));
  Setting inside(own.is_inside, own.caller == UNSEEN);
  return PyObject_Vectorcall(given[1], given + 2, count - 2, nullptr);
}

// clang-format off
// A function for __init__.py. It takes objects `a` to `c` and integers `w` to `z`, as in `parsed`.
#define METHOD(name, parsed, ...) {name, [](PyObject*, PyObject* given) -> PyObject* { \
    PyObject *a, *b, *c; \
    long long w, x = 0, y, z; \
    if (!PyArg_ParseTuple parsed) return nullptr; \
    try { __VA_ARGS__; } catch (const c10::Error& error) { \
      return PyErr_Format(PyExc_RuntimeError, "%s", error.what_without_backtrace()); \
    } \
    Py_RETURN_NONE; \
  }, METH_VARARGS}

PyMethodDef methods[] = {
    {"call_as", PyCFunction(call_as), METH_FASTCALL},
    METHOD("connect", (given, "OOOLLL", &a, &b, &c, &x, &y, &z),
           decide = Py_NewRef(a); set_eval_frame = Py_NewRef(b); product_type = Py_NewRef(c);
           state.current_stream = decltype(state.current_stream)(x);
           tuning_context = y ? reinterpret_cast<const void* (*)()>(y)() : nullptr;
           is_tunable_op_enabled = decltype(is_tunable_op_enabled)(z)),
    METHOD("install", (given, "UL", &a, &x), install(PyUnicode_AsUTF8(a), x)),
    METHOD("uninstall", (given, ""), state.libraries.clear()),
    METHOD("switch", (given, "LLLL", &w, &x, &y, &z), state.is_batch_invariant = w;
           state.paused = x; state.takes_matrices = y; state.takes_batches = z),
    METHOD("take_compiled", (given, "LLL", &x, &y, &z), take_compiled(x, y, z)),
    METHOD("prepare", (given, "O", &a), route_of(from_python(a), 0)),
    METHOD("representative", (given, "O", &a), return to_python(representative(from_python(a)))),
    METHOD("is_risky_to_split", (given, "L", &x), return PyBool_FromLong(is_risky_to_split(x))),
    METHOD("take_counts", (given, "L", &x), return listed(take_counts(x))),
    METHOD("record", (given, "|L", &x), return record(reinterpret_cast<Recording*>(x))),
    METHOD("launches", (given, ""), return PyLong_FromLongLong(thread.launches)),
    {}};
// clang-format on
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hook", nullptr, -1, methods};

}  // namespace gemmpick

PyMODINIT_FUNC PyInit_hook() {
  static std::once_flag once;
  std::call_once(once, gemmpick::hold_locks_across_forks);
  return PyModule_Create(&gemmpick::definition);
}
