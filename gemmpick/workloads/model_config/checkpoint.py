"""The linear layers of a checkpoint, from the names and shapes of its tensors."""

import math
import re
from collections import Counter

from gemmpick.workloads.model_config.config import ModelConfig, UnknownModelError
from gemmpick.workloads.model_config.headers import Tensor, Tensors
from gemmpick.workloads.model_config.layers import Layers, Linear, Routing
from gemmpick.workloads.model_config.stored_weights import FLOATS, matrix_of
from gemmpick.workloads.text import quoted

_ENCODERS = re.compile(r"vision|visual|audio|multi_modal|mm_projector")
_DRAFTS = re.compile(r"(^|\.)mtp[._]")  # for speculative decoding
_LAYER_INDEX = re.compile(r"(?:^|\.)layers\.(\d{1,9})\.")
_ONE_EXPERT = re.compile(r"\.experts\.(?:expert_)?\d+\.")
_WEIGHT = re.compile(r"(\.(q?weight|weight_packed)|_weight|_blocks)$")
_TABLE = re.compile(r"(embed(?!_out)\w*|(^|[._])(emb|wte|wpe|shared)|attention_bias)$")
_TOKEN_TABLE = re.compile(r"(embed(_tokens|_in)?|(word_|tok_|\.)embeddings|wte|shared)\.weight$")
_ONCE_A_SEQUENCE = re.compile(r"pooler|classifi|seq_relationship|(^|\.)score$")
_CONV1D = "c_attn", "q_attn", "c_proj", "c_fc"
_EXPERTS_MATRICES = {
    **dict.fromkeys(("gate_up_proj", "input_linear", "w13"), "gate_up_proj"),
    **dict.fromkeys(("gate_proj", "w1"), "gate_proj"),
    **dict.fromkeys(("up_proj", "w3"), "up_proj"),
    **dict.fromkeys(("down_proj", "output_linear", "w2"), "down_proj"),
}


def layers_in(stored: Tensors, config: ModelConfig, has_head: bool, bits: int) -> list[Linear]:
    tensors, copies = _with_one_expert(stored)
    plain, experts = [], dict[str, list[Linear]]()
    for layer, count in _matrices(tensors, config, bits):
        if count := count or copies[layer.name]:
            routing = Routing(count, config.experts_per_token(count), config.activation())
            experts.setdefault(layer.module, []).append(layer._replace(routing=routing))
        else:
            plain.append(layer)
    # GPT-2's Conv1D is K by N. Other models have these names for ordinary layers.
    if any(layer.last_name == "c_attn" and layer.n < layer.k for layer in plain):
        plain = [
            _transposed(x, "rr") if x.last_name in _CONV1D and not x.form else x for x in plain
        ]
    if has_head and not any(layer.is_head for layer in plain):
        plain += _tied_head(tensors)
    return plain + [layer for held in experts.values() for layer in _as_loaded(held)]


def dtype_in(tensors: Tensors) -> str | None:
    """That of most of the floats."""
    sizes: Counter[str] = Counter()
    for (dtype, shape), count in Counter(tensors.values()).items():
        if dtype in FLOATS:
            sizes[FLOATS[dtype]] += count * math.prod(shape)
    return sizes.most_common(1)[0][0] if sizes else None


def has_encoders(tensors: Tensors) -> bool:
    return any(map(_ENCODERS.search, tensors))


def _with_one_expert(stored: Tensors) -> tuple[Tensors, Counter[str]]:
    """One tensor stands for those of all a layer's experts. Also gives each matrix's experts."""
    tensors: Tensors = {}
    copies: Counter[str] = Counter()
    for whole_name, tensor in stored.items():
        name, is_of_expert = _ONE_EXPERT.subn(".experts.", whole_name, 1)
        if tensors.setdefault(name, tensor) != tensor:
            raise UnknownModelError(f"the experts of {quoted(name)} are not alike")
        copies[name] += is_of_expert
    weights = (name for name in copies if copies[name] and _WEIGHT.search(name))
    return tensors, Counter({_WEIGHT.sub("", name): copies[name] for name in weights})


def _matrices(tensors: Tensors, config: ModelConfig, bits: int) -> list[tuple[Linear, int]]:
    """Each with the number of matrices that its tensor stacks, or 0."""
    found, count = [], math.inf
    if not config.values.get("is_encoder_decoder"):
        count = config.size("num_hidden_layers", default=len(tensors))
    for name, tensor in tensors.items():
        module, index = _WEIGHT.sub("", name), _LAYER_INDEX.search(name)
        is_draft = _DRAFTS.search(name) or (index and int(index[1]) >= count)
        if is_draft or _ENCODERS.search(name) or not _is_multiplied(name, module, tensor):
            continue
        (*stacked, n, k), form = matrix_of(name, module, tensors, bits)
        bias = f"{module}.bias" in tensors or f"{module}_bias" in tensors
        layer = Linear(module, n, k, bias, form=form).marked_if_head()
        # Routers that correct their scores compute them in float32.
        has_correction = f"{module}.e_score_correction_bias" in tensors
        found.append((layer._replace(float32=has_correction), stacked[0] if stacked else 0))
    return found


def _is_multiplied(name: str, module: str, tensor: Tensor) -> bool:
    """Raises where a weight's use could only be guessed."""
    rank = len(tensor.shape) - name.endswith("_blocks")
    if rank == 2:
        return name != module and not (_TABLE.search(module) or _ONCE_A_SEQUENCE.search(module))
    if rank != 3 or "conv" in name or "scale" in name or min(tensor.shape) < 2:
        return False
    if module.rpartition(".")[2] not in _EXPERTS_MATRICES:
        raise UnknownModelError(f"the use of the 3-D weight {quoted(name)} is not known")
    return True


def _tied_head(tensors: Tensors) -> Layers:
    for name in filter(_TOKEN_TABLE.search, tensors):
        if len(shape := tensors[name].shape) == 2 and not _ENCODERS.search(name):
            yield Linear("lm_head", shape[0], shape[1], is_head=True)
            return


def _as_loaded(experts: list[Linear]) -> list[Linear]:
    """Every engine joins the gate's matrices to the up projection's."""
    roles = {_EXPERTS_MATRICES.get(layer.last_name, layer.last_name): layer for layer in experts}
    gate, up = roles.get("gate_proj"), roles.get("up_proj")
    if gate and up and gate._replace(name=up.name) == up:
        del roles["gate_proj"], roles["up_proj"]
        roles = {"gate_up_proj": up._replace(n=2 * up.n), **roles}
    first, down = roles.get("gate_up_proj"), roles.get("down_proj")
    if first and down and (first.k, first.n) == (2 * down.n, down.k):
        roles = {role: _transposed(layer, "rc") for role, layer in roles.items()}
    has_gate = roles.keys() == {"gate_up_proj", "down_proj"}
    return [
        x._replace(name=f"{x.module}.{role}", routing=x.routing._replace(has_gate=has_gate))
        for role, x in roles.items()
        if x.routing
    ]


def _transposed(layer: Linear, layout: str) -> Linear:
    return layer._replace(n=layer.k, k=layer.n, layout=layout)
