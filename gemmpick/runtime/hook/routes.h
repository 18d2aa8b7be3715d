// The decisions that Python has made, kept so that a call that has been seen runs no Python.
#pragma once
#include <Python.h>
#include <c10/core/DeviceGuard.h>
#include <pthread.h>
#include "product.h"

namespace gemmpick {

enum Lasts { ONE_CALL, PRODUCT, RANGE };
constexpr size_t MOST_PRODUCTS = 1 << 16, SHORTCUTS = 1 << 12;
inline PyObject *decide, *set_eval_frame, *product_type;

// A `Decision` of __init__.py. With neither `start` nor `interpret`, torch runs.
struct Route {
  PyObject *decision, *interpret = nullptr;
  const char* (*start)(const char* layout, size_t, const uint64_t* addresses, void* stream) = {};
  const char* layout = nullptr;
  Py_ssize_t layout_bytes = 0, scratch_bytes = 0;
  ~Route();
};

struct Entry {
  std::shared_ptr<const Route> route;
  int64_t calls = 0, order = 0;
};
using Table = std::unordered_map<Product, Entry, ProductHash>;

// A product that torch runs, by a hash of its arguments. A false match would only leave another
// product to torch, so nothing else is compared.
struct Shortcut {
  std::atomic<uint64_t> hash, calls;
  Product product;
};

// Never destroyed, as other threads may multiply while the process exits.
inline struct Routes {
  std::mutex lock, releasing;  // neither is held while Python runs
  Table products, ranges;
  int64_t generation = 0;
  std::vector<PyObject*> released;
  Shortcut shortcuts[SHORTCUTS];

  void move_count(Shortcut& shortcut) {
    auto found = shortcut.calls ? products.find(shortcut.product) : products.end();
    int64_t calls = shortcut.calls.exchange(0);
    if (found != products.end()) found->second.calls += calls;
  }
}& routes = *new Routes();

inline Route::~Route() {  // may run without the GIL
  std::lock_guard guard(routes.releasing);
  routes.released.push_back(decision);
}

// A child has only the thread that forked, so no other may hold a lock at that moment.
inline void hold_locks_across_forks() {
  auto unlock = [] { routes.releasing.unlock(), routes.lock.unlock(); };
  pthread_atfork([] { routes.lock.lock(), routes.releasing.lock(); }, unlock, unlock);
}

struct InPython {
  PyGILState_STATE gil = PyGILState_Ensure();
  // Or torch.compile would trace our Python, when the product comes from a frame that it runs.
  PyObject* tracer = PyObject_CallOneArg(set_eval_frame, Py_None);

  ~InPython() {
    std::unique_lock guard(routes.releasing);
    auto released = std::exchange(routes.released, {});
    guard.unlock();
    for (PyObject* each : released) Py_DECREF(each);
    if (tracer) Py_XDECREF(PyObject_CallOneArg(set_eval_frame, tracer));
    Py_XDECREF(tracer);
    PyGILState_Release(gil);
  }

  // Throws Python's pending error as torch's. Ctrl-C is instead delivered again, after the call.
  void rethrow() {
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) return PyErr_Clear(), PyErr_SetInterrupt();
    bool is_value_error = PyErr_ExceptionMatches(PyExc_ValueError);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject* text = PyUnicode_FromFormat("%S", error);
    std::string message = text ? PyUnicode_AsUTF8(text) ?: "" : "";
    PyErr_Clear();
    for (PyObject* each : {type, error, traceback, text}) Py_XDECREF(each);
    TORCH_CHECK_VALUE(!is_value_error, message);
    TORCH_CHECK(false, message);
  }
};

constexpr char PRODUCT_FORMAT[] = "(LLLL)LLsL(LLL)LsLLLLLL((LL)(LL)(LL))z((LL)(LL))LL";

inline PyObject* to_python(const Product& p) {
  auto& [a, b, c] = p.strides;
  auto& [of_a, of_b] = p.block_scale_strides;
  std::string dtype(c10::getDtypeNames(at::ScalarType(p.dtype)).first);
  std::string out_dtype(c10::getDtypeNames(at::ScalarType(p.out_dtype)).first);
  return PyObject_CallFunction(product_type, PRODUCT_FORMAT, p.m, p.n, p.k, p.batch, p.a_by_rows,
                               p.b_by_rows, dtype.c_str(), p.bias, p.alignment[A], p.alignment[B],
                               p.alignment[C], p.scale, out_dtype.c_str(), p.fast_accum, p.tf32,
                               p.preshuffled, p.activation, p.device, p.caller, a[0], a[1], b[0],
                               b[1], c[0], c[1], p.obstacle, of_a[0], of_a[1], of_b[0], of_b[1],
                               p.has_shifted_scale, p.alpha_bits);
}

inline Product from_python(PyObject* product) {
  Product p{};
  auto& [a, b, c] = p.strides;
  auto& [of_a, of_b] = p.block_scale_strides;
  const char *dtype, *out_dtype, *obstacle;
  bool is_read = PyArg_ParseTuple(product, PRODUCT_FORMAT, &p.m, &p.n, &p.k, &p.batch, &p.a_by_rows,
                                  &p.b_by_rows, &dtype, &p.bias, &p.alignment[A], &p.alignment[B],
                                  &p.alignment[C], &p.scale, &out_dtype, &p.fast_accum, &p.tf32,
                                  &p.preshuffled, &p.activation, &p.device, &p.caller, &a[0], &a[1],
                                  &b[0], &b[1], &c[0], &c[1], &obstacle, &of_a[0], &of_a[1],
                                  &of_b[0], &of_b[1], &p.has_shifted_scale, &p.alpha_bits);
  TORCH_CHECK(is_read, "gemmpick: a size or a stride does not fit in 64 bits");
  p.dtype = int64_t(c10::getStringToDtypeMap().at(dtype));
  p.out_dtype = int64_t(c10::getStringToDtypeMap().at(out_dtype));
  return p;
}

// Null after Ctrl-C.
inline std::shared_ptr<const Route> ask(const Product& p, int64_t calls, int& lasts) {
  c10::DeviceGuard device({p.device < 0 ? at::kCPU : at::kCUDA, c10::DeviceIndex(p.device)});
  InPython python;
  Product end = representative(p);
  PyObject *start, *launch, *other,
      *decision = PyObject_CallFunction(decide, "N(LLLL)L", to_python(p), end.m, end.n, end.k,
                                        end.batch, calls);
  if (!decision) return python.rethrow(), nullptr;
  auto route = std::make_shared<Route>(decision);
  if (!PyArg_ParseTuple(decision, "OOiO", &other, &other, &lasts, &launch)) python.rethrow();
  if (launch == Py_None) return route;
  if (!PyArg_ParseTuple(launch, "Oy#nO", &start, &route->layout, &route->layout_bytes,
                        &route->scratch_bytes, &other))
    python.rethrow();
  if (PyLong_Check(start))
    route->start = decltype(route->start)(PyLong_AsVoidPtr(start));
  else
    route->interpret = start;
  return route;
}

// Null where torch runs. A `hash` that is not zero then gets a shortcut.
inline std::shared_ptr<const Route> route_of(const Product& p, int64_t calls, uint64_t hash = 0) {
  std::unique_lock guard(routes.lock);
  auto found = routes.products.find(p);
  if (found == routes.products.end()) {
    auto range = routes.ranges.find(representative(p));
    // Whether torch's kernel is right for such a K depends on the exact sizes.
    bool is_settled = range != routes.ranges.end() && !is_risky_to_split(p.k);
    auto route = is_settled ? range->second.route : nullptr;
    int lasts = PRODUCT;
    if (!route) {
      int64_t generation = routes.generation;
      guard.unlock();
      route = ask(p, calls, lasts);
      guard.lock();
      if (!route || generation != routes.generation || lasts == ONE_CALL)
        return route && (route->start || route->interpret) ? route : nullptr;
    }
    for (Table* table : {&routes.products, &routes.ranges})
      if (table->size() >= MOST_PRODUCTS) table->clear();
    if (lasts == RANGE) routes.ranges[representative(p)].route = route;
    found = routes.products.try_emplace(p, route).first;  // another thread may have been first
  }
  Entry& entry = found->second;
  entry.calls += calls;
  if (entry.route->start || entry.route->interpret) return entry.route;
  if (hash) {
    Shortcut& shortcut = routes.shortcuts[hash % SHORTCUTS];
    routes.move_count(shortcut);
    shortcut.product = p;
    shortcut.hash = hash;
  }
  return nullptr;
}

// Counts a call as torch's, after cuBLASLt has refused to launch its kernel. Python raises or warns
// where a named instance or batch invariance was promised.
inline void leave_to_torch(Product p) {
  std::unique_lock guard(routes.lock);
  auto found = routes.products.find(p);
  if (found != routes.products.end() && found->second.calls) found->second.calls--;
  guard.unlock();
  p.obstacle = "cuBLASLt refused to launch the kernel";
  route_of(p, 1);
}

// The products that have run since this was last asked.
inline Table take_counts(bool forgets) {
  std::lock_guard guard(routes.lock);
  for (Shortcut& shortcut : routes.shortcuts) {
    routes.move_count(shortcut);
    if (forgets) shortcut.hash = 0;
  }
  Table counted;
  for (auto& [p, entry] : routes.products)
    if (entry.calls) counted[p] = {entry.route, std::exchange(entry.calls, 0)};
  if (forgets) routes.products.clear(), routes.ranges.clear(), routes.generation++;
  return counted;
}

}  // namespace gemmpick
