"""A serving stack with layers of its own: record the GEMMs, switch gemmpick on, and warm up."""

import torch
import torch.nn.functional as F

import gemmpick

device = "cuda" if torch.cuda.is_available() else "cpu"


class FusedMlp(torch.nn.Module):
    """Like vLLM's layers, this is no `nn.Linear`: it holds its weights and calls `F.linear`."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.gate_up = torch.nn.Parameter(torch.randn(2 * inner, width) / width**0.5)
        self.down = torch.nn.Parameter(torch.randn(width, inner) / inner**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = F.linear(x, self.gate_up).chunk(2, -1)
        return F.linear(F.silu(gate) * up, self.down)


layer = FusedMlp(1024, 2816).to(device, torch.bfloat16).requires_grad_(False)
x = torch.randn(8, 1024, dtype=torch.bfloat16, device=device)

with gemmpick.record("gemms.csv"):  # also a workload for `gemmpick bench` and `collect`
    before = layer(x)

gemmpick.enable()
gemmpick.warm_up("gemms.csv")

if device == "cuda":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        after = layer(x)
    graph.replay()
else:
    after = layer(x)

print("largest change in an output:", (after - before).abs().max().item())
