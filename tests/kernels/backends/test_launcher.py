import subprocess
from pathlib import Path

import pytest
import torch
import triton

from gemmpick.kernels.dense import families
from tests.programs import report_of


@pytest.mark.skipif(bool(torch.version.cuda), reason="this torch would call the stand-in driver")
def test_the_driver_gets_what_tritons_launcher_would_send(tmp_path):
    headers = Path(triton.__file__).parent / "backends/nvidia/include"
    source, library = Path(__file__).with_name("recording_driver.c"), tmp_path / "libcuda.so.1"
    options = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", f"-I{headers}"]
    subprocess.run(["gcc", *options, source, "-o", library], check=True)
    report = report_of("tests.kernels.launch_report", TRITON_LIBCUDA_PATH=str(tmp_path))
    launched = report["families"]
    planned = {
        name for name, family in families.FAMILIES.items() if name not in ("vendor", "cublaslt")
    }
    assert set(launched) == planned | {"tf32", "grouped_mm", "experts", "block_scaled_mm"}
    # Triton 3.6 has no maps that round: the element type, in a map's 17th byte, is TF32 (11).
    for _, parameters in launched["tf32"]["tritons"]:
        parameters[:] = [f"{x[:32]}0b{x[34:]}" if len(x) == 256 else x for x in parameters]
    for family, launches in launched.items():
        assert launches["ours"] and launches["ours"] == launches["tritons"], family
    assert report["errors"] == [
        f"CUDA error 700 while {action}: the stand-in's reason"
        for action in ("making a tensor map", "making a tensor map", "launching a kernel")
    ]
