"""The sentences and table cells that the terminal and the page share."""

from gemmpick.estimate.result import WORTHWHILE, Estimate, LayerEstimate, Step

SCOPE = (
    "These are predictions of GEMM time only. Attention, norms, communication and host time are "
    "left out, so the whole program gains less."
)
STEP_COLUMNS = ("tokens", "torch", "gemmpick", "speed-up", "reached")
REACHED = "Reached: the share of torch's time in products for which gemmpick chooses the kernel."
LAYER_COLUMNS = ("layer", "problem", "calls", "torch", "saved", "speed-up", "kernel")
_TIMES = "\N{MULTIPLICATION SIGN}"


def title(estimate: Estimate) -> str:
    kind = f" ({estimate.model_type})" if estimate.model_type else ""
    share = f", one of {estimate.tensor_parallel}" if estimate.tensor_parallel > 1 else ""
    return f"Predicted GEMM time of {estimate.model}{kind} on {estimate.gpu}{share}"


def conclusion(estimate: Estimate) -> str:
    best = max(estimate.steps, key=lambda step: step.speedup)
    if not estimate.worthwhile:
        most = "at most " if len(estimate.steps) > 1 else ""
        return f"The gain is too small to be worth it: {most}{ratio(best.speedup, 3)} on the GEMMs."
    text = f"The GEMMs are predicted to run {ratio(best.speedup)} as fast{at_tokens(best)}."
    if small := [str(step.tokens) for step in estimate.steps if step.speedup < WORTHWHILE]:
        noun = "token" if small == ["1"] else "tokens"
        text += f" At {', '.join(small)} {noun} the gain is too small to be worth it."
    return text


def at_tokens(step: Step) -> str:
    return f" at {step.tokens} token{'s' * (step.tokens > 1)}" if step.tokens else ""


def step_cells(step: Step) -> list[str]:
    times = map(duration, (step.torch_us, step.picked_us))
    return [str(step.tokens or "all"), *times, ratio(step.speedup), f"{step.reached:.0%}"]


def layer_cells(layer: LayerEstimate) -> list[str]:
    return [
        layer.layer,
        layer.problem,
        f"{layer.calls:,}",
        duration(layer.torch_us),
        duration(layer.saved_us),
        ratio(layer.torch_us / layer.picked_us),
        layer.instance or "not reached",
    ]


def ratio(value: float, digits: int = 2) -> str:
    return f"{value:.{digits}f}{_TIMES}"


def duration(us: float) -> str:
    return f"{us / 1e3:,.2f} ms" if abs(us) >= 1e3 else f"{us:.1f} µs"
