import json

import pytest

from gemmpick.kernels import operation_named
from tests.kernels.grouped.samples import one_of_each_path
from tests.programs import report_of

_PRODUCT = {"rows": 64, "groups": 8, "n": 1000, "k": 4104}


@pytest.mark.parametrize(
    ("operation", "named", "capability"),
    [("grouped_mm", _PRODUCT, 90), ("grouped_mm", _PRODUCT | {"layout": "rr"}, 80)],
)
def test_loads_are_pipelined_within_the_declared_shared_memory(operation, named, capability):
    kind = operation_named(operation).problem(**named).kind
    instances = {
        each.name: each
        for each in one_of_each_path(operation_named(operation).space.instances())
        if kind in each.legality.kinds and each.legality.capability <= capability
    }
    arguments = operation, json.dumps(named), str(capability), *instances
    for name, built in report_of("tests.kernels.grouped.compile_report", *arguments).items():
        wide = "cp.async.bulk.tensor" if "tma" in instances[name].params else "cp.async.cg"
        assert built["spare_bytes"] >= 0 and wide in built["ptx"], name
        assert ("griddepcontrol.wait" in built["ptx"]) == (capability >= 90), name
