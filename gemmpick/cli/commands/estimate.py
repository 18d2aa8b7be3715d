from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmpick import experiments
from gemmpick.cli import options
from gemmpick.cli.output import print_json, print_table, results
from gemmpick.estimate import wording

_LAYERS_SHOWN = 3  # of each step
_PROBLEMS_SHOWN = 10  # of a workload


def command(
    model: Annotated[
        Path,
        Argument(help="A checkpoint's folder, its id on the hub, a config.json or a workload."),
    ],
    gpu: Annotated[
        str | None, Option(help="A card, such as H200. Default: the first visible one, or H100.")
    ] = None,
    engine: options.Engine = "transformers",
    tokens: options.Tokens = None,
    requests: Annotated[
        int | None,
        Option(min=1, help="Sequences in a step. The head scores each one's last token."),
    ] = None,
    tensor_parallel: options.TensorParallel = 1,
    dtype: Annotated[
        str | None,
        Option(help="In place of a config's, or where a workload gives none. Default: bfloat16."),
    ] = None,
    selector: options.SelectorPath = None,
    report: options.ReportPath = None,
    json: options.JsonFigures = False,
) -> None:
    """Predict a model's GEMM time without gemmpick and with it.

    It needs no GPU, torch or weights.

    Example: gemmpick estimate config.json --gpu H100 --tokens 1,32,2048
    """
    result = experiments.estimate(
        model,
        gpu=gpu,
        engine=engine,
        requests=requests,
        tokens=None if tokens is None else options.token_counts(tokens),
        tensor_parallel=tensor_parallel,
        dtype=dtype,
        selector=selector,
        report=report,
    )
    if json:
        print_json(result.as_dict())
    else:
        _print(result)


def _print(estimate: experiments.Estimate) -> None:
    steps = map(wording.step_cells, estimate.steps)
    print_table(wording.title(estimate), wording.step_columns(estimate), steps)
    results.print(wording.reached(estimate))
    names = wording.layer_columns(estimate)
    # A model's layers by name, or a workload's problems; then the time saved and the speed-up.
    name, most = (0, _LAYERS_SHOWN) if estimate.model_type else (1, _PROBLEMS_SHOWN)
    columns = name, *map(names.index, ("saved", "speed-up"))
    gains = [
        [step.tokens or "all", *(wording.layer_cells(layer)[at] for at in columns)]
        for step in estimate.steps
        for layer in step.layers[:most]
        if layer.saved_us > 0
    ]
    if gains:
        header = ["tokens", *(names[at] for at in columns)]
        print_table("Largest savings", header, gains)
    results.print(f"\n{wording.conclusion(estimate)}", style="bold")
    if how_to_enable := wording.how_to_enable(estimate):
        results.print(how_to_enable)
    results.print(wording.SCOPE, *(f"note: {note}" for note in estimate.notes), sep="\n")
