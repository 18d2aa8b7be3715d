"""Runs engines side by side as the GPU's memory allows, and gives each a turn alone to be timed.

Starting an engine takes a minute or more, nearly all of it on the CPU. So an engine that is ready
is timed at once, while those that are still starting are paused, and its memory goes to the next.

An engine imports vLLM, and then waits for a line on its input before it uses the GPU. It appends
its messages to a file. It waits for another line before its turn.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Record = dict[str, Any]

ENGINE = Path(__file__).with_name("serving_engine.py")
IMPORTING_AHEAD = 3  # engines that import vLLM while they wait for memory
LONGEST_TURN_S = 90
POLL_S = 0.05
VARIABLES = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "2",
    "PYTHONUNBUFFERED": "1",
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    "VLLM_DEEP_GEMM_WARMUP": "skip",  # a rehearsal compiles the few kernels that are used
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}


@dataclass
class Job:
    model: str
    config: Record  # the model's config.json
    side: str  # only "on" sets GEMMPICK_ENABLE
    parts: Sequence[str]
    gib: float  # of the GPU's memory, at most
    arguments: Record = field(default_factory=dict)  # of vllm.LLM
    is_timed: bool = True
    has_core_process: bool = False  # as vLLM has by default. Its steps cannot be profiled


class Engine:
    """Its state goes from importing to starting, ready, timed and done."""

    def __init__(self, job: Job, work: Path) -> None:
        self.job, self.state, self.since = job, "importing", time.monotonic()
        # The path of a model is part of the key of vLLM's compile cache, so all sides share it.
        model = work / job.model
        if not model.exists():
            model.mkdir(parents=True)
            (model / "config.json").write_text(json.dumps(job.config), encoding="utf-8")
        self.folder = work / f"{job.model}-{job.side}-{time.time_ns()}"
        self.folder.mkdir()
        order = asdict(job) | {"folder": str(model), "launched": time.time()}
        (self.folder / "job.json").write_text(json.dumps(order), encoding="utf-8")
        (self.folder / "messages").touch()
        self._read = 0
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, ENGINE, self.folder],
                env=environment(job, work),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                process_group=0,
            )

    def proceed(self, state: str) -> None:
        self.state, self.since = state, time.monotonic()
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def send(self, number: signal.Signals) -> None:
        """To its compilers and its core process too."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def records(self) -> Iterator[Record]:
        lines = (self.folder / "messages").read_text(encoding="utf-8").split("\n")[:-1]
        new, self._read = lines[self._read :], len(lines)
        for message in map(json.loads, new):
            if "state" in message:
                self.state = message["state"]
            else:
                yield self._named(message)

    def end(self) -> Record:
        self.send(signal.SIGKILL)
        self._process.communicate()
        log = (self.folder / "log").read_text(encoding="utf-8", errors="replace")
        return self._named({"part": "end", "failed": self.state != "done", "log": log})

    def _named(self, message: Record) -> Record:
        layers = self.job.config["num_hidden_layers"]
        return {"model": self.job.model, "side": self.job.side, "layers": layers} | message


def environment(job: Job, work: Path) -> dict[str, str]:
    # Inductor would otherwise give each model a folder of its own for Triton's kernels.
    variables = VARIABLES | {"TRITON_CACHE_DIR": str(work / "triton")} | dict(os.environ)
    variables["VLLM_CACHE_ROOT"] = str(work / "vllm")
    variables["VLLM_ENABLE_V1_MULTIPROCESSING"] = str(int(job.has_core_process))
    variables.pop("GEMMPICK_ENABLE", None)
    return variables | ({"GEMMPICK_ENABLE": "1"} if job.side == "on" else {})


def free_gib() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return float(subprocess.check_output([*query, f"--id={card}"])) / 1024


class Schedule:
    """Jobs start in the order given, but one that fits passes one that does not."""

    def __init__(self, jobs: Sequence[Job], work: Path, gib: float) -> None:
        self._waiting, self._work, self._gib = list(jobs), work, gib
        self._engines: list[Engine] = []
        self._retried: list[Job] = []

    def run(self, deadline: float) -> Generator[Record, None, None]:
        """Each engine's records, then its "end". The deadline is by `time.monotonic`."""
        try:
            while (self._waiting or self._engines) and time.monotonic() < deadline:
                if timed := self._in("timed"):
                    if time.monotonic() - timed[0].since > LONGEST_TURN_S:
                        timed[0].send(signal.SIGKILL)
                elif not self._give_turn():
                    self._start_more()
                time.sleep(POLL_S)
                yield from self._collect()
            while self._engines:
                yield self._engines.pop().end()
        finally:
            for engine in self._engines:
                engine.end()

    def _in(self, *states: str) -> list[Engine]:
        return [engine for engine in self._engines if engine.state in states]

    def _collect(self) -> Iterator[Record]:
        for engine in list(self._engines):
            has_ended = engine.has_ended()  # first, so that no message is missed
            yield from engine.records()
            if has_ended:
                self._engines.remove(engine)
                end = engine.end()
                lacked_memory = end["failed"] and "out of memory" in end["log"]
                if lacked_memory and engine.job not in self._retried:
                    self._retried.append(engine.job)
                    self._waiting.append(engine.job)
                    self._gib -= 2  # the jobs take more than they say
                yield end

    def _give_turn(self) -> bool:
        ready, starting = self._in("ready"), self._in("starting")
        is_clocked = any("startup" in engine.job.parts for engine in starting)
        if not ready or is_clocked or self._in("done"):  # the last still uses the GPU as it ends
            return False
        for engine in starting:
            engine.send(signal.SIGSTOP)
        ready[0].proceed("timed")
        return True

    def _start_more(self) -> None:
        for engine in self._in("starting"):
            engine.send(signal.SIGCONT)
        for engine in self._in("importing"):
            if self._may_start(engine.job):
                engine.proceed("starting")
        for job in list(self._waiting):
            may_start = self._may_start(job)
            if may_start or len(self._in("importing")) < IMPORTING_AHEAD:
                self._waiting.remove(job)
                self._engines.append(Engine(job, self._work))
                if may_start:
                    self._engines[-1].proceed("starting")

    def _may_start(self, job: Job) -> bool:
        holders = self._in("starting", "ready", "timed", "done")
        taken = sum(engine.job.gib for engine in holders)
        # A control that waits for another side finds the compile cache filled.
        is_early = job.side == "control" and "startup" not in job.parts
        is_early &= any(engine.job.model == job.model for engine in self._in("starting"))
        return not holders or (taken + job.gib <= self._gib and not is_early)
