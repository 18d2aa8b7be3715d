import pytest

from tests.programs import report_of


def compile_for(capability, problem):
    return report_of("tests.kernels.compile_report", str(capability), problem)


@pytest.mark.parametrize(
    ("capability", "problem"),
    [(90, "unaligned"), (90, "fp8"), (80, "aligned"), (89, "fp8"), (100, "aligned")],
)
def test_declared_shared_memory_is_enough(capability, problem):
    for name, built in compile_for(capability, problem).items():
        assert built["spare_bytes"] >= 0, name
        assert ("griddepcontrol.wait" in built["ptx"]) == (capability >= 90), name


def test_multiples_of_eight_get_wide_loads_on_hopper():
    for name, built in compile_for(90, "aligned").items():
        wide = "cp.async.bulk.tensor" if "tma" in name else "cp.async.cg"
        assert ("ld.global.L1::evict_first" if "gemv" in name else wide) in built["ptx"], name
        assert built["spare_bytes"] >= 0, name


def test_preshuffled_weights_keep_the_matrix_unit_busy():
    for name, built in compile_for(90, "preshuffled").items():
        assert "wgmma.wait_group.sync.aligned 1" in built["ptx"], name
        assert built["spare_bytes"] >= 0, name


def test_float32_uses_no_tf32_unless_asked():
    assert not any(".tf32" in built["ptx"] for built in compile_for(90, "fp32").values())
