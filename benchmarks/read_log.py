"""Time and peak memory of `gemmpick workloads --csv` on long logs of each format.

    python benchmarks/read_log.py [LINES [FORMAT...]]

Each log is read at a tenth of its length too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TRACE = (
    "[2025-01-01 00:00:00][cublasLt][77][Trace][cublasLtMatmul] A=0X7F00{i:08X} "
    "Adesc=[type=R_16BF rows=768 cols=3072 ld=768] B=0X7F0000002000 "
    "Bdesc=[type=R_16BF rows=768 cols={m} ld=768] C=0X7F0000003000 "
    "Cdesc=[type=R_16BF rows=3072 cols={m} ld=3072] D=0X7F0000003000 "
    "Ddesc=[type=R_16BF rows=3072 cols={m} ld=3072] computeDesc=[computeType=COMPUTE_32F "
    "scaleType=R_32F transa=OP_T epilogue=EPILOGUE_BIAS biasPointer=0x7f0000004000] "
    "algo=[algoId=21 tile=MATMUL_TILE_128x128] workSpace=0X0 beta=0 outOfPlace=0 stream=0X0"
)
# A product with the events that surround one in a real trace: a kilobyte in all.
EVENTS = (
    '{{"ph": "X", "cat": "cpu_op", "name": "aten::linear", "pid": 7, "tid": 7, "ts": {i}00.125, '
    '"dur": 40.5, "args": {{"External id": {i}, "Input type": ["c10::Half", "c10::Half"], '
    '"Input Dims": [[{m}, 1024], [4096, 1024]], "Input Strides": [[1024, 1], [1024, 1]]}}}},'
    '{{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 7, "tid": 7, "ts": {i}10.125, '
    '"dur": 20.5, "args": {{"External id": {i}, "Input type": ["c10::Half", "c10::Half"], '
    '"Input Dims": [[{m}, 1024], [1024, 4096]], "Input Strides": [[1024, 1], [1, 1024]]}}}},'
    '{{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernelExC", "pid": 7, "tid": 7, '
    '"ts": {i}20.125, "dur": 5.5, "args": {{"External id": {i}, "correlation": {i}}}}},'
    '{{"ph": "X", "cat": "kernel", "name": "nvjet_hsh_128x256_64x4_2x1_v_bz_TNT", "pid": 0, '
    '"tid": 7, "ts": {i}30.125, "dur": 9.5, "args": {{"External id": {i}, "device": 0, '
    '"stream": 7, "correlation": {i}, "grid": [2, 66, 1], "block": [384, 1, 1]}}}},'
    '{{"ph": "f", "id": {i}, "pid": 0, "tid": 7, "ts": {i}30.125, "cat": "ac2g", "name": "ac2g"}},'
)
# {m} takes 2,000 values; {i} is new on every line, which makes every problem distinct.
LINES = {
    "cublaslt": TRACE,
    "hipblaslt": "hipblaslt-bench --api_method c -m 4096 -n {m} -k 1024 --lda 1024 --ldb 1024 "
    "--ldc 4096 --ldd 4096 --transA T --transB N --a_type bf16_r --b_type bf16_r",
    "tunableop": "GemmTunableOp_Half_TN,tn_4096_{m}_1024_ld_1024_1024_4096,Default,0.0{i}",
    "mnk": "M:{m} N:4096 K:1024",
    "table": "{m},4096,1024,rc,float16",
    "profiler": EVENTS,
    "distinct-padded": "GemmTunableOp_Half_TN,tn_4096_{i}_1024_ld_1028_1028_4100,Default,0.0{i}",
    "distinct-fp8": "{i},4096,1024,rc,float8_e4m3fn",
}


def write_log(path: Path, template: str, lines: int) -> None:
    with path.open("w") as log:
        if template is EVENTS:
            log.write('{"traceEvents": [')
        elif template.startswith("{"):
            log.write("m,n,k,layout,dtype\n")
        log.writelines(template.format(i=i + 1, m=i % 2000 + 1) + "\n" for i in range(lines))
        if template is EVENTS:
            log.write("{}]}")


def measure(path: Path) -> tuple[float, int]:
    """Processor seconds, which other load disturbs less than the clock, and peak bytes."""
    command = [sys.executable, "-m", "gemmpick", "workloads", str(path), "--csv"]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"reading {path.name} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    lines = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    print(f"{'log':16} {'MB':>5} {'tenth, s':>9} {'whole, s':>9} {'peak, MB':>9}")
    for name in sys.argv[2:] or LINES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write_log(path, LINES[name], lines // 10)
            tenth, _ = measure(path)
            write_log(path, LINES[name], lines)
            whole, peak = measure(path)
            megabytes = path.stat().st_size / 1e6
        print(f"{name:16} {megabytes:5.0f} {tenth:9.1f} {whole:9.1f} {peak / 1e6:9.0f}", flush=True)


if __name__ == "__main__":
    main()
