from tests.kernels.block_scaled.cases import OURS
from tests.programs import report_of


def test_the_kernels_fit_hopper_and_use_its_units():
    report = report_of("tests.kernels.block_scaled.compile_report", *map(str, OURS))
    assert "cvt.rn.satfinite.e4m3x2.f32" in report["quantise"]["ptx"]
    for instance in OURS:
        built = report[instance.name]
        assert built["shared_bytes"] <= instance.legality.shared_bytes, instance
        assert not built["stack_bytes"], instance  # which spilled registers would take
        wide = "cp.async.bulk.tensor" if "tma" in instance.params else "cp.async.cg"
        assert all(x in built["ptx"] for x in (wide, "wgmma", "griddepcontrol.wait")), instance
