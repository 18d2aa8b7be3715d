// Reading the arguments of one of torch's products as a strided batch of matrices.
#pragma once
#include "torch_settings.h"
#include <ATen/core/ivalue.h>
#include <ATen/core/function_schema.h>
#include <bit>
#include <cfloat>

namespace gemmpick {

using at::Tensor;
enum Scale { UNSCALED, BY_TENSOR, BY_ROW, BY_BLOCK, OTHER_SCALES };
// An ADDEND has the output's shape. With offsets, which divide M or else K, `batch` counts groups.
enum Bias { NO_BIAS, ALIGNED_BIAS, SHIFTED_BIAS, ADDEND, OFFSETS, OFFSETS_OF_K };
enum Activation { LINEAR, RELU, GELU };
enum Caller { UNSEEN, SWITCH, FUNCTION };  // and above these, a function with a named instance
enum Slot { A, B, C, BIAS, SCALE_A, SCALE_B, SCRATCH, SLOTS };  // plan.Slot

// All that a kernel depends on but the addresses. `Product` in product.py has the same fields.
struct Product {
  int64_t m, n, k, batch, a_by_rows, b_by_rows, dtype, bias, alignment[3];
  int64_t scale, out_dtype, fast_accum, tf32, preshuffled, activation, device, caller;
  int64_t strides[3][2];  // of A, B and C: from row to row, and from batch entry to batch entry
  const char* obstacle;   // why only torch can run it
  int64_t alpha_bits;     // with an ADDEND, those of a float
  int64_t block_scale_strides[2][2];
  int64_t has_shifted_scale;  // a tensor's scale that does not start on 16 bytes
  int64_t copied;             // a bit for each slot that is made contiguous. Python is not told.

  bool operator==(const Product&) const = default;
  void refuse_if(bool condition, const char* reason) {
    if (condition && !obstacle) obstacle = reason;
  }
};

constexpr uint64_t GOLDEN = 0x9E3779B97F4A7C15;

inline void mix(uint64_t& hash, uint64_t word) { hash = std::rotl((hash ^ word) * GOLDEN, 32); }

struct ProductHash {
  size_t operator()(const Product& product) const {
    uint64_t hash = 0;
    auto words = std::bit_cast<std::array<uint64_t, sizeof product / 8>>(product);
    // The scales' strides seldom tell products apart, and every product would wait for them.
    for (size_t i = 0; i < offsetof(Product, block_scale_strides) / 8; i++) mix(hash, words[i]);
    return hash;
  }
};

// The last size of a range: each size up to 16, then steps of 8, then 16 ranges to each doubling.
// A contiguous side keeps its alignment.
inline int64_t end_of_range(int64_t size, bool is_contiguous) {
  if (size <= 16) return size;
  int64_t width = std::max<int64_t>(8, std::bit_ceil(uint64_t(size)) / 32), lowest = size & -size;
  int64_t end = (size + width - 1) / width * width;
  return is_contiguous && lowest < std::min<int64_t>(width, 16) ? end - lowest : end;
}

// The product that is picked for in place of this one. The sizes that follow a program's input go
// by ranges: M, or K for a weight's gradient, or all of a batch's, as in attention.
inline Product representative(Product p) {
  bool is_update = p.bias == ADDEND, is_batch = p.batch > 1 && p.bias < ADDEND;
  bool is_gradient = !p.a_by_rows && p.b_by_rows && !is_update;
  if (is_batch || !is_gradient) p.m = end_of_range(p.m, !p.a_by_rows);
  if (is_batch || is_gradient) p.k = end_of_range(p.k, !is_gradient);
  if (is_batch) p.n = end_of_range(p.n, true), p.batch = end_of_range(p.batch, false);
  if (p.k == 1 && !is_update) p.m = p.n = p.batch = 1;  // torch runs every outer product
  p.alpha_bits = 0;
  std::memset(p.strides, 0, sizeof p.strides);
  std::memset(p.block_scale_strides, 0, sizeof p.block_scale_strides);
  return p;
}

// Whether some number of splits would make cuBLAS drop the end of this K, as `drops_last_step` in
// cublaslt.py describes. On an H100 and an H200 it has made up to 69, each of over 1,280 terms.
inline bool is_risky_to_split(int64_t k) {
  for (int64_t splits = 2; splits <= std::min<int64_t>(k / 512, 256); splits++)
    if (int64_t left = k % (64 * splits); left > 0 && left < splits) return true;
  return false;
}

// The position of each of an operator's arguments, or -1.
struct Signature {
  int count, added, a, out, alpha, beta, gelu, dtype, scale_a, scale_b, bias, fast_accum;
  int scale_result, recipe_a, recipe_b, swizzle_a, swizzle_b, contraction, offsets, dims;
  bool is_understood;  // false if a later torch has added an argument, which we would ignore

  explicit Signature(const c10::FunctionSchema& schema) {
    int named = 0;
    auto at = [&](const char* name) {
      auto position = schema.argumentIndexWithName(name);
      named += position.has_value();
      return position.value_or(-1);
    };
    count = schema.arguments().size(), alpha = at("alpha"), beta = at("beta");
    added = beta < 0 ? -1 : 0, a = added + 1, out = schema.name().ends_with('_') ? 0 : at("out");
    gelu = at("use_gelu"), dtype = at("out_dtype"), bias = at("bias");
    scale_a = at("scale_a"), scale_b = at("scale_b"), scale_result = at("scale_result");
    recipe_a = at("recipe_a"), recipe_b = at("recipe_b"), contraction = at("contraction_dim");
    swizzle_a = at("swizzle_a"), swizzle_b = at("swizzle_b"), fast_accum = at("use_fast_accum");
    offsets = at("offs");
    dims = schema.name().find("bmm") == std::string::npos ? 2 : 3;
    is_understood = a + 2 + named == count;
  }
};

// Not `data_ptr`, which throws for some tensors, and copies a copy-on-write one.
inline uint64_t address_of(const Tensor& t) {
  return uint64_t(t.storage().data_ptr().get()) + t.storage_offset() * t.itemsize();
}

// All that `describe` reads of an argument, but for where in memory it lies.
inline void mix(uint64_t& hash, const Tensor& t) {
  if (!t.has_storage()) return;
  for (int64_t size : t.sizes()) mix(hash, size);
  for (int64_t stride : t.strides()) mix(hash, stride);
  mix(hash, t.key_set().raw_repr());
  mix(hash, address_of(t) % 16 | int(t.scalar_type()) << 8 | t.get_device() << 16);
}
inline void mix(uint64_t& hash, const c10::Scalar& x) { mix(hash, x.equal(1) + 2 * x.equal(0)); }
inline void mix(uint64_t& hash, at::ScalarType x) { mix(hash, uint64_t(x)); }
template <typename T>
void mix(uint64_t& hash, const std::optional<T>& x) {
  x ? mix(hash, *x) : mix(hash, GOLDEN);
}

inline bool overlap(const Tensor& x, const Tensor& y) {
  auto end = [](const Tensor& t) {
    int64_t last = 0;
    for (int d = 0; d < t.dim(); d++) last += (t.size(d) - 1) * t.stride(d);
    return address_of(t) + (last + 1) * t.itemsize();
  };
  return x.is_alias_of(y) && address_of(x) < end(y) && address_of(y) < end(x);
}

// Fills in one operand's strides and alignment, and says whether its rows are contiguous.
// `order` has the layouts to try. An axis of size one is never stepped along.
inline bool lay_out(Product& p, Slot slot, const Tensor* t, int64_t rows, int64_t columns,
                    std::string_view order, int64_t item_bytes) {
  auto settle = [&](int64_t row, int64_t entry, uint64_t address) {
    p.strides[slot][0] = row, p.strides[slot][1] = entry = p.batch > 1 ? entry : 0;
    uint64_t bits = address | (row | entry) * item_bytes | 16;
    p.alignment[slot] = bits & -bits;
  };
  if (t && t->dim() > 1 && t->dim() < 4) {
    auto strides = t->strides();
    for (char letter : order) {
      bool by_rows = letter == 'r';
      int64_t count = by_rows ? rows : columns, length = by_rows ? columns : rows;
      int64_t apart = strides.rbegin()[by_rows], step = strides.rbegin()[!by_rows];
      if ((step == 1 || length == 1) && (count == 1 || apart >= length))
        return settle(count == 1 ? length : apart, strides[0], address_of(*t)), by_rows;
    }
    p.refuse_if(true, "a matrix has no contiguous side that a kernel can use");
  }
  settle(order[0] == 'r' ? columns : rows, rows * columns, t ? address_of(*t) : 0);
  return order[0] == 'r';
}

// Whether there is a float32 scale for each 1x128 block of A and each 128x128 block of B.
inline bool read_block_scales(const Signature& at, const c10::IValue* given, Product& p,
                              const Tensor& of_a, const Tensor& of_b) {
  int64_t blocks = (p.k + 127) / 128, columns = (p.n + 127) / 128, held = blocks;
  if (at.recipe_a >= 0) {  // F.scaled_mm names the recipes, and pads the scales of B
    auto is = [&](int position, int64_t value) {
      auto list = given[position].toListRef();
      return list.size() == 1 ? list[0].toInt() == value : list.empty() && !value;
    };
    constexpr int64_t BY_1X128 = 4, BY_128X128 = 5;  // at::blas::ScalingType
    if (!(is(at.recipe_a, BY_1X128) && is(at.recipe_b, BY_128X128) && is(at.swizzle_a, 0) &&
          is(at.swizzle_b, 0)))
      return false;
    held = (blocks + 3) / 4 * 4;
  }
  if (at::ScalarType(p.dtype) != at::kFloat8_e4m3fn || p.preshuffled ||
      of_a.scalar_type() != at::kFloat || of_b.scalar_type() != at::kFloat ||
      !of_a.sizes().equals({p.m, blocks}) || !of_b.sizes().equals({held, columns}))
    return false;
  std::ranges::copy(of_a.strides(), p.block_scale_strides[0]);
  std::ranges::copy(of_b.strides(), p.block_scale_strides[1]);
  auto is_column_major = [](const Tensor& t) {
    return (t.size(0) == 1 || t.stride(0) == 1) && (t.size(1) == 1 || t.stride(1) == t.size(0));
  };
  // A switch must not hide torch's error, which would come back wherever torch is picked.
  bool is_torchs_form = is_column_major(of_a) && is_column_major(of_b) && p.m % 4 == 0 &&
                        (given[at.bias].isNone() || at::ScalarType(p.out_dtype) != at::kFloat);
  p.refuse_if(p.caller < FUNCTION && !is_torchs_form,
              "only gemmpick.scaled_mm takes block scales in this form");
  return true;
}

inline void read_scales(const Signature& at, const c10::IValue* given, Product& p,
                        const Tensor** tensors) {
  auto only = [](const c10::IValue& x) {  // F.scaled_mm passes lists
    return x.isTensor()                ? &x.toTensor()
           : x.toListRef().size() == 1 ? &x.toListRef()[0].toTensor()
                                       : nullptr;
  };
  const Tensor *of_a = tensors[SCALE_A] = only(given[at.scale_a]),
               *of_b = tensors[SCALE_B] = only(given[at.scale_b]);
  p.scale = OTHER_SCALES, p.fast_accum = given[at.fast_accum].toBool();
  if (of_a && of_b && of_a->scalar_type() == at::kFloat && of_b->scalar_type() == at::kFloat) {
    if (of_a->numel() == 1 && of_b->numel() == 1)
      p.scale = BY_TENSOR;
    else if (of_a->sizes().equals({p.m, 1}) && of_b->sizes().equals({1, p.n}))
      p.scale = BY_ROW;
  }
  if (at.recipe_a >= 0) {
    auto all = [&](int position, int64_t value) {
      return std::ranges::all_of(given[position].toListRef(),
                                 [&](auto& x) { return x.toInt() == value; });
    };
    int64_t recipe = p.scale - BY_TENSOR;  // at::blas::ScalingType
    for (int each : {at.recipe_a, at.recipe_b})
      if (given[each].toListRef().size() != 1 || !all(each, recipe)) p.scale = OTHER_SCALES;
    if (!all(at.swizzle_a, 0) || !all(at.swizzle_b, 0)) p.scale = OTHER_SCALES;
    p.refuse_if(!given[at.contraction].toListRef().empty(), "contraction_dim is given");
  }
  p.has_shifted_scale = p.scale == BY_TENSOR && (address_of(*of_a) | address_of(*of_b)) % 16;
  if (p.scale == OTHER_SCALES && of_a && of_b && read_block_scales(at, given, p, *of_a, *of_b))
    p.scale = BY_BLOCK;
  else
    p.refuse_if(p.scale == OTHER_SCALES || !of_a->is_contiguous() || !of_b->is_contiguous(),
                "the scales are not float32, one a tensor, a row and column, or a block");
  p.refuse_if(at.scale_result >= 0 && !given[at.scale_result].isNone(), "the result is scaled");
}

// `added` is addmm's first argument or _scaled_mm's bias. Kernels add one value to each column.
inline void read_bias(const Tensor& added, bool is_read, int dims, Product& p,
                      const Tensor** tensors) {
  int64_t shape[] = {p.n, p.m, p.batch};
  bool expands = added.dim() <= dims, is_vector = added.dim() && added.sizes().back() == p.n;
  for (int d = 0; expands && d < added.dim(); d++) {
    int64_t size = added.sizes().rbegin()[d], stride = added.strides().rbegin()[d];
    expands = size == 1 || size == shape[d];
    is_vector &= size == 1 || stride == (d == 0);
  }
  p.refuse_if(!expands || int64_t(added.scalar_type()) != p.out_dtype,
              "the bias differs from the output in shape or dtype");
  p.refuse_if(is_read && !is_vector,
              "the bias is not a contiguous vector, one value for each column");
  if (is_read && is_vector)
    tensors[BIAS] = &added, p.bias = address_of(added) % 16 ? SHIFTED_BIAS : ALIGNED_BIAS;
}

// Whether it is baddbmm with a short K, a whole addend and a separate output, all in 16 bits.
inline bool is_low_rank_update(const Signature& at, const c10::IValue* given, const Product& p) {
  constexpr int64_t MOST_RANK = 128;
  if (at.added < 0 || at.dims != 3 || at.out == at.added || p.k > MOST_RANK) return false;
  const Tensor& added = given[at.added].toTensor();
  auto dtype = added.scalar_type();
  return (dtype == at::kHalf || dtype == at::kBFloat16) && int64_t(dtype) == p.dtype &&
         p.out_dtype == p.dtype && given[at.beta].toScalar().equal(1) && p.batch * p.m > 1 &&
         added.sizes().equals({p.batch, p.m, p.n}) && added.is_contiguous();
}

// A factor with no contiguous side, as one of peft's is, is copied. torch copies it too.
inline bool lay_out_factor(Product& p, Slot slot, const Tensor* t, int64_t rows, int64_t columns) {
  const char* before = std::exchange(p.obstacle, nullptr);
  bool by_rows = lay_out(p, slot, t, rows, columns, "rc", t->itemsize());
  if (!std::exchange(p.obstacle, before)) return by_rows;
  p.copied |= 1 << slot;
  return lay_out(p, slot, nullptr, rows, columns, "r", t->itemsize());
}

[[gnu::noinline]] inline void describe_update(const Signature& at, const c10::IValue* given,
                                              Product& p, const Tensor** tensors) {
  const Tensor &added = given[at.added].toTensor(), *c = tensors[C];
  p.bias = ADDEND, tensors[BIAS] = &added;
  p.a_by_rows = lay_out_factor(p, A, tensors[A], p.m, p.k);
  p.b_by_rows = lay_out_factor(p, B, tensors[B], p.k, p.n);
  lay_out(p, C, nullptr, p.m, p.n, "r", added.itemsize());
  p.refuse_if(c && !c->is_contiguous(), "the output is not contiguous");
  p.refuse_if((address_of(added) | (c ? address_of(*c) : 0)) % 16,
              "the kernels need rows that start on 16 bytes");
  // With an alpha of zero torch reads no factor, and so passes on no NaN.
  auto alpha = given[at.alpha].toScalar();
  bool is_real = alpha.isFloatingPoint() || alpha.isIntegral(false);
  float value = is_real && std::abs(alpha.toDouble()) <= FLT_MAX ? alpha.toDouble() : 0;
  p.refuse_if(value == 0, "alpha is zero, or is no finite float32");
  p.alpha_bits = std::bit_cast<int32_t>(value);
}

inline bool is_in_panels(const Tensor& b) {  // panels.is_preshuffled
  return b.dim() == 4 && b.size(0) == 1 && b.size(3) == 128 && b.is_contiguous() &&
         b.scalar_type() == at::kFloat8_e4m3fn;
}

inline Tensor unshuffled(const Tensor& b) {  // panels.unshuffled
  return b.view(at::kLong).transpose(1, 2).reshape({b.size(2), -1}).view(b.scalar_type()).t();
}

inline void check_memory(Product& p, const Tensor** tensors) {
  const Tensor &a = *tensors[A], *c = tensors[C];
  for (int slot = A; slot < SCRATCH; slot++) {
    if (!tensors[slot]) continue;
    p.refuse_if(tensors[slot]->device() != a.device(), "the tensors are on different devices");
    p.refuse_if(!tensors[slot]->storage().data_ptr().get() && !a.is_meta(),
                "a tensor's memory has been freed");
    p.refuse_if(c && slot != C && overlap(*c, *tensors[slot]), "the output overlaps an input");
  }
}

// `describe` for _grouped_mm with a 2-D A. With a 2-D B, it gives the gradient of a 3-D one.
[[gnu::noinline]] inline bool describe_grouped(const Signature& at, const c10::IValue* given,
                                               Product& p, const Tensor** tensors) {
  const Tensor &a = given[at.a].toTensor(), &b = given[at.a + 1].toTensor();
  if (!given[at.offsets].isTensor() || !given[at.bias].isNone()) return false;
  const Tensor& offsets = given[at.offsets].toTensor();
  if (a.dim() != 2 || b.dim() < 2 || b.dim() > 3 || offsets.dim() != 1 ||
      offsets.scalar_type() != at::kInt || a.size(1) != b.size(-2) ||
      (b.dim() == 3 && b.size(0) != offsets.size(0)))
    return false;
  p.m = a.size(0), p.k = a.size(1), p.n = b.size(-1);
  p.bias = b.dim() == 2 ? OFFSETS_OF_K : OFFSETS;
  p.dtype = p.out_dtype = int64_t(a.scalar_type()), p.device = a.device().index();
  p.refuse_if(!a.numel() || !b.numel(), "an operand is empty");
  p.refuse_if(b.scalar_type() != a.scalar_type() ||
                  (!given[at.dtype].isNone() && given[at.dtype].toScalarType() != a.scalar_type()),
              "the tensors differ in dtype");
  p.refuse_if(at.out >= 0, "a grouped product is given its output");
  p.refuse_if(!offsets.is_contiguous(), "the offsets are not contiguous");
  tensors[A] = &a, tensors[B] = &b, tensors[BIAS] = &offsets;
  bool is_gradient = p.bias == OFFSETS_OF_K;
  p.a_by_rows = lay_out(p, A, &a, p.m, p.k, is_gradient ? "cr" : "rc", a.itemsize());
  lay_out(p, C, nullptr, p.m, p.n, "r", a.itemsize());
  p.batch = is_gradient ? 1 : offsets.size(0);  // only now, as only a 3-D B has a batch's stride
  p.b_by_rows = lay_out(p, B, &b, p.k, p.n, is_gradient ? "rc" : "cr", b.itemsize());
  p.refuse_if(p.batch > 1 && !p.strides[B][1], "the groups share one matrix");
  p.batch = offsets.size(0);
  check_memory(p, tensors);
  return true;
}

// In order and inside the side that they divide. torch's kernel follows any offset unchecked.
inline Tensor bounded_offsets(const Product& p, const Tensor** tensors) {
  int64_t side = p.bias == OFFSETS ? p.m : p.k;
  return std::get<0>(tensors[BIAS]->clamp(0, std::min<int64_t>(side, INT32_MAX)).cummax(0));
}

// False for arguments that are no product, about which torch will say what is wrong.
// Flattened, as the compiler would otherwise leave torch's one-line accessors as calls.
[[gnu::flatten]] inline bool describe(const Signature& at, const c10::IValue* given, Product& p,
                                      const Tensor** tensors) {
  constexpr auto harmless = c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                            c10::autocast_dispatch_keyset |
                            c10::DispatchKeySet(c10::DispatchKey::Dense);
  const Tensor &a = given[at.a].toTensor(), &b = given[at.a + 1].toTensor();
  for (int i = 0; i < at.count; i++) {
    if (!given[i].isTensor()) continue;
    const Tensor& t = given[i].toTensor();
    if (!t.has_storage() || t.key_set().has(c10::DispatchKey::Python) ||
        t.unsafeGetTensorImpl()->has_symbolic_sizes_strides())
      return false;
    p.refuse_if((t.key_set() - harmless).highestFunctionalityKey() != c10::DispatchKey::Undefined,
                "a tensor is lazily negated, conjugated or zero, or has names");
  }
  if (at.offsets >= 0) return describe_grouped(at, given, p, tensors);
  bool is_scaled = at.scale_a >= 0, is_vector = b.dim() == 1 && at.count == 2 && at.dims == 2;
  p.preshuffled = is_scaled && p.caller >= FUNCTION && is_in_panels(b);
  if (a.dim() != at.dims || !(b.dim() == at.dims || is_vector || p.preshuffled)) return false;
  auto left = a.sizes().rbegin(), right = b.sizes().rbegin();
  p.m = left[1], p.k = left[0], p.n = is_vector ? 1 : right[p.preshuffled],
  p.batch = at.dims == 3 ? left[2] : 1;
  int64_t depth = is_vector ? right[0] : p.preshuffled ? right[0] * right[2] : right[1];
  if (depth != p.k || (at.dims == 3 && right[2] != p.batch)) return false;
  p.refuse_if(is_vector, "torch's matrix-vector product is not replaced");
  p.refuse_if(!a.numel() || !b.numel(), "an operand is empty");

  const Tensor* c = at.out < 0 ? nullptr : &given[at.out].toTensor();
  bool names_dtype = at.dtype >= 0 && !given[at.dtype].isNone();
  auto out_dtype = names_dtype      ? given[at.dtype].toScalarType()
                   : c && is_scaled ? c->scalar_type()
                                    : a.scalar_type();
  p.dtype = int64_t(a.scalar_type()), p.out_dtype = int64_t(out_dtype),
  p.device = a.device().index();
  p.tf32 = allows_tf32(a.scalar_type());
  p.refuse_if(b.scalar_type() != a.scalar_type() || (c && c->scalar_type() != out_dtype),
              "the tensors differ in dtype");
  int64_t shape[] = {p.batch, p.m, p.n};
  if (c && !c->sizes().equals({shape + 3 - at.dims, shape + 3}))
    p.refuse_if(true, "the output has to be resized"), c = nullptr;
  tensors[A] = &a, tensors[B] = &b, tensors[C] = c;
  if (is_low_rank_update(at, given, p))
    return describe_update(at, given, p, tensors), check_memory(p, tensors), true;
  p.a_by_rows = lay_out(p, A, &a, p.m, p.k, "rc", a.itemsize());
  p.b_by_rows = lay_out(p, B, &b, p.k, p.n, "cr", b.itemsize());
  lay_out(p, C, c, p.m, p.n, "r", c10::elementSize(out_dtype));
  p.refuse_if(p.batch > 1 && !p.strides[C][1], "the output's batch entries overlap");

  if (is_scaled) {
    read_scales(at, given, p, tensors);
    if (given[at.bias].isTensor()) read_bias(given[at.bias].toTensor(), true, 1, p, tensors);
  } else if (at.added >= 0) {
    auto alpha = given[at.alpha].toScalar(), beta = given[at.beta].toScalar();
    p.refuse_if(!alpha.equal(1) || !(beta.equal(1) || beta.equal(0)),
                "alpha or beta scales the result");
    p.refuse_if(given[at.added].toTensor().device() != a.device(),
                "the tensors are on different devices");
    read_bias(given[at.added].toTensor(), !beta.equal(0), at.dims, p, tensors);
    if (at.gelu >= 0) p.activation = given[at.gelu].toBool() ? GELU : RELU;
  }
  check_memory(p, tensors);
  return true;
}

}  // namespace gemmpick
