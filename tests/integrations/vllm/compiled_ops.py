"""Plain torch in place of the GPU kernels that vLLM's layers call. Each fills its outputs."""

import torch
from torch.nn import functional

FP8_MAX = 448.0
LIBRARIES = {name: torch.library.Library(name, "FRAGMENT") for name in ("_C", "_moe_C")}
calls: list[str] = []  # the name of each GEMM of vLLM's own that has run


def op(library, schema, key="CPU"):
    def define(function):
        LIBRARIES[library].define(function.__name__ + schema)
        LIBRARIES[library].impl(function.__name__, function, key)
        return function

    return define


def scaled(values, scale, block=None):
    """The float32 matrix that fp8 values stand for: a scale for each tensor, row or block."""
    if scale is None:
        return values.float()
    rows, columns = values.shape
    if scale.numel() == 1:
        return values.float() * scale.reshape(())
    if block is None:
        return values.float() * scale.reshape(rows, 1)
    scale = scale.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return values.float() * scale[:rows, :columns]


def quantise(out, values, scale):
    out.copy_((values.float() / scale).clamp(-FP8_MAX, FP8_MAX).view(out.shape))


def gated(activation, x):
    gate, up = x.chunk(2, -1)
    return activation(gate) * up


for feature in "scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8", "group_gemm_supported":
    LIBRARIES["_C"].define(f"cutlass_{feature}(int capability) -> bool")
    LIBRARIES["_C"].impl(f"cutlass_{feature}", lambda _: True, "CompositeExplicitAutograd")


@op("_C", "(Tensor! out, Tensor a, Tensor b, Tensor a_scales, Tensor b_scales, Tensor? bias) -> ()")
def cutlass_scaled_mm(out, a, b, a_scale, b_scale, bias):
    assert a.stride(1) == 1 and b.stride(0) == 1, "CUTLASS takes A by rows and B by columns"
    calls.append("cutlass")
    if b_scale.numel() in (1, b.shape[1]) and a_scale.numel() in (1, a.shape[0]):
        product = scaled(a, a_scale) @ scaled(b.t(), b_scale).t()
    else:
        assert a_scale.stride(0) == 1 or 1 in a_scale.shape, "A's block scales go by columns"
        product = scaled(a, a_scale, (1, 128)) @ scaled(b, b_scale, (128, 128))
    out.copy_(product if bias is None else product + bias)


def fp8_gemm_nt(a, b, out, disable_ue8m0_cast=False):
    """DeepGEMM's product, on pairs of values and scales."""
    assert out.dtype == torch.bfloat16
    calls.append("deep_gemm")
    out.copy_(scaled(*a, (1, 128)) @ scaled(*b, (128, 128)).t())


def fused_moe(
    a, b, out, a_scale, b_scale, weights, sorted_ids, expert_ids, padded, weighted, top_k, config,
    compute_type, block_shape=None, B_bias=None, **_,
):  # fmt: skip
    """One product of vLLM's Triton experts. Triton's interpreter cannot multiply bfloat16."""
    calls.append("triton_experts")
    out = out.view(-1, out.shape[-1])
    if sorted_ids is None:
        slots, experts = torch.arange(len(out)), expert_ids
    else:
        slots = sorted_ids[: int(padded)].long()
        experts = expert_ids.repeat_interleave(config["BLOCK_SIZE_M"])[: len(slots)]
    rows = scaled(a, a_scale, block_shape and (1, block_shape[1]))
    for expert in experts.unique().tolist():
        mine = slots[(experts == expert) & (slots < len(out))]
        if expert < 0:  # another rank holds it
            out[mine] = 0
            continue
        weight = scaled(b[expert], None if b_scale is None else b_scale[expert], block_shape)
        product = rows[mine // top_k] @ weight.t()
        if B_bias is not None:
            product += B_bias[expert]
        out[mine] = (product * weights.view(-1, 1)[mine] if weighted else product).to(out.dtype)


def cutlass_moe(
    out, x, gate_up, down, ids, activation, experts, expert_map, gate_up_scale, down_scale,
    x_scale, hidden_scale, *rest,
):  # fmt: skip
    """Both products of vLLM's CUTLASS experts, which it takes for fp8 by channel."""
    from vllm._custom_ops import scaled_fp8_quant
    from vllm.model_executor.layers.fused_moe.activation import apply_moe_activation

    *_, by_token, _, _, weights, _ = rest
    calls.append("cutlass_experts")
    ids = ids if expert_map is None else expert_map[ids]
    rows, total = scaled(x, x_scale), torch.zeros_like(out, dtype=torch.float32)
    for expert in ids[ids >= 0].unique().tolist():
        tokens, slots = (ids == expert).nonzero(as_tuple=True)
        both = rows[tokens] @ scaled(gate_up[expert], gate_up_scale[expert]).t()
        hidden = out.new_empty(len(tokens), down.shape[-1])
        apply_moe_activation(activation, hidden, both.to(out.dtype))
        hidden = scaled(*scaled_fp8_quant(hidden, hidden_scale, use_per_token_if_dynamic=by_token))
        product = hidden @ scaled(down[expert], down_scale[expert]).t()
        total.index_add_(0, tokens, product * weights[tokens, slots, None])
    out.copy_(total)


@op("_C", "(Tensor! result, Tensor input, Tensor scale, int[]? group_shape=None) -> ()")
def static_scaled_fp8_quant(result, x, scale, group_shape=None):
    quantise(result[: len(x)], x, scale)


@op("_C", "(Tensor! result, Tensor input, Tensor! scale) -> ()")
def dynamic_scaled_fp8_quant(result, x, scale):
    quantise(result[: len(x)], x, scale.copy_(x.float().abs().max() / FP8_MAX))


@op("_C", "(Tensor! result, Tensor input, Tensor! scale, Tensor? scale_ub) -> ()")
def dynamic_per_token_scaled_fp8_quant(result, x, scale, limit):
    largest = x.float().abs().amax(-1, keepdim=True).clamp(max=limit if limit else torch.inf)
    scale[: len(x)] = largest.clamp(min=1 / 512) / FP8_MAX
    quantise(result[: len(x)], x, scale[: len(x)])


@op(
    "_C",
    "(Tensor input, Tensor! output_q, Tensor! output_s, int group_size, float eps, float fp8_min,"
    " float fp8_max, bool scale_ue8m0, bool dummy_is_scale_transposed, bool dummy_is_tma_aligned)"
    " -> ()",
)
def per_token_group_fp8_quant(x, out, scales, group, eps, low, high, powers_of_two, *_):
    groups = x.float().unflatten(-1, (-1, group))
    scales.copy_(groups.abs().amax(-1).clamp(min=eps) / high)
    if powers_of_two:
        scales.clamp_(min=1e-10).log2_().ceil_().exp2_()
    quantise(out, groups, scales[..., None])


@op(
    "_C",
    "(Tensor! out, Tensor input, Tensor! scales, int group_size, Tensor? scale_ub=None,"
    " bool is_scale_transposed=False) -> ()",
)
def silu_and_mul_per_block_quant(out, x, scales, group, *_):
    hidden = gated(functional.silu, x.float())
    per_token_group_fp8_quant(hidden, out, scales, group, 1 / 512, -FP8_MAX, FP8_MAX, False)


@op(
    "_C",
    "(Tensor! result, Tensor input, Tensor weight, Tensor! scale, float epsilon, Tensor? scale_ub,"
    " Tensor!? residual, int group_size, bool is_scale_transposed) -> ()",
)
def rms_norm_per_block_quant(out, x, weight, scales, epsilon, limit, residual, group, _):
    total = x.float() if residual is None else x.float() + residual
    if residual is not None:
        residual.copy_(total)
    normed = functional.rms_norm(total, weight.shape, eps=epsilon).to(x.dtype) * weight
    per_token_group_fp8_quant(normed, out, scales, group, 1 / 512, -FP8_MAX, FP8_MAX, False)


@op("_C", "(Tensor! result, Tensor input) -> ()")
def silu_and_mul(out, x):
    out.copy_(gated(functional.silu, x))


@op("_C", "(Tensor! out, Tensor input) -> ()")
def gelu_and_mul(out, x):
    out.copy_(gated(functional.gelu, x))


@op("_C", "(Tensor! out, Tensor input) -> ()")
def gelu_tanh_and_mul(out, x):
    out.copy_(gated(lambda gate: functional.gelu(gate, approximate="tanh"), x))


def clamped(gate, up, limit, alpha, beta):
    gate, up = gate.float().clamp(max=limit), up.float().clamp(-limit, limit)
    return gate * torch.sigmoid(alpha * gate) * (up + beta)


@op("_C", "(Tensor! result, Tensor input, float limit, float alpha=1.0, float beta=0.0) -> ()")
def silu_and_mul_with_clamp(out, x, limit, alpha=1.0, beta=0.0):
    out.copy_(clamped(*x.chunk(2, -1), limit, alpha, beta))


@op("_C", "(Tensor! out, Tensor input, float alpha=1.702, float limit=7.0) -> ()")
def swigluoai_and_mul(out, x, alpha=1.702, limit=7.0):
    out.copy_(clamped(x[..., ::2], x[..., 1::2], limit, alpha, 1))


@op(
    "_moe_C",
    "(Tensor! weights, Tensor! ids, Tensor! rows, Tensor logits, bool renormalize, Tensor? bias)"
    " -> ()",
)
def topk_softmax(weights, ids, rows, logits, renormalize, bias):
    scores = logits.float().softmax(-1)
    ids.copy_((scores if bias is None else scores + bias).topk(ids.shape[1]).indices)
    weights.copy_(scores.gather(1, ids.long()))
    if renormalize:
        weights /= weights.sum(-1, keepdim=True)


@op("_moe_C", "(Tensor input, Tensor! output, Tensor? ids=None, Tensor? expert_map=None) -> ()")
def moe_sum(x, out, ids=None, expert_map=None):
    assert ids is None and expert_map is None
    out.copy_(x.float().sum(1))


@op(
    "_moe_C",
    "(Tensor ids, int experts, int block, Tensor! sorted_ids, Tensor! expert_ids, Tensor! padded,"
    " Tensor? expert_map) -> ()",
)
def moe_align_block_size(ids, experts, block, sorted_ids, expert_ids, padded, expert_map):
    ids = ids.flatten() if expert_map is None else expert_map[ids.flatten()]
    sorted_ids.fill_(len(ids))
    expert_ids.fill_(-1)
    end = 0
    for expert in range(experts):
        slots = (ids == expert).nonzero().flatten()
        blocks = -(-len(slots) // block)
        sorted_ids[end * block :][: len(slots)] = slots
        expert_ids[end : end + blocks] = expert
        end += blocks
    padded.fill_(end * block)
