"""An estimate as one HTML file. Its bars are CSS, so that the plain install can draw them."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from gemmpick.estimate import wording
from gemmpick.estimate.result import Estimate, Step
from gemmpick.report.text import write_html

_LAYERS_SHOWN = 50


def write(estimate: Estimate, path: Path) -> None:
    html = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        style=files("gemmpick.report").joinpath("page.css").read_text("utf-8"),
        title=escape(wording.title(estimate)),
        conclusion=escape(wording.conclusion(estimate)),
        how_to_enable=escape(wording.how_to_enable(estimate)),
        scope=escape(wording.SCOPE),
        reached=escape(wording.reached(estimate)),
        baseline=wording.baseline(estimate),
        steps=_table((*wording.step_columns(estimate), ""), map(_step_row, estimate.steps)),
        notes="".join(f"<li>{escape(note)}</li>" for note in estimate.notes),
        layers="".join(_layers(step, wording.layer_columns(estimate)) for step in estimate.steps),
    )
    write_html(html, path)


def _step_row(step: Step) -> list[str]:
    unreached = step.torch_us * (1 - step.reached)
    bars = _bars(step.torch_us, step.picked_us, unreached, max(step.torch_us, step.picked_us))
    return [*map(escape, wording.step_cells(step)), bars]


def _layers(step: Step, columns: Sequence[str]) -> str:
    shown = step.layers[:_LAYERS_SHOWN]
    longest = max(max(layer.torch_us, layer.picked_us) for layer in shown)
    first = 0 if step.tokens else 1  # a workload's problems have no layer names
    rows = (
        [
            *map(escape, wording.layer_cells(layer)[first:]),
            _bars(layer.torch_us, layer.picked_us, layer.torch_us * (not layer.instance), longest),
        ]
        for layer in shown
    )
    heading = f"By layer{wording.at_tokens(step)}" if step.tokens else "By problem"
    rest = len(step.layers) - len(shown)
    more = f'<p class="quiet">{rest:,} more save less; --json lists them.</p>' if rest else ""
    return f"<h2>{heading}</h2>{_table((*columns[first:], ''), rows)}{more}"


def _bars(torch_us: float, picked_us: float, unreached_us: float, full_us: float) -> str:
    def part(kind: str, us: float) -> str:
        return f'<i class="{kind}" style="width: {us / full_us:.2%}"></i>'

    return "".join(
        f'<div class="bar">{part("unreached", unreached_us)}{part(kind, us - unreached_us)}</div>'
        for kind, us in (("torch", torch_us), ("picked", picked_us))
    )


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f'<th scope="col">{name}</th>' for name in columns)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return f'<div class="scroll"><table>\n<tr>{head}</tr>\n{body}</table></div>'
