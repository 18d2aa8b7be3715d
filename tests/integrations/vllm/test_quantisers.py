import pytest
import torch

import gemmpick
from benchmarks.vllm_quantisers import CALLS, assert_alike, outputs
from gemmpick.integrations.vllm import quantisers
from tests.integrations.vllm.plugin import HALF, plugged_in


@pytest.fixture
def launched(start_worker, monkeypatch):
    """The work of each of our quantisers that is asked for."""
    plugged_in(start_worker("block", **HALF))
    works, real = [], quantisers._runner
    monkeypatch.setattr(quantisers, "_runner", lambda x, at: works.append(x) or real(x, at))
    return works


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("length", "by_columns"), [(128, False), (1408, True)])
def test_each_gives_vllms_values(launched, call, length, by_columns):
    ours = outputs(call, 5, length, by_columns, torch.float16, "cpu")
    gemmpick.disable()
    assert_alike(ours, outputs(call, 5, length, by_columns, torch.float16, "cpu"))
    assert len(launched) == 1


def test_other_groups_and_dtypes_stay_with_vllm(launched):
    for x, group in (torch.ones(2, 128), 64), (torch.ones(2, 128).float(), 128):
        out, scales = x.to(torch.float8_e4m3fn), torch.zeros(2, 128 // group).float()
        limits = 1e-10, -448.0, 448.0
        torch.ops._C.per_token_group_fp8_quant(x, out, scales, group, *limits, False, False, False)
        assert out.float().eq(448).all()
    assert not launched
