import gzip
import json
import tracemalloc

import pytest

from gemmpick.core.errors import InputError
from gemmpick.workloads import json_stream, profiler_trace, read_workload

HALF = "8x16x32 rc float16"


def event(name="mm", start=0, length=10, thread=1, dtype="c10::Half", **arguments):
    shapes = {
        "Input Dims": [[8, 32], [32, 16]],
        "Input type": [dtype] * 2,
        "Input Strides": [[32, 1], [1, 32]],
    }
    return {
        "ph": "X", "cat": "cpu_op", "name": f"aten::{name}", "pid": 1, "tid": thread,
        "ts": start, "dur": length, "args": shapes | arguments,
    }  # fmt: skip


def trace(*events):
    return json.dumps({"schemaVersion": 1, "traceEvents": events})


def counts(workload):
    return {str(problem): count for problem, count in workload.counts.items()}


def test_a_trace_that_torch_wrote(tmp_path):
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(32, 16), torch.ones(2, 4, 32)
    a, b = (torch.ones(rows, 32).to(torch.float8_e4m3fn) for rows in (16, 48))
    one, rowwise = torch.ones(()), torch.nn.functional.ScalingType.RowWise
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        layer(x).exp().sum().backward()
        with torch.autocast("cpu", torch.bfloat16):
            torch.mm(x[0], layer.weight.t())
        torch.einsum("bik,bjk->bij", x, x)
        x[0] @ x[0, 0]
        torch.ones(3, 33)[:, :32] @ torch.ones(32, 8)
        torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.float16, use_fast_accum=True)
        scales = torch.ones(16, 1), rowwise, torch.ones(1, 48), rowwise
        torch.nn.functional.scaled_mm(a, b.t(), *scales)
    profile.export_chrome_trace(str(tmp_path / "trace.json.gz"))
    workload = read_workload([tmp_path / "trace.json.gz"])
    assert counts(workload) == {
        "8x16x32 rc float32 bias": 1,
        "16x32x8 cr float32": 1,
        "4x16x32 rc bfloat16": 1,
        "4x4x32 rc float32 batch=2": 1,
        "4x1x32 rc float32": 1,
        "3x8x32 rr float32 alignment=4,16,16": 1,
        "16x48x32 rc float8_e4m3fn scale=tensor out_dtype=float16 fast_accum": 1,
        "16x48x32 rc float8_e4m3fn scale=row out_dtype=bfloat16": 1,
    }
    assert workload.notes == []


@pytest.mark.parametrize("order", [1, -1])
def test_nested_calls_count_once_and_threads_apart(read, order):
    events = [
        event("linear", 0, 30),
        event("mm", 1, 20, dtype="float"),
        event("mm", 2, 10, thread=2),
        event("mm", 5, 16),
        event("mm", 21, 5),
    ]
    assert counts(read(trace(*events[::order]))) == {HALF: 3}


def test_older_traces_are_bare_lists_with_no_strides(read):
    workload = read(json.dumps([event(**{"Input Strides": None})]), layout="rr")
    assert counts(workload) == {"8x16x32 rr float16": 1}
    assert "no layout given" in workload.notes[0]


def test_grouped_and_block_scaled_products_are_keys(tmp_path):
    torch = pytest.importorskip("torch")
    a, b = (torch.ones(rows, 256, device="meta").to(torch.float8_e4m3fn) for rows in (16, 512))
    scale_a, scale_b = torch.ones(2, 16, device="meta").t(), torch.ones(4, 2, device="meta").t()
    x, weights = torch.ones(8, 32).bfloat16(), torch.ones(2, 16, 32).bfloat16()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        for _ in range(2):
            torch._grouped_mm(x, weights.mT, torch.tensor([3, 8], dtype=torch.int32))
        torch._grouped_mm(x.T, x[:, :16], torch.tensor([3, 5, 8], dtype=torch.int32))
        torch._scaled_mm(a, b.t(), scale_a, scale_b, out_dtype=torch.float16)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    workload = read_workload([tmp_path / "trace.json"])
    assert [(str(key), calls) for key, calls in workload.counts.items()] == [
        ("dtype=bfloat16 groups=2 k=32 layout=rc n=16 operation=grouped_mm rows=8", 2),
        ("dtype=bfloat16 groups=3 m=32 n=16 operation=grouped_gradient rows=8", 1),
        ("k=256 m=16 n=512 operation=block_scaled_mm out_dtype=float16", 1),
    ]
    assert workload.notes == []


@pytest.mark.parametrize("spell", [int, str])
@pytest.mark.parametrize(("stride", "operation"), [(128, "low_rank_update"), (0, "dense")])
def test_only_a_whole_addend_makes_a_low_rank_update(read, spell, stride, operation):
    sizes = {
        "Input Dims": [[3, 8, 16], [3, 8, 32], [3, 32, 16], [], []],
        "Input Strides": [[stride, 16, 1], [256, 32, 1], [512, 16, 1], [], []],
    }
    given = {name: [list(map(spell, x)) for x in each] for name, each in sizes.items()}
    given["Input type"] = ["c10::Half"] * 3 + ["Scalar"] * 2
    given["Concrete Inputs"] = ["", "", "", "1", "2"]
    [problem] = read(trace(event("baddbmm", **given))).counts
    assert problem.operation == operation


def test_what_is_no_dense_gemm_is_skipped_and_counted(read):
    blocks = {"Input Dims": [[8, 256], [256, 128], [8, 8], [8, 128], [], [], [], []]}
    workload = read(
        trace(
            event(),
            event("_grouped_mm", 10),
            event("_scaled_mm", 20, dtype="c10::Float8_e4m3fn", **blocks),
            event("mm", 30, dtype="c10::complex<float>"),
            event("mm", 40, **{"Input Dims": [[], "x"]}),
            None,
        )
    )
    assert counts(workload) == {HALF: 1}
    reasons = "a 2-D A and offsets", "per block", "input type", "not understood"
    for number, (note, reason) in enumerate(zip(workload.notes, reasons, strict=True), 2):
        assert f"skipped 1, first on event {number}: " in note
        assert reason in note


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (trace(event() | {"args": {}}), "has no shapes: profile with record_shapes=True"),
        (trace(event("relu")), "has no product .* ProfilerActivity.CPU"),
        (trace(event())[:-30], "cut off"),
        (gzip.compress(trace(event()).encode())[:-9], "cut off"),
    ],
)
def test_a_trace_that_gives_nothing_says_why(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "inf", "-nan", str(2**64 - 1), "1.5e+300"])
@pytest.mark.parametrize("chunk", [1, 2**16])
def test_any_number_that_torch_writes_is_read(read, monkeypatch, value, chunk):
    monkeypatch.setattr(json_stream, "_CHUNK_CHARS", chunk)
    text = '{"loss": "?", ' + trace(event(rate="?"), event(start=10))[1:]
    assert counts(read(text.replace('"?"', value))) == {HALF: 2}


def test_deep_nesting_and_huge_values_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="nested past"):
        read('{"traceEvents": ' + "[" * 40_000 + "]" * 40_000 + "}")
    monkeypatch.setattr(json_stream, "MAX_VALUE_CHARS", 2**17)
    with pytest.raises(InputError, match="one value is over the limit"):
        read(trace(event(padding="x" * 2**18)))


def test_absurd_shapes_are_skipped(read):
    shapes = [[9] * 100_000, [32, 16]], [[float("inf"), 32], [32, 16]], [[10**400, 32], [32, 16]]
    absurd = (event(start=10 * at, **{"Input Dims": dims}) for at, dims in enumerate(shapes, 1))
    assert counts(read(trace(event(), *absurd))) == {HALF: 1}


def test_a_trace_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(profiler_trace, "MAX_TRACE_BYTES", 100)
    with pytest.raises(InputError, match="limit"):
        read(gzip.compress(trace(event()).encode()))


def test_memory_does_not_grow_with_the_trace(tmp_path):
    def peak(events):
        calls = (event(start=10 * number, padding="x" * 5000) for number in range(events))
        (path := tmp_path / "trace.json").write_text(trace(*calls))
        tracemalloc.start()
        try:
            assert counts(read_workload([path])) == {HALF: events}
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) < peak(1000) + 2**20
