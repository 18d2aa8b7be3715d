import re

import pytest

from tests.programs import report_of


def compile_for(capability, problem, *families):
    return report_of("tests.kernels.compile_report", str(capability), problem, *families)


@pytest.mark.parametrize(
    ("capability", "problem"),
    [(90, "unaligned"), (90, "fp8"), (90, "tiny"), (80, "aligned"), (89, "fp8"), (100, "aligned")],
)
def test_declared_shared_memory_is_enough(capability, problem):
    for name, built in compile_for(capability, problem).items():
        assert built["spare_bytes"] >= 0, name
        assert ("griddepcontrol.wait" in built["ptx"]) == (capability >= 90), name


def test_the_disk_cache_does_not_depend_on_what_a_process_compiled_before():
    forwards, backwards = (report_of("tests.kernels.source_keys", step) for step in ("1", "-1"))
    assert len(forwards) > 50 and forwards == backwards


def test_multiples_of_eight_get_wide_loads_on_hopper():
    for name, built in compile_for(90, "aligned").items():
        wide = "cp.async.bulk.tensor" if built["tma"] else "cp.async.cg"
        assert ("ld.global.L1::evict_first" if "gemv" in name else wide) in built["ptx"], name
        assert built["spare_bytes"] >= 0, name


def test_preshuffled_weights_keep_the_matrix_unit_busy():
    for name, built in compile_for(90, "preshuffled").items():
        assert "wgmma.wait_group.sync.aligned 1" in built["ptx"], name
        assert built["spare_bytes"] >= 0, name


@pytest.mark.parametrize("problem", ["tall fp8", "fast fp8"])
def test_specialised_warps_spill_nothing_and_free_a_stage_together(problem):
    for name, built in compile_for(90, problem, "warp_specialised").items():
        ptx = built["ptx"]
        assert built["spare_bytes"] >= 0 and built["stack_bytes"] == 0, name
        assert ".reqntid 384" in ptx and "griddepcontrol.wait" in ptx, name
        in_flight = re.search(r"wait_group.sync.aligned [12]", ptx)
        assert bool(in_flight) == (problem == "fast fp8"), name
        # One thread arrives for its group, so the others must have met it since their own wait.
        for before in ptx.split("mbarrier.arrive.shared")[:-1]:
            assert before.rindex("bar.sync") > before.rfind("wgmma."), name


def test_rounded_inputs_reach_the_matrix_unit():
    for name, built in compile_for(90, "tf32").items():
        assert ".tf32" in built["ptx"] and built["spare_bytes"] >= 0, name


def test_float32_uses_no_tf32_unless_asked():
    assert not any(".tf32" in built["ptx"] for built in compile_for(90, "fp32").values())
