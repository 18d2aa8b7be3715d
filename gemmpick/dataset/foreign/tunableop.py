"""PyTorch TunableOp's results: each problem's winning solution, and its time."""

from gemmpick.dataset.foreign.remarks import Remarks
from gemmpick.dataset.foreign.timings import TimingsBuilder
from gemmpick.workloads.record import Skipped
from gemmpick.workloads.tunableop import solutions


def read_winners(number: int, line: str, timings: TimingsBuilder, remarks: Remarks) -> bool:
    """Whether the line has any. An untuned file's rows have no solution."""
    found = False
    for solution, record in solutions(line):
        try:
            if isinstance(record, Skipped):
                raise record
            if record.time_us is not None:
                found, problem = True, timings.problem(remarks.resolved(record.gemm))
                if timings.add_winner(problem, timings.kernel(solution, {}), record.time_us):
                    remarks.note(
                        "where a problem was tuned more than once, the last winner is used"
                    )
        except Skipped as skipped:
            remarks.skips.add(number, skipped)
    return found
