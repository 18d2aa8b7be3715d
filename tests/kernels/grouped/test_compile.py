import json
import re

import pytest

from gemmpick.kernels import operation_named
from tests.kernels.grouped.samples import one_of_each_path
from tests.programs import report_of

_PRODUCT = {"rows": 64, "groups": 8, "n": 1000, "k": 4104}
_LAYER = {"tokens": 4, "top_k": 8, "experts": 64, "hidden": 2048, "intermediate": 768}


@pytest.mark.parametrize(
    ("operation", "named", "capability"),
    [
        ("grouped_mm", _PRODUCT, 90),
        ("grouped_mm", _PRODUCT | {"layout": "rr"}, 80),
        ("grouped_gradient", {"rows": 64, "groups": 8, "m": 1000, "n": 4104}, 90),
        ("experts_training", _LAYER | {"gemm": "down_input"}, 90),
        ("experts_training", _LAYER | {"gemm": "down_weight"}, 90),
        ("experts", _LAYER | {"tokens": 600}, 90),
        ("experts", _LAYER | {"dtype": "float8_e4m3fn"}, 90),
        ("experts", _LAYER | {"dtype": "float8_e4m3fn", "gemm": "down"}, 89),
        ("experts", _LAYER | {"dtype": "float8_e4m3fn_channel", "gemm": "down"}, 90),
    ],
)
def test_loads_are_wide_and_within_the_declared_shared_memory(operation, named, capability):
    kind = operation_named(operation).problem(**named).kind
    instances = {
        each.name: each
        for each in one_of_each_path(operation_named(operation).space.instances())
        if kind in each.legality.kinds and each.legality.capability <= capability
    }
    arguments = operation, json.dumps(named), str(capability), *instances
    for name, built in report_of("tests.kernels.grouped.compile_report", *arguments).items():
        wide = "cp.async.bulk.tensor" if "tma" in instances[name].params else "cp.async.cg"
        wide = "cache_hint.v4.b32" if "gemv" in name else wide
        assert built["spare_bytes"] >= 0 and wide in built["ptx"], name
        assert ("griddepcontrol.wait" in built["ptx"]) == (capability >= 90), name
        assert ("bulk.prefetch" in built["ptx"]) == ("prefetch" in name), name
        assert "buffers" not in instances[name].params or not built["stack_bytes"], name
        assert not re.search(r"cp\.async\.ca.*0x8,", built["ptx"]), name  # loads of 8 bytes


@pytest.mark.parametrize("capability", ["80", "90"])
def test_an_update_moves_its_addend_16_bytes_at_a_time(capability):
    names = [each.name for each in operation_named("low_rank_update").space.instances()[1::3]]
    arguments = "low_rank_update", '{"m": 1000, "n": 4104, "k": 16, "batch": 8}', capability
    for name, built in report_of(
        "tests.kernels.grouped.compile_report", *arguments, *names
    ).items():
        assert built["spare_bytes"] >= 0 and not built["stack_bytes"], name
        assert set(re.findall(r"st\.global\S*", built["ptx"])) == {"st.global.v4.b32"}, name
        assert "ld.global.b16" not in built["ptx"], name


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("top_k", [8, 16])
def test_a_gemv_is_legal_only_while_its_sums_fit_the_registers(top_k, dtype):
    named = _LAYER | {"top_k": top_k, "gemm": "down", "dtype": dtype}
    space, key = (experts := operation_named("experts")).space, experts.problem(**named)
    legal = [x.name for x in space.contenders(key, space.instances()) if "gemv" in x.name]
    arguments = "experts", json.dumps(named), "90", *legal
    for name, built in report_of("tests.kernels.grouped.compile_report", *arguments).items():
        assert built["stack_bytes"] <= 64, name  # twice as many sums spill 768 bytes or more
