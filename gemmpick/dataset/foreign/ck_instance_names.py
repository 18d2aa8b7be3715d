"""The tile in a Composable Kernel instance's name, which its `GetTypeString` writes."""

import re

from gemmpick.core.key import Param
from gemmpick.workloads.instance_table import WAVE_THREADS

_M_N = r"(?P<threads>\d+), (?P<block_m>\d+), (?P<block_n>\d+)"
_FORMS = tuple(
    map(
        re.compile,
        (
            r"BlkSize: (?P<threads>\d+), BlkTile: (?P<block_m>\d+)x(?P<block_n>\d+)x(?P<k>\d+)",
            r"^GemmXdlSplitKCShuffle_\w+_B(?P<threads>\d+)_Vec[\dx]+_"
            r"(?P<block_m>\d+)x(?P<block_n>\d+)x(?P<k>\d+)x(?P<k_packed>\d+)",
            # aiter's names for the instances that it builds.
            r"^(a8w8|bf16)_[a-z_]+(?P<threads>\d+)x(?P<block_m>\d+)x(?P<block_n>\d+)x(?P<k>\d+)_",
            r"^Device(Batched)?Gemm(MultipleD)?(_Xdl_CShuffle(V2|_LdsDirectLoad)?|Dpp|Wmma_CShuffle)"
            rf"<([A-Za-z]+, )?{_M_N}, (?P<k>\d+)",
            # These count K in packs, and give the size of a pack next.
            r"^Device(Batched)?Gemm(Xdl|Dl|MultipleD_Dl|XdlSplitKCShuffle_LdsDirectLoad)"
            rf"<{_M_N}, (?P<k>\d+)(, (?P<k_packed>\d+)|(?P<k_unknown>>))",
        ),
    )
)
_LABELLED = {
    "stages": re.compile(r"Prefetch(?:Stages?)?: (\d{1,9})"),
    "split_k": re.compile(r", KBatch (\d{1,9})"),
    "scheduler": re.compile(r"Scheduler: (\w+)"),
    "pipeline": re.compile(r"PipelineVersion: (\w+)"),
    "padding": re.compile(r"(?:<|_|, )(Default|[MNK]+Padding)[,>_]"),
}


def params_in_name(name: str) -> dict[str, Param]:
    """What the name is known to say. A kernel of another form gets no tile."""
    params: dict[str, Param] = {}
    if match := next(filter(None, (form.search(name) for form in _FORMS)), None):
        found = match.groupdict()
        params = {side: int(found[side]) for side in ("block_m", "block_n")}
        if not found.get("k_unknown"):
            params["block_k"] = int(found["k"]) * int(found.get("k_packed") or 1)
        params["warps"] = max(1, int(found["threads"]) // WAVE_THREADS)
    for key, pattern in _LABELLED.items():
        if match := pattern.search(name):
            params[key] = int(match[1]) if match[1].isdecimal() else match[1]
    return params
