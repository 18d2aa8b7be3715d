"""What both exports hold, whatever their language."""

from importlib.resources import files
from string import Template
from typing import NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.problem import LAYOUTS, default_variant
from gemmpick.selector.tables import Bounds, Tables


class ExportedInstance(NamedTuple):
    instance: Instance
    table_index: int
    # For each dtype, bit i is set where the instance runs LAYOUTS[i] on the card.
    layouts: tuple[int, ...]
    bounds: Bounds


def entries(tables: Tables, gpu: Gpu) -> list[ExportedInstance]:
    instances = tables.file.instances
    given = [_given_index(instance) for instance in instances]
    # Beside a table's indices, a position would be taken for one of them.
    indices = given if max(given) >= 0 else range(len(instances))

    def layouts(position: int, dtype: str) -> int:
        runs = (tables.open_to(layout, dtype, gpu)[position] is not None for layout in LAYOUTS)
        return sum(bit << place for place, bit in enumerate(runs))

    return [
        ExportedInstance(
            instance, indices[p], tuple(layouts(p, d) for d in ITEM_BYTES), tables.bounds[p]
        )
        for p, instance in enumerate(instances)
    ]


def dtypes() -> list[tuple[str, int, str, str]]:
    """Each dtype's name, size, default scale mode and default output dtype."""
    defaults = map(default_variant, ITEM_BYTES)
    return [
        (name, size, default.scale, default.out_dtype or name)
        for (name, size), default in zip(ITEM_BYTES.items(), defaults, strict=True)
    ]


def filled(template: str, **fields: object) -> str:
    """Fields go in as they are, in one pass: the caller quotes what came from a user."""
    return Template(files(__package__).joinpath(template).read_text("ascii")).substitute(fields)


def _given_index(instance: Instance) -> int:
    index = instance.params.get("index")
    whole = isinstance(index, int | float) and 0 <= index < 2**53 and index == int(index)
    return int(instance.params["index"]) if whole else -1
