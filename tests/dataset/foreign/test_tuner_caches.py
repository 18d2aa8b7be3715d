"""The caches of Kernel Tuner and triton-dejavu, as those tools write them."""

import json

import pytest

from gemmpick import dataset
from gemmpick.core.errors import InputError


def kernel_tuner(path, size=(512, 64), device="NVIDIA A100", ending="}\n}"):
    head = {
        "device_name": device,
        "kernel_name": "blur",
        "problem_size": size,
        "tune_params_keys": ["block_size_x", "UNROLL"],
        "objective": "time",
        "cache": {},
    }
    entries = (
        {"block_size_x": 32, "UNROLL": True, "time": 0.25, "times": [0.2, 0.3]},
        {"block_size_x": 64, "UNROLL": True, "time": "RuntimeFailedConfig"},
        {"block_size_x": 2048, "UNROLL": False, "__error__": "InvalidConfig"},
    )
    lines = "".join(f'\n"{each["block_size_x"]},1": {json.dumps(each)},' for each in entries)
    text = json.dumps(head, indent="")[:-3] + lines
    path.write_text(text[:-1] + ending)
    return path


def rows(*paths, **options):
    return [
        (str(sweep.problem), each.instance, str(each.outcome), each.time_us)
        for sweep in dataset.load(paths, **options).sweeps()
        for each in sweep.measurements
    ]


@pytest.mark.filterwarnings("ignore:.*count as failures")
@pytest.mark.parametrize("ending", ["}\n}", ",", ",\n", "", "\n"])
def test_kernel_tuners_times_and_failures_are_read_also_from_an_unfinished_run(tmp_path, ending):
    key = "kernel=blur size_x=512 size_y=64"
    assert rows(kernel_tuner(tmp_path / "a.json", ending=ending)) == [
        (key, "block_size_x=2048 UNROLL=0", "infeasible", None),
        (key, "block_size_x=32 UNROLL=1", "ok", 250),
        (key, "block_size_x=64 UNROLL=1", "crashed", None),
    ]


@pytest.mark.filterwarnings("ignore")
def test_caches_of_two_cards_are_not_mixed(tmp_path):
    paths = kernel_tuner(tmp_path / "a.json"), kernel_tuner(tmp_path / "b.json", (8, 8), "Tesla T4")
    with pytest.raises(InputError, match="2 cards"):
        rows(*paths)
    assert {row[0] for row in rows(*paths, gpu="T4")} == {"kernel=blur size_x=8 size_y=8"}


def test_a_cache_that_is_cut_off_or_has_no_sizes_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.json.*problem_size is 'callable'"):
        rows(path := kernel_tuner(tmp_path / "a.json", "callable"))
    path.write_text(path.read_text()[:-20])
    with pytest.raises(InputError, match="not a whole cache"):
        rows(path)


def test_dejavus_winners_are_read_with_either_spelling_of_keys_and_times(tmp_path):
    config = "BLOCK: {}, EVEN: True, num_warps: 4, maxnreg: None"
    new, old = "('4096', 'False', 'torch.float16')", "(64, True, 'torch.float16')"
    cache = {
        "signature": "JITFunction(norms:rms)",
        "total_bench_time_s": 9.5,
        "keys": ["N", "BIAS"],
        "cache": {new: config.format(1024), old: config.format(64)},
        "timings": {new: [0.5, 0.4, 0.6], old: {"values": [0.125]}},
    }
    (tmp_path / "cache.json").write_text(json.dumps(cache, indent=4))
    assert rows(tmp_path / "cache.json") == [
        ("BIAS=0 N=4096 tensor_dtypes=float16", "BLOCK=1024 EVEN=1 num_warps=4", "ok", 500),
        ("BIAS=1 N=64 tensor_dtypes=float16", "BLOCK=64 EVEN=1 num_warps=4", "ok", 125),
    ]
    (tmp_path / "cache.json").write_text(json.dumps(cache | {"cache": {new: "BLOCK=1024"}}))
    with pytest.raises(InputError, match="'BLOCK=1024' is not a list"):
        rows(tmp_path / "cache.json")
