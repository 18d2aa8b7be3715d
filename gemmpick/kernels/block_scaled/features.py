"""Dense GEMM's features, since the tiles are the same, and what the scales add to them."""

from collections.abc import Sequence
from typing import Any

from gemmpick.core.features import Features, features_from
from gemmpick.core.formulas import Formula, ceil, divisor
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.quantities import Form, form_of, quantities
from gemmpick.core.steps import KEY, NUMBER, PROBLEM, SOURCES
from gemmpick.kernels.block_scaled.problem import BLOCK, TORCH_MULTIPLE, as_dense, key_of
from gemmpick.kernels.dense.features import features_for


def block_features(
    instances: Sequence[Instance],
    gpu: Gpu,
    margin: float,
    usual: float,
    flag: Formula | None = None,
) -> Features:
    """Takes the arguments of `features_for`, and makes its formulas read a key.

    Problems with the `flag` get their own rates in the cost model.
    """
    dense, given = features_for(instances, gpu, margin, usual), _problem_inputs()
    formulas: list[Formula] = []
    for name, *operands in dense.steps:
        own: Any = operands
        if name == PROBLEM:
            formulas.append(given[own[0]])
        else:
            formulas.append(
                Formula(name, *(own if name in SOURCES else (formulas[x] for x in own)))
            )
    named = {name: formulas[at] for name, at in dense.named.items() if _varies(formulas[at])}
    terms: dict[str, list[Formula | float]] = {
        part: [formulas[at] for at in places] for part, places in dense.terms.items()
    }
    blocks = ceil(given["k"] / BLOCK)
    is_padded = divisor(given["m"]) < TORCH_MULTIPLE  # for torch, which then takes copies
    named |= {"scale_blocks": blocks, "is_padded": is_padded}
    terms["other"] += [is_padded, is_padded * named["a_bytes"], is_padded * named["c_bytes"]]
    others = [formulas[at] for at in (dense.mode, dense.floor, dense.margin)]
    if flag is not None:
        named["flag"], others[0] = flag, others[0] + flag
    return features_from(dict(dense.parameters), named, terms, others)


def _problem_inputs() -> dict[str, Formula]:
    """What dense GEMM's formulas read of a problem, from a key."""
    aligned = as_dense(key_of(BLOCK, BLOCK, BLOCK))
    fixed = Form._make(form_of(aligned))._asdict() | quantities(aligned)._asdict()
    sizes = {name: Formula(KEY, name) for name in "mnk"}
    return {name: Formula(NUMBER, float(value)) for name, value in fixed.items()} | {
        **sizes,
        "outputs": sizes["m"] * sizes["n"],
        "out_bytes": 2 + 2 * Formula(KEY, "out_dtype", "float32"),
    }


def _varies(formula: Any) -> bool:
    if formula.name in SOURCES:
        return formula.name != NUMBER
    return any(map(_varies, formula.operands))
