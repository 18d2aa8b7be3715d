"""Compare `estimate` with `bench` on six models' configs. Needs transformers; downloads nothing.

    python benchmarks/estimate.py --json estimate.json
    python benchmarks/estimate.py --replay benchmarks/results/llm{,_fp8}.json

The first times the models' products on this card. The second takes the times from saved output of
`gemmpick bench --json` or of this script, and needs no GPU. A step is compared over the products
that have a time; `timed` is their share of torch's predicted time.
"""

import argparse
import json
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path

from transformers import AutoConfig

from gemmpick import experiments
from gemmpick.workloads.model_config import read_model

TOKENS = (1, 32, 512, 2048)
TARGETS = {"speedup": 0.05, "torch_us": 0.10, "picked_us": 0.10}  # of the relative error


def decoder(kind, hidden, inner, layers, heads, kv_heads, words, **settings):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": words}
    return AutoConfig.for_model(kind, **sizes, **settings)


def configs():
    llama = decoder("llama", 4096, 14336, 32, 32, 8, 128256)
    made = {
        "Llama-3-8B": llama,
        "Llama-3-8B, fp8": llama,
        "Llama-3.2-1B": decoder("llama", 2048, 8192, 16, 32, 8, 128256),
        "Qwen3-0.6B": decoder("qwen3", 1024, 3072, 28, 16, 8, 151936, head_dim=128),
        "GPT-2": AutoConfig.for_model("gpt2"),
        "BERT-base": AutoConfig.for_model("bert"),
    }
    values = {name: config.to_dict() | {"dtype": "bfloat16"} for name, config in made.items()}
    values["Llama-3-8B, fp8"]["quantization_config"] = {"quant_method": "fbgemm_fp8"}
    return values


def measured(models, seconds):
    """One run of `bench`. When the time is up it is interrupted, and returns what it has."""
    problems = [
        product.problem
        for config in models.values()
        for tokens in TOKENS
        for product in read_model(config).products(tokens)
    ]
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(seconds)
    try:
        return experiments.bench(problems).as_dict()
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def estimated(config, tokens, gpu):
    """The model's products as a workload, because `bench` runs them all through torch."""
    counts = Counter()
    for product in read_model(config).products(tokens):
        counts[product.problem] += product.calls
    (step,) = experiments.estimate(counts, gpu=gpu).steps
    return replace(step, tokens=tokens)


def compared(step, rows):
    """None where no product of the step has a time."""
    layers = [layer for layer in step.layers if "speedup" in rows.get(layer.problem, {})]
    if not layers:
        return None
    predicted = {
        name: sum(getattr(layer, name) for layer in layers) for name in ("torch_us", "picked_us")
    }
    timed = {
        name: sum(layer.calls * rows[layer.problem][column] for layer in layers)
        for name, column in (("torch_us", "torch_us"), ("picked_us", "time_us"))
    }
    for side in predicted, timed:
        side["speedup"] = side["torch_us"] / side["picked_us"]
    return {
        "tokens": step.tokens,
        "timed": predicted["torch_us"] / step.torch_us,
        "estimate": predicted,
        "bench": timed,
        "error": {name: predicted[name] / timed[name] - 1 for name in TARGETS},
    }


def print_steps(steps):
    print(f"{'':48}{'error of the estimate in':>30}")
    names = "timed", "estimate", "bench", *TARGETS
    print(f"{'model':16}{'tokens':>7}", *(f"{name:>9}" for name in names))
    for step in steps:
        speedups = (f"{step[side]['speedup']:8.3f}x" for side in ("estimate", "bench"))
        errors = (f"{error:+9.1%}" for error in step["error"].values())
        print(f"{step['model']:16}{step['tokens']:7} {step['timed']:9.0%}", *speedups, *errors)
    for name, target in TARGETS.items():
        errors = [abs(step["error"][name]) for step in steps]
        within = f"{sum(error <= target for error in errors)} of {len(errors)}"
        print(f"{name}: {within} within {target:.0%}; worst {max(errors, default=0):.1%}")


def main(arguments=None):
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--replay", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--seconds", type=int, default=110, help="the most to spend on the card")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    options = parser.parse_args(arguments)
    models = configs()
    if options.replay:
        runs = [json.loads(path.read_text()) for path in options.replay]
        report = {"gpu": runs[0]["gpu"], "results": [row for run in runs for row in run["results"]]}
    else:
        report = measured(models, options.seconds)
    report["steps"], rows = [], {row["problem"]: row for row in report["results"]}
    try:
        for name, config in models.items():
            for step in (estimated(config, tokens, report["gpu"]) for tokens in TOKENS):
                if figures := compared(step, rows):
                    report["steps"].append({"model": name, **figures})
    finally:  # the card's timings are kept whatever happens
        if options.json:
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(report["gpu"] + " (stopped early)" * report.get("partial", False))
    print_steps(report["steps"])


if __name__ == "__main__":
    main()
