// The kernel that would run an operator if the hook were not registered.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>

namespace gemmpick {

using KernelList = std::list<c10::impl::AnnotatedKernel>;
using KernelLists = ska::flat_hash_map<c10::DispatchKey, KernelList>;

// torch offers only a boxed call of a replaced kernel, and no way to find the next one once that is
// removed. An explicit instantiation may name private members, and stops compiling if they change.
const c10::KernelFunction& kernel_of(const c10::SafeKernelFunction&);
bool is_registered(const c10::SafeKernelFunction&);
const KernelLists& kernels_of(const c10::OperatorHandle&);

template <typename Safe, typename Op, auto kernel, auto token, auto definition, auto kernels>
struct PrivateMembers {
  friend const c10::KernelFunction& kernel_of(const Safe& x) { return x.*kernel; }
  friend bool is_registered(const Safe& x) { return (x.*token)->isValid(); }
  friend const KernelLists& kernels_of(const Op& x) { return (x.*definition)->op.*kernels; }
};
template struct PrivateMembers<c10::SafeKernelFunction, c10::OperatorHandle,
                               &c10::SafeKernelFunction::kernel_, &c10::SafeKernelFunction::token_,
                               &c10::OperatorHandle::operatorDef_,
                               &c10::impl::OperatorEntry::kernels_>;

constexpr std::string_view HOOK_LABEL = "gemmpick's hook";  // in the dispatcher's lists

class Replaced {
 public:
  // Made just before the hook is registered.
  Replaced(const c10::OperatorHandle& op, c10::DispatchKey key)
      : original(op.getComputedKernelForDispatchKey(key)), key(key) {}

  const c10::KernelFunction& kernel() const {
    return is_registered(original) ? kernel_of(original) : next_below_hook();
  }

 private:
  // The original can be removed, as torch.backends.python_native does. Each list has the newest
  // first, and a kernel that is newer than the hook may be the one that is calling it.
  [[gnu::noinline]] const c10::KernelFunction& next_below_hook() const {
    using enum c10::DispatchKey;
    const c10::OperatorHandle& op = original.opHandle();
    const KernelLists& lists = kernels_of(op);
    if (lists.count(key)) {
      const KernelList& kernels = lists.at(key);
      auto hook = std::ranges::find(kernels, HOOK_LABEL, &c10::impl::AnnotatedKernel::debug);
      if (hook != kernels.end() && ++hook != kernels.end()) return hook->kernel;
    }
    for (auto alias : {CompositeExplicitAutogradNonFunctional, CompositeExplicitAutograd,
                       CompositeImplicitAutograd})
      if (lists.count(alias)) return lists.at(alias).front().kernel;
    TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(), " no longer has a kernel for ", key);
  }

  c10::SafeKernelFunction original;
  c10::DispatchKey key;
};

}  // namespace gemmpick
