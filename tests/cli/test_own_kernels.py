"""From a table of someone else's timings to the index that their own runtime takes."""

import runpy

import pytest

pytest.importorskip("xgboost")

# As in a Composable Kernel table, each layout counts its own instances.
INDEX = {("rc", 32): 0, ("rc", 256): 1, ("rr", 32): 1, ("rr", 256): 0}


def test_the_export_returns_the_index_within_the_layout(cli, tmp_path):
    rows = ["m,n,k,layout,dtype,instance,param_block_m,param_index,time_us"]
    for m in (*range(8, 33), *range(4096, 8192, 160)):
        for (layout, block), index in INDEX.items():
            time_us = (5 + m / 100) * (1 if (block == 32) == (m <= 32) else 2)
            rows.append(f"{m},512,512,{layout},float16,tile{block},{block},{index},{time_us}")
    (tmp_path / "timings.csv").write_text("\n".join(rows))
    trained = cli("train", "timings.csv", "--gpu", "MI300X", "--sms", 304)
    assert trained.returncode == 0, trained.stderr
    exported = cli("export", "--to", "python", "--selector", "selector.json", "--out", "picks.py")
    assert exported.returncode == 0, exported.stderr

    pick_index = runpy.run_path(tmp_path / "picks.py")["pick_index"]
    for (layout, block), index in INDEX.items():
        assert pick_index(16 if block == 32 else 6016, 512, 512, layout, "float16") == index
    with pytest.raises(LookupError):
        pick_index(16, 512, 512, "cc", "float16")
