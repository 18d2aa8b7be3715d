"""tools/check_older_card.py checks the results of these kernels on a card."""

import torch

from tests.programs import report_of


def test_no_value_is_truncated_on_its_way_to_fp8():
    ptx = report_of("tests.kernels.backends.quantiser_ptx", "L40S", "H100")
    assert "e4m3x2" in ptx["L40S"] and "e4m3x2" in ptx["H100"]
    assert ptx["L40S"].count("cvt.rz.f16.f32") == ptx["L40S"].count("@is_inexact or.b16")
    assert "cvt.rz" not in ptx["H100"]


def test_rounding_to_odd_first_is_rounding_once():
    values = 448 * torch.rand(100_000, generator=torch.manual_seed(0)) ** 3
    nearest = values.half()
    bits = nearest.view(torch.int16) - (nearest.float() > values).short()
    truncated = bits.view(torch.float16)
    odd = (bits | (truncated.float() != values).short()).view(torch.float16)
    once, *twice = (each.to(torch.float8_e4m3fn).float() for each in (values, odd, truncated))
    assert [torch.equal(once, each) for each in twice] == [True, False]
