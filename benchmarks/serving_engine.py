"""One vLLM engine, which does the job that `serving_schedule` has put in a folder."""

import json
import os
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

import serving_requests
import serving_worker
import vllm


def wait() -> None:
    if not sys.stdin.readline():
        raise EOFError("the benchmark has ended")


def serve(folder: Path) -> None:
    def say(**message: Any) -> None:
        with (folder / "messages").open("a", encoding="utf-8") as messages:
            messages.write(json.dumps(message) + "\n")

    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    parts, config = job["parts"], job["config"]
    # vLLM would otherwise inspect the model's class in a new process, on its first start.
    (name,) = config["architectures"]
    module = import_module(f"vllm.model_executor.models.{config['model_type']}")
    vllm.ModelRegistry.register_model(name, getattr(module, name))
    import_seconds = time.time() - job["launched"]
    wait()

    began = time.time()
    engine = vllm.LLM(job["folder"], **serving_worker.ARGUMENTS, **job["arguments"]).llm_engine
    started = time.time()
    (facts,) = engine.collective_rpc("watch_compiles")
    if "startup" in parts:
        say(part="startup", seconds=import_seconds + started - began, **facts)
    client = serving_requests.Client(engine, config["vocab_size"])
    timed = {part: getattr(client, part) for part in ("steps", "throughput") if part in parts}

    def rehearse() -> None:
        if "logits" in parts:
            # A core process begins a step before all requests have come, so its batches vary.
            batches = [1] if job["has_core_process"] else serving_requests.BATCHES
            client.save_logits(folder / "logits.npz", batches)
            say(part="logits", file=str(folder / "logits.npz"))
        for measure in timed.values():
            measure(passes=1)

    # A rehearsal would slow the other side's start.
    if "startup" not in parts:
        rehearse()
    if job["is_timed"]:
        say(state="ready")
        wait()
        if "startup" in parts:
            rehearse()
        for part, measure in timed.items():
            say(part=part, gpu=facts["gpu"], **measure())
    (account,) = engine.collective_rpc("account")
    say(part="engine", build_seconds=started - began, **facts, **account)
    say(state="done")


if __name__ == "__main__":
    try:
        serve(Path(sys.argv[1]))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # vLLM takes seconds to shut down
