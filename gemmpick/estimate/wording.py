"""The sentences and table cells that the terminal and the page share."""

from gemmpick.estimate.result import WORTHWHILE, Estimate, LayerEstimate, Step

SCOPE = (
    "These are predictions of GEMM time only. Attention, norms, communication and host time are "
    "left out, so the whole program gains less."
)
_ENGINES = {"transformers": ("torch", "python program.py"), "vllm": ("vLLM", "vllm serve MODEL")}
_UNKNOWN = "unknown"
_TIMES = "\N{MULTIPLICATION SIGN}"


def baseline(estimate: Estimate) -> str:
    """Whose kernels run without gemmpick."""
    return _ENGINES[estimate.engine][0]


def step_columns(estimate: Estimate) -> tuple[str, ...]:
    return "tokens", baseline(estimate), "gemmpick", "speed-up", "reached"


def layer_columns(estimate: Estimate) -> tuple[str, ...]:
    return "layer", "problem", "calls", baseline(estimate), "saved", "speed-up", "kernel"


def reached(estimate: Estimate) -> str:
    return (
        f"Reached: the share of {baseline(estimate)}'s time in products for which gemmpick chooses "
        "the kernel."
    )


def title(estimate: Estimate) -> str:
    kind = f" ({estimate.model_type})" if estimate.model_type else ""
    name = baseline(estimate) if estimate.engine == "vllm" else estimate.engine
    engine = f" in {name}" if kind or estimate.engine == "vllm" else ""
    share = f", one of {estimate.tensor_parallel}" if estimate.tensor_parallel > 1 else ""
    return f"Predicted GEMM time of {estimate.model}{kind}{engine} on {estimate.gpu}{share}"


def conclusion(estimate: Estimate) -> str:
    if not any(step.reached for step in estimate.steps):
        return "No GEMM is reached, so there is no gain."
    known = [(step.speedup, step) for step in estimate.steps if step.speedup is not None]
    unknown = [step for step in estimate.steps if step.speedup is None]
    if unknown and not estimate.worthwhile:
        step = max(unknown, key=lambda step: step.saved_us)
        return (
            f"There is no total speed-up to give: about {1 - step.reached:.0%} of the GEMM time"
            f"{at_tokens(step)} is not reached, and some of that time is not known. The rest is "
            f"predicted to save {duration(step.saved_us)}."
        )
    speedup, best = max(known, key=lambda each: each[0])
    if not estimate.worthwhile:
        most = "at most " if len(estimate.steps) > 1 else ""
        return f"The gain is too small to be worth it: {most}{ratio(speedup, 3)} on the GEMMs."
    text = f"The GEMMs are predicted to run {ratio(speedup)} as fast{at_tokens(best)}."
    if small := [str(step.tokens) for speedup, step in known if speedup < WORTHWHILE]:
        noun = "token" if small == ["1"] else "tokens"
        text += f" At {', '.join(small)} {noun} the gain is too small to be worth it."
    return text


def how_to_enable(estimate: Estimate) -> str:
    """Empty where nothing is saved."""
    if not any(step.saved_us > 0 for step in estimate.steps):
        return ""
    command = _ENGINES[estimate.engine][1]
    if estimate.engine == "vllm" and estimate.tensor_parallel > 1:
        command += f" --tensor-parallel-size {estimate.tensor_parallel}"
    return f"To get this gain, run `GEMMPICK_ENABLE=1 {command}`."


def at_tokens(step: Step) -> str:
    return f" at {step.tokens} token{'s' * (step.tokens > 1)}" if step.tokens else ""


def step_cells(step: Step) -> list[str]:
    times = [_UNKNOWN if step.assumed else duration(us) for us in (step.torch_us, step.picked_us)]
    speedup = _UNKNOWN if step.speedup is None else ratio(step.speedup)
    reached = f"{'about ' * step.assumed}{step.reached:.0%}"
    return [str(step.tokens or "all"), *times, speedup, reached]


def layer_cells(layer: LayerEstimate) -> list[str]:
    return [
        layer.layer,
        layer.problem,
        f"{layer.calls:,}",
        _UNKNOWN if layer.assumed else duration(layer.torch_us),
        duration(layer.saved_us),
        ratio(layer.torch_us / layer.picked_us),
        layer.instance or "not reached",
    ]


def ratio(value: float, digits: int = 2) -> str:
    return f"{value:.{digits}f}{_TIMES}"


def duration(us: float) -> str:
    return f"{us / 1e3:,.2f} ms" if abs(us) >= 1e3 else f"{us:.1f} µs"
