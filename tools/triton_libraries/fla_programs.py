"""Forward and backward passes of fla-core's operations, other than those of the benchmark."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import torch

from tools.triton_libraries.inputs import Program, backward, normal, uniform

IMPORTS = ("fla.ops", "fla.modules")
_VARIANTS = ((2, 16, 128), (4, 8, 64), (1, 6, 128), (8, 32, 64), (2, 4, 256))  # B, H and D
_TOKENS = (4096, 1024, 12288)  # in the whole batch
_LONG = "gdn2", "oja_rule", "chunk_rwkv7", "precond_kda"

# A word is an argument: its dimensions, after a letter for its kind where it is not a normal
# bfloat16. `-` is the log of a decay, `+` a share, `%` a share in float32, and `.` float32.
_QKV = "BTHD BTHD BTHD"
_OPERATIONS = {
    "ops.comba:chunk_comba": f"{_QKV} BTHD -BTH +BTH",
    "ops.gsa:chunk_gsa": f"{_QKV} BTHM -BTHM",
    "ops.gdn2:chunk_gdn2": f"{_QKV} -BTHD +BTHD +BTHD",
    "ops.gated_oja_rule:chunk_gated_oja_rule": f"{_QKV} -BTHD +BTH",
    "ops.generalized_delta_rule:chunk_iplr_delta_rule": f"{_QKV} BTHD BTHD",
    "ops.rwkv7:chunk_rwkv7": "BTHD -BTHD BTHD BTHD BTHD BTHD",
    "ops.mesa_net:chunk_mesa_net": f"{_QKV} -BTH %BTH %HD",
    "ops.simple_gla:parallel_simple_gla": f"{_QKV} -BTH",
    "ops.simple_gla:fused_chunk_simple_gla": f"{_QKV} -BTH",
    "ops.gated_delta_rule:chunk_gated_delta_rule": f"{_QKV} -BTH +BTH",
    "ops.gated_oja_rule2:chunk_gated_oja_rule2": "BTHD BTHD BTHM -BTHM +BTHM +BTHD",
    "ops.precond_kda:chunk_precond_kda": f"{_QKV} -BTHD -BTH +BTH +BTH",
    "ops.precond_gated_delta_rule:chunk_precond_gated_delta_rule": f"{_QKV} -BTH -BTH +BTH +BTH",
    "ops.gated_delta_product:chunk_gated_delta_product": f"{_QKV} -BTH +BTH 1",
    "ops.ttt:chunk_ttt_linear": f"{_QKV} HD HD +BTHI",
    "ops.ttt:fused_chunk_ttt_linear": f"{_QKV} HD HD +BTHI",
    "ops.gka:chunk_gka": f"{_QKV} -BTH",
    "ops.nsa:parallel_nsa": "BTQD BTID BTID +BTQ +BTQ",
    "ops.wall_attn:parallel_wall_attn": f"{_QKV} -BTHD",
    "ops.stickbreaking_attn:parallel_stickbreaking_attn": _QKV,
    "ops.log_linear_attn:chunk_log_linear_attn": ".BTID .BTID .BTHD -BTH .BTHL",
    "ops.common.chunk_h_parallel:chunk_fwd_h": "BTHD BTHD -BTH None None None 0",
    "ops.common.chunk_h_split:chunk_fwd_h": "BTHD BTHD -BTH None None None 0",
    "ops.rwkv6:fused_recurrent_rwkv6": f"{_QKV} -BTHD HD",
    "ops.generalized_delta_rule:fused_recurrent_iplr_delta_rule": f"{_QKV} BTHD BTHD",
    "ops.generalized_delta_rule:fused_recurrent_dplr_delta_rule": f"{_QKV} BTHD BTHD -BTHD",
    "ops.hgrn:chunk_hgrn": "BTW -BTW",
    "ops.hgrn:fused_recurrent_hgrn": "BTW -BTW",
    "ops.hc:fused_hc_pre": "BTNW .BTN",
    "ops.hc:fused_hc_post": "BTNW BTW .BTN .BTNN",
    "ops.rwkv7.gate_output_correction:gate_output_correction": "BTW BTHD BTHD HD BTHD BTW",
    "ops.rwkv7.fused_k_update:fused_k_rwkv7": "BTW BTW W",
    "ops.rwkv7.fused_addcmul:fused_addcmul_rwkv7": "BTW BTW IIW IIW IIW IIW IIW",
    "ops.utils.cumsum:chunk_global_cumsum": "BTHD",
    "ops.utils.pooling:mean_pooling": "BTHD 64",
    "ops.utils.logsumexp:logsumexp_fwd": "BTW",
    "ops.utils.softmax:softmax_fwd": "BTHD",
    "ops.utils.matmul:matmul": "TW WW",
    "modules.token_shift:token_shift": "BTW",
    "modules.activations:swiglu": "BTW BTW",
    "modules.activations:sigmoid": "BTW",
    "modules.activations:logsigmoid": "BTW",
    "modules.norm.l2norm:l2norm": "BTW",
}


def programs() -> Iterator[Program]:
    for variant, sizes in enumerate(_VARIANTS):
        for name, words in _OPERATIONS.items():
            workers = 3 if name.endswith(_LONG) else 1
            yield Program(name, variant, partial(_run, name, words, *sizes), _TOKENS, workers)


def _run(name: str, words: str, batch: int, heads: int, head: int, tokens: int) -> None:
    module, function = name.split(":")
    sizes = {"B": batch, "T": tokens // batch, "H": heads, "D": head, "W": heads * head}
    sizes |= {"I": 1, "N": 4, "L": 15, "Q": 16, "M": 64}
    arguments = [_argument(word, sizes) for word in words.split()]
    result = getattr(import_module(f"fla.{module}"), function)(*arguments)
    with suppress(NotImplementedError):  # some are only for inference
        backward(result)


def _argument(word: str, sizes: dict[str, int]) -> Any:
    if word == "None" or word.isdigit():
        return None if word == "None" else int(word)
    shape = [sizes[letter] for letter in word.lstrip("-+%.")]
    if word[0] == "-":
        return uniform(*shape, low=-0.1, high=-0.01).requires_grad_()
    dtype = torch.float32 if word[0] in "%." else torch.bfloat16
    if word[0] in "+%":
        return uniform(*shape, dtype=dtype).requires_grad_()
    return normal(*shape, dtype=dtype, grad=True)
