"""Whether gemmpick picks a kernel for a problem, and why not. It needs neither torch nor Triton."""

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import DENSE
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import best_match


def why_not_served(
    problem: AnyProblem, gpu: Gpu, selector: Selector | None = None, *, or_installed: bool = True
) -> str | None:
    """None where a selector picks for the problem. Its pick may still be torch's kernel.

    With no `selector`, the installed one of the problem's operation counts, if `or_installed`.
    """
    operation = operation_of(problem)
    if refusal := operation.refusal(problem):
        return refusal
    if operation.name == DENSE and problem.sizes_by_name["k"] == 1:
        return "torch runs every outer product"
    if not selector and or_installed:
        selector = installed.of_operation(operation.name).serving(gpu)
    if not (selector and best_match(gpu, [selector.file.gpu])):
        return no_selector(operation.name, gpu)
    return None


def no_selector(operation: str, gpu: Gpu) -> str:
    return f"there is no selector of {operation} for the {gpu.name}"
