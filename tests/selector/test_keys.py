"""Operations whose problems are keys get all that dense GEMM has."""

import random
import runpy
import subprocess

import numpy as np
import pytest

from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.selector import Selector, cards, installed
from gemmpick.selector.export import c_header, python_module
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.measured import with_winners


@pytest.fixture
def in_exports(compiled, tmp_path):
    """The name that both exports give for each key, or None."""

    def value(name, given):
        return (
            f'{{"{name}", 0, "{given}"}}'
            if isinstance(given, str)
            else f'{{"{name}", {given}, NULL}}'
        )

    def picks(file, keys):
        (tmp_path / "picks.h").write_text(c_header(file, file.gpu))
        rows = ",\n".join(f"{{{', '.join(value(*x) for x in key.items())}}}" for key in keys)
        source = f"""#include <stdio.h>
            #include "picks.h"
            static const gemmpick_value keys[][{len(keys[0])}] = {{{rows}}};
            int main(void) {{
                for (int i = 0; i < {len(keys)}; i++) {{
                    const gemmpick_instance *best = gemmpick_pick_for(keys[i], {len(keys[0])});
                    puts(best ? best->name : "");
                }}
            }}"""
        printed = subprocess.check_output([compiled(source, "g++")], text=True)
        (tmp_path / "picks.py").write_text(python_module(file, file.gpu))
        pick_for = runpy.run_path(tmp_path / "picks.py")["pick_for"]
        found = names_from(pick_for, keys)
        assert [name or None for name in printed.splitlines()] == found
        return found

    return picks


def names_from(pick_for, keys):
    def name(key):
        try:
            return pick_for(**key).name
        except LookupError:
            return None

    return list(map(name, keys))


@pytest.fixture(scope="module")
def experts():
    return installed.of_operation("experts").serving(cards.H100)


@pytest.mark.parametrize(
    ("vendors", "outside", "untimed"),
    [
        ([], None, None),
        ([Instance("cublas", VENDOR.family, (), Legality(()))], "cublas", None),
        ([VENDOR], "torch", "torch"),
    ],
)
def test_no_kernel_is_picked_outside_its_bounds_or_kinds(in_exports, vendors, outside, untimed):
    listed = Key.checked({"rows": 64, "dtype": "half"})
    kinds = listed.kind, Key.checked({"rows": 64, "dtype": "with no winner"}).kind
    fast = Instance("fast", "any", (), Legality(kinds, (("rows%32", 0, 0),)))
    file = SelectorFile.plain(cards.H100, [fast, *vendors], range(1 + len(vendors)))
    file = SelectorFile.from_json(with_winners(file, {listed: fast}).to_json())
    asked = [(96, "half"), (96, "with no winner"), (100, "half"), (-8, "half"), (96, "int8")]
    keys = [{"rows": rows, "dtype": dtype} for rows, dtype in asked]
    expected = ["fast", "fast", outside, outside, untimed]
    assert names_from(Selector(file).pick_for, keys) == in_exports(file, keys) == expected


def test_a_pick_is_explained(experts):
    listed = next(iter(experts.measured))
    assert experts.explain(listed).path == ["it was the fastest when this problem was timed"]
    key = listed.resized(tokens=3001)
    path, excluded = experts.explain(key)
    assert path[0].startswith(f"{experts.ranking(key)[0]} is predicted to take")
    left_out = {name for names in excluded.values() for name in names}
    assert left_out == set(map(str, experts.file.instances)) - set(map(str, experts.ranking(key)))


def test_a_compact_selector_picks_nearly_as_the_model_does(experts, in_exports):
    pytest.importorskip("xgboost")
    from gemmpick.models.settings import TrainingSettings
    from gemmpick.models.tree.compacting import compacted

    listed = random.Random(0).sample(list(experts.measured), 200)
    file = experts.file._replace(measured={key: experts.file.measured[key] for key in listed})
    settings = TrainingSettings(synthetic_problems=1000, leaves=128)
    compact = Selector(SelectorFile.from_json(compacted(file, settings).to_json()))
    assert not (compact.file.models or compact.file.measured)
    keys = [key.resized(tokens=key.as_dict()["tokens"] + 1) for key in listed[:60]]
    picks = [compact.pick_for(**key.as_dict()) for key in keys]
    times = [
        experts.predicted_us(key, [experts.ranking(key)[0], pick])
        for key, pick in zip(keys, picks, strict=True)
    ]
    assert sum(best / picked for best, picked in times) / len(keys) > 0.9
    assert len(set(picks)) > 5
    assert "at most" in " ".join(compact.explain(keys[0]).path)
    assert in_exports(compact.file, [key.as_dict() for key in keys]) == list(map(str, picks))


def test_a_compact_selector_is_trained_on_a_table_of_keys():
    pytest.importorskip("xgboost")
    from gemmpick.models.fitting import fit
    from gemmpick.models.settings import TrainingSettings
    from gemmpick.models.timings import Timings

    keys = [Key.checked({"rows": rows, "dtype": "half"}) for rows in range(8, 2000, 24)]
    instances = [Instance(x, "any", (), Legality((keys[0].kind,))) for x in ("narrow", "wide")]
    times = np.array([[1 + key.quantity("rows") / 50, 10] for key in keys])
    timings = Timings.of_times(keys, instances, times.nonzero(), times.ravel())
    settings = TrainingSettings(rounds=30, compact=True, synthetic_problems=500)
    text = fit(timings, timings, cards.H100, settings).file.to_json()
    compact = Selector(SelectorFile.from_json(text))
    assert not compact.file.models
    assert [compact.pick_for(rows=rows).name for rows in (100, 1500)] == ["narrow", "wide"]
