"""The linear layers of a checkpoint, from its safetensors headers. No tensor's data is read."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.layers import Layers, Linear
from gemmpick.workloads.text import errors_naming, quoted

_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_FLOATS = "BF16", "F16", "F32"
_FP8 = "F8_E4M3"

_ENCODERS = re.compile(r"vision|visual|audio|multi_modal|mm_projector|(^|\.)mtp[._]")
_TABLE = re.compile(r"(embed(?!_out)\w*|(^|[._])(emb|wte|wpe)|attention_bias)\.weight$")
_TOKEN_TABLE = re.compile(r"(embed_tokens|(word_|tok_|\.)embeddings|wte)\.weight$")
_HEAD = re.compile(r"(^|\.)(lm_head|head|output|embed_out)\.weight$")
_LAYER_INDEX = re.compile(r"(?:^|\.)layers\.(\d{1,9})\.")
_ONE_EXPERT = re.compile(r"(?<=\.experts)\.\d+(?=\.)")
_STACKED_EXPERTS = re.compile(r"\.experts\.(gate_up|gate|up|down)_proj$")
_PACKED = re.compile(r"[._](qweight|weight_packed|blocks)$")


class _Tensor(NamedTuple):
    dtype: str
    shape: list[int]


def files_in(folder: Path) -> list[Path]:
    """Those that transformers loads. Others may hold an adapter, or the same weights again."""
    whole = folder / "model.safetensors"
    return [whole] if whole.is_file() else sorted(folder.glob("model*-of-*.safetensors"))


def layers_in(files: list[Path], config: ModelConfig, has_head: bool) -> Layers:
    """`quantisable` is whether a layer is stored in fp8."""
    if config.tensor_parallel > 1:
        raise UnknownModelError("a checkpoint does not say how tensor parallelism splits it")
    _check_shards(files)
    tensors = {name: tensor for file in files for name, tensor in _header(file)}
    count = config.size("num_hidden_layers", default=len(tensors))
    experts: dict[Linear, int] = {}
    for name, tensor in tensors.items():
        index = _LAYER_INDEX.search(name)
        is_draft = index and int(index[1]) >= count  # for speculative decoding
        if is_draft or _ENCODERS.search(name) or not _is_multiplied(name, tensor):
            continue
        module = name.removesuffix(".weight")
        *stacked, n, k = tensor.shape
        layer = Linear(module, n, k, f"{module}.bias" in tensors, quantisable=tensor.dtype == _FP8)
        if stacked or _ONE_EXPERT.search(module):
            layer = layer._replace(name=_ONE_EXPERT.sub("", module))
            experts[layer] = experts.get(layer, 0) + (stacked[0] if stacked else 1)
        else:
            yield layer
    for layer, number in experts.items():
        if (chosen := config.size("num_experts_per_tok", "moe_topk", "top_k_experts")) > number:
            raise InputError(f"each token takes {chosen} experts, but there are {number}")
        yield layer._replace(experts=number, experts_per_token=chosen)
    if has_head and not any(map(_HEAD.search, tensors)):  # it is tied to the embeddings
        for name in filter(_TOKEN_TABLE.search, tensors):
            if len(shape := tensors[name].shape) == 2 and not _ENCODERS.search(name):
                yield Linear("lm_head", shape[0], shape[1], quantisable=False)
                return


def _is_multiplied(name: str, tensor: _Tensor) -> bool:
    """Raises where a weight's sizes could only be guessed."""
    is_weight, rank = name.endswith(".weight"), len(tensor.shape)
    is_matrix = is_weight and rank == 2 and not _TABLE.search(name)
    is_stack = rank == 3 and bool(_STACKED_EXPERTS.search(name))
    if _PACKED.search(name) or ((is_matrix or is_stack) and tensor.dtype not in (*_FLOATS, _FP8)):
        raise UnknownModelError(f"{quoted(name)} is packed, or of a type that is not read")
    if name.endswith("c_attn.weight"):
        raise UnknownModelError(f"{quoted(name)} may be stored transposed")
    is_filter = "conv" in name or "scale" in name
    if rank == 3 and min(tensor.shape) > 1 and not (is_stack or is_filter):
        raise UnknownModelError(f"the use of the 3-D weight {quoted(name)} is not known")
    return is_matrix or is_stack


def _check_shards(files: list[Path]) -> None:
    for file in files:
        total = re.search(r"-of-(\d+)\.safetensors$", file.name)
        if total and int(total[1]) != len(files):
            raise InputError(f"the folder has {len(files)} of {int(total[1])} safetensors files")


def _header(path: Path) -> Iterator[tuple[str, _Tensor]]:
    with errors_naming(path.name), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER_BYTES:
            raise InputError("this is not a safetensors file; it may be a Git LFS pointer")
        try:
            for name, entry in json.loads(file.read(length)).items():
                if name != "__metadata__":
                    if not all(type(size) is int for size in entry["shape"]):
                        raise ValueError(name)
                    yield name, _Tensor(entry["dtype"], list(entry["shape"]))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError("the safetensors header is damaged or cut off") from None
