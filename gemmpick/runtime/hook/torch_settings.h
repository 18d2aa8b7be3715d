// The settings that torch's own CUDA products consult. They are read on each call, so a change
// takes effect at once. docs/runtime.md also lists those that our kernels meet in any state.
#pragma once
#include <ATen/Context.h>

namespace gemmpick {

// In libtorch_cuda, to which the hook is not linked. Null in a torch without CUDA.
inline const void* tuning_context;
inline bool (*is_tunable_op_enabled)(const void* tuning_context);

// torch.linalg holds the guard around the products that need full precision.
inline at::Float32Precision precision_of(at::ScalarType dtype) {
  if (dtype != at::kFloat || at::NoTF32Guard::should_disable_tf32())
    return at::Float32Precision::IEEE;
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL);
}

inline bool allows_tf32(at::ScalarType dtype) {
  return precision_of(dtype) == at::Float32Precision::TF32;
}

inline bool forbids_split_k(const at::Context& context, at::ScalarType dtype) {
  constexpr auto FORBIDS = at::CuBLASReductionOption::DisallowReducedPrecisionDisallowSplitK;
  if (dtype == at::kHalf) return context.allowFP16ReductionCuBLAS() == FORBIDS;
  return dtype == at::kBFloat16 && context.allowBF16ReductionCuBLAS() == FORBIDS;
}

// These two are templates, since older versions of torch lack the methods that they ask for.
bool prefers_another_blas(auto& context) {
  if constexpr (requires { context.blasDefaultBackend(); })
    return context.blasPreferredBackend() != context.blasDefaultBackend();
  return context.blasPreferredBackend() != at::BlasBackend::Cublas;
}

bool prefers_cublaslt_for_groups(const auto& context) {
  if constexpr (requires { context.preferCublasltGroupedGemm(); })
    return context.preferCublasltGroupedGemm();
  return false;
}

// How torch would run a product: through cuBLAS, as a grouped GEMM, or only after a conversion.
enum class TorchPath { BLAS, GROUPED, CONVERTED };

// The setting, if there is one, that only torch's kernel can follow.
inline const char* setting_that_needs_torch(at::ScalarType dtype, TorchPath path) {
  at::Context& context = at::globalContext();
  if (context._SMCarveout_EXPERIMENTAL().value_or(0)) return "torch has an SM carve-out";
  if (forbids_split_k(context, dtype)) return "torch's allow_splitk is off";
  if (path == TorchPath::GROUPED && prefers_cublaslt_for_groups(context))
    return "torch's prefer_cublaslt_grouped_gemm is on";
  if (path != TorchPath::BLAS) return nullptr;
  if (tuning_context && is_tunable_op_enabled(tuning_context)) return "torch's TunableOp is on";
  if (!c10::isFloat8Type(dtype) && prefers_another_blas(context))
    return "torch's preferred_blas_library is set";
  if (precision_of(dtype) > at::Float32Precision::TF32)
    return "torch's fp32_precision is neither ieee nor tf32";
  return nullptr;
}

}  // namespace gemmpick
