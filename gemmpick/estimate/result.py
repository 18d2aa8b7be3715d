"""What `estimate` returns. Times are microseconds of GEMMs on one GPU."""

from dataclasses import asdict, dataclass
from typing import Any

WORTHWHILE = 1.05  # a smaller gain is within the error of one prediction


@dataclass(frozen=True)
class LayerEstimate:
    """All the calls of one problem in a step."""

    layer: str  # the modules' names; empty for a workload
    problem: str
    calls: int
    torch_us: float
    picked_us: float
    instance: str | None  # None where gemmpick does not reach it
    reason: str | None  # why it does not, or how a time is estimated
    assumed: bool = False  # its time is not known, and what stands for it only gives its share

    @property
    def saved_us(self) -> float:
        return self.torch_us - self.picked_us


@dataclass(frozen=True)
class Step:
    """One forward pass of a model, or the whole of a workload."""

    tokens: int | None  # None for a workload
    layers: tuple[LayerEstimate, ...]  # the greatest saving first

    @property
    def torch_us(self) -> float:
        return sum(layer.torch_us for layer in self.layers)

    @property
    def picked_us(self) -> float:
        return sum(layer.picked_us for layer in self.layers)

    @property
    def saved_us(self) -> float:
        return sum(layer.saved_us for layer in self.layers)

    @property
    def assumed(self) -> bool:
        return any(layer.assumed for layer in self.layers)

    @property
    def speedup(self) -> float | None:
        """None where it depends on a time that is not known."""
        return None if self.assumed and self.saved_us else self.torch_us / self.picked_us

    @property
    def reached(self) -> float:
        """The share of `torch_us` in products for which gemmpick chooses the kernel."""
        return sum(layer.torch_us for layer in self.layers if layer.instance) / self.torch_us

    def as_dict(self) -> dict[str, Any]:
        names = "tokens", "torch_us", "picked_us", "saved_us", "speedup", "reached"
        figures = {name: getattr(self, name) for name in names}
        return figures | {"layers": list(map(asdict, self.layers))}


@dataclass(frozen=True)
class Estimate:
    model: str  # as it was named
    model_type: str | None  # None for a workload
    gpu: str
    tensor_parallel: int
    steps: tuple[Step, ...]
    notes: tuple[str, ...]  # what was assumed or left out
    engine: str = "transformers"  # whose layers these are, and whose kernels `torch_us` times

    @property
    def worthwhile(self) -> bool:
        return any((step.speedup or 0) >= WORTHWHILE for step in self.steps)

    def as_dict(self) -> dict[str, Any]:
        """What `gemmpick estimate --json` prints."""
        return {
            "model": self.model,
            "model_type": self.model_type,
            "engine": self.engine,
            "gpu": self.gpu,
            "tensor_parallel": self.tensor_parallel,
            "steps": [step.as_dict() for step in self.steps],
            "worthwhile": self.worthwhile,
            "notes": list(self.notes),
        }
