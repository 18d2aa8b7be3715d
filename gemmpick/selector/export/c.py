"""The C export."""

import hashlib
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Param
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES
from gemmpick.selector.export.contents import Contents, ExportedModel, filled, indented
from gemmpick.selector.export.dense import dtypes
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.model import Network

DEFAULT_PREFIX = "gemmpick"
_LANES = 32  # outputs of a layer that the C code sums at once
_C_TYPES = {"f": "float", "d": "double", "i": "int32_t", "H": "uint16_t"}


def c_header(file: SelectorFile, gpu: Gpu, prefix: str = DEFAULT_PREFIX) -> str:
    """Every name in it starts with `prefix`, which is in capitals for macros."""
    check_prefix(prefix)
    body = _body(file, gpu)
    # The guard names the contents, so that only the same header is skipped in silence.
    digest = hashlib.sha256((prefix + body).encode()).hexdigest()[:16].upper()
    names = {"gemmpick_": f"{prefix}_", "GEMMPICK_": f"{prefix.upper()}_"}
    text = body.replace("GEMMPICK_CONTENTS", f"GEMMPICK_SELECTOR_{digest}_H", 2)
    # A literal is matched whole and kept, since an instance's name may start like ours.
    return re.sub(r'"[^"\n]*"|\b(?:gemmpick|GEMMPICK)_', lambda x: names.get(x[0], x[0]), text)


def check_prefix(prefix: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,31}", prefix):
        raise InputError(
            f"a prefix is a letter and then up to 31 letters, digits or underscores, not {prefix!r}"
        )


def _body(file: SelectorFile, gpu: Gpu) -> str:
    found, instances = Contents(file, gpu, "c"), file.instances
    first_params = _starts([instance.settings for instance in instances])
    orders = [(*order, -1) for order in (*file.rankings, file.fallback)]
    *leaf_starts, fallback_start = _starts(orders)
    identities = list(found.winners)

    def child(node: int) -> int:
        return node if node >= 0 else ~leaf_starts[~node]

    return filled(
        "selector.h.in",
        gpu=_literal(gpu.name),
        front_end=_front_end(found),
        instance_count=len(instances),
        params=_rows(_param(*setting) for each in instances for setting in each.settings),
        instances=_rows(
            (*map(_literal, each[:2]), index, len(each.settings), f"gemmpick_params + {first}")
            for each, index, first in zip(instances, found.indices, first_params, strict=True)
        ),
        given_count=len(found.problems.given),
        shared_count=found.program.size,
        steps=indented(f"{line};" for line in found.program.assignments),
        bounds=_rows(found.bounds),
        bound_lists=_listed(chain(*found.bound_lists)),
        legalities=_rows(
            (f'"{kinds}"', first, len(bounds))
            for kinds, first, bounds in zip(
                found.kinds, _starts(found.bound_lists), found.bound_lists, strict=True
            )
        ),
        identity_count=len(found.identity),
        identity=", ".join(f"shared[{slot}]" for slot in found.identity),
        winner_count=len(identities),
        winners=_rows((_braced(map(float, each)), at) for each, at in found.winners.items()),
        sorted_winners=_listed(sorted(range(len(identities)), key=identities.__getitem__)),
        nearest=int(file.nearest),
        orders=indented(f"{', '.join(map(str, order))}," for order in orders),
        splits=_rows((*split, child(left), child(right)) for *split, left, right in found.splits),
        root=child(file.tree.root),
        fallback_start=fallback_start,
        vendor=found.vendor,
        kind_count=len(found.problems.kinds),
        models="\n".join(_model(number, each) for number, each in enumerate(found.models)),
        by_model="".join(
            f"\"{each.kinds}\"[kind] == '1' ? gemmpick_best_{number}(kind, shared) : "
            for number, each in enumerate(found.models)
        ),
    )


def _front_end(found: Contents) -> str:
    problems = found.problems
    if problems.template == "keys":
        return filled(
            "keys.h.in",
            key_count=len(problems.keys),
            keys=_literals(problems.keys),
            defaults=_literals(problems.defaults),
            kind_count=len(problems.words),
            words=_rows(map(_literal, words) for words in problems.words),
        )
    names, sizes, scales, out_dtypes = zip(*dtypes(), strict=True)
    return filled(
        "dense.h.in",
        max_size=MAX_SIZE,
        layouts=_literals(LAYOUTS),
        scales=_literals(SCALES),
        dtypes=_literals(names),
        sizes=_braced(sizes),
        default_scales=_literals(scales),
        default_out_dtypes=_literals(out_dtypes),
    )


def _model(number: int, exported: ExportedModel) -> str:
    model, forest, arrays = exported.model, exported.model.forest, exported.arrays
    arrays = arrays | _network_arrays(exported.network)
    arrays["roots"] = np.pad(forest.roots, ((0, 0), (0, 7)))  # eight are read at once
    read = np.where(forest.left, forest.feature.astype(int) + 1, 0)
    nodes = zip(forest.value, read.tolist(), forest.left.tolist(), strict=True)
    sizes, vendors, pool = model.shortlist, arrays["vendors"].sum(), arrays["pooled"].sum()
    own = min(sizes.own, len(model.instances) - vendors - pool)
    screened = min(sizes.screened, pool)
    pooled = min(sizes.pooled, screened)

    def body(assignments: list[str], results: list[str]) -> str:
        outputs = (f"out[{at}] = gemmpick_cut({result});" for at, result in enumerate(results))
        return indented([*(f"const double {line};" for line in assignments), *outputs])

    return filled(
        "model.h.in",
        id=number,
        arrays="\n".join(_declared(f"gemmpick_{name}_{number}", x) for name, x in arrays.items()),
        nodes="\n".join(f"{{{value!s}f,{feature},{left}}}," for value, feature, left in nodes),
        terms=body(*exported.terms),
        named=body(*exported.named),
        count=len(model.instances),
        parameter_count=arrays["parameters"].shape[1],
        term_count=arrays["rates"].shape[1],
        part_count=len(model.features.terms),
        named_count=len(model.features.named),
        input_count=len(model.input_names),
        modes=arrays["rows"].shape[1],
        group_count=len(arrays["rows"]),
        own=own,
        screened=screened,
        pooled=pooled,
        vendors=vendors,
        screening_trees=min(sizes.screening_trees, forest.roots.shape[1]),
        tree_count=forest.roots.shape[1],
        depth=forest.depth(),
        layer_count=len(exported.network.weights),
        widest=arrays["widths"].max(),
        share=exported.network.share,
        doubt=model.doubt,
        most_doubt=model.most_doubt,
        far_margin=model.far_margin,
        far_slot=exported.far_slot,
    )


def _network_arrays(network: Network) -> dict[str, np.ndarray]:
    """Each layer is padded to whole groups of lanes, and each group's weights lie together."""
    widths, weights, biases = [len(network.centre)], [], []
    for weight, bias in zip(network.weights, network.biases, strict=True):
        spare = 0, -weight.shape[1] % _LANES
        padded = np.pad(weight, ((0, widths[-1] - len(weight)), spare))
        weights.append(padded.reshape(len(padded), -1, _LANES).swapaxes(0, 1).ravel())
        biases.append(np.pad(bias, ((0, 0), spare)).ravel())
        widths.append(padded.shape[1])
    layers = {
        "weights": np.concatenate(weights, dtype="f"),
        "biases": np.concatenate(biases, dtype="f"),
    }
    return layers | {"widths": np.array(widths, "i")}


def _declared(name: str, array: np.ndarray) -> str:
    suffix = "f" if array.dtype.char == "f" else ""
    different, at = np.unique(array.ravel(), return_inverse=True)
    texts = [f"{x!s}{suffix}" if x % 1 or abs(x) > 2**15 else str(int(x)) for x in different]
    values = _listed(map(texts.__getitem__, at.tolist()))
    return f"static const {_C_TYPES[array.dtype.char]} {name}[] = {{{values}}};"


def _starts(lists: Sequence[Sequence[object]]) -> list[int]:
    """Where each list begins when all are laid end to end."""
    return list(accumulate(map(len, lists[:-1]), initial=0))


def _listed(values: Iterable[object]) -> str:
    """A few to a line: compilers limit a line's length."""
    return "".join(f"{x}," + "\n" * (at % 12 == 11) for at, x in enumerate(values)).rstrip()


def _braced(fields: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


def _rows(rows: Iterable[Iterable[object]]) -> str:
    return indented(f"{_braced(row)}," for row in rows)


def _param(name: str, value: Param) -> tuple[str, str, float]:
    is_number = not isinstance(value, str) and abs(value) <= sys.float_info.max
    return _literal(name), _literal(str(value)), float(value) if is_number else 0.0


def _literals(texts: Iterable[str | None]) -> str:
    return ", ".join(map(_literal, texts))


@lru_cache(4096)
def _literal(text: str | None) -> str:
    """Octal escapes leave no quote, backslash, line end or trigraph in it."""
    if text is None:
        return "NULL"
    if "\0" in text:
        raise InputError(f"{text!r} holds a NUL character, which a C string cannot")
    encoded = text.encode(errors="surrogatepass")
    escaped = re.sub(rb'[^ -~]|["?\\]', lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{escaped.decode()}"'
