"""Selectors of every kind that 0.1.0 wrote, with what they picked and predicted then.

Never write them again. They are small models, trained on a few bundled problems or, for a user's
tables, on made-up times. The two that `tune` installed are in the data folder. The dense one was
adapted to an H200 for bfloat16, and keeps the H100's model for the other dtypes.
"""

import json
import runpy
import subprocess

import pytest

from gemmpick import selector
from tests.released.stored import HERE, kept, picks_of

SELECTORS = {path.stem: path for path in sorted(HERE.glob("selectors/*.json"))} | {
    "tuned": HERE / "data_folder/selectors/nvidia-h200-132sm.json",
    "tuned_grouped_mm": HERE / "data_folder/selectors/grouped_mm/nvidia-h200-132sm.json",
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of other cards and dtypes
every_selector = pytest.mark.parametrize("name", SELECTORS)


def test_every_stored_result_has_its_selector():
    assert {path.name.split(".")[0] for path in HERE.glob("selectors/*.jsonl")} == set(SELECTORS)


@every_selector
def test_it_keeps_its_card_instances_and_origin(name):
    written, file = json.loads(SELECTORS[name].read_text()), selector.load(SELECTORS[name]).file
    instances = [instance.to_json() for instance in file.instances]
    read = {"gpu": file.gpu._asdict(), "instances": instances, "about": file.about}
    expected = {key: written[key] for key in read}
    assert kept(expected, json.loads(json.dumps(read))) == expected


def assert_as_it_was(loaded, name):
    for key, names, times in picks_of(name):
        if not names:
            with pytest.raises(LookupError):
                loaded.pick_for(**key)
            continue
        assert [each.name for each in loaded.rank_for(**key)] == names, key
        assert loaded.pick_for(**key).name == names[0]
        if times:
            predicted = [loaded.predict_for(instance=each, **key) for each in names]
            assert predicted == pytest.approx(times, rel=1e-4), key


@every_selector
def test_it_ranks_and_predicts_as_it_did(name):
    assert_as_it_was(selector.load(SELECTORS[name]), name)


@every_selector
def test_it_loses_nothing_when_written_again(name, tmp_path):
    """As `register` and `fetch` write it."""
    (again := tmp_path / "again.json").write_text(selector.load(SELECTORS[name]).file.to_json())
    assert_as_it_was(selector.load(again), name)


@every_selector
def test_its_python_export_picks_as_it_did(name, command):
    command("export", "--to", "python", "--selector", SELECTORS[name], "--out", "picks.py")
    export = runpy.run_path("picks.py")
    has_keys = "keys" in json.loads(SELECTORS[name].read_text())
    for key, names, _ in picks_of(name):
        if names and "gpu" not in key:
            picked = export["pick_for"](**key).name if has_keys else export["pick"](**key)
            assert picked == names[0], key


def printed_by(statements, tmp_path):
    source = f'#include <stdio.h>\n#include "picks.h"\nint main(void) {{ {statements} }}\n'
    (tmp_path / "main.c").write_text(source)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    return subprocess.check_output([tmp_path / "a.out"], text=True).split()


def test_the_exports_of_a_gemm_have_the_manuals_names(command, tmp_path):
    for language, out in (("c", "picks.h"), ("python", "picks.py")):
        command("export", "--to", language, "--selector", SELECTORS["gemm_table"], "--out", out)
    key, (name, *_), _ = next(row for row in picks_of("gemm_table") if row[1][0] == "tile_64x64")
    arguments = *key.values(), 1, 0

    export = runpy.run_path("picks.py")
    assert (export["pick"](*arguments), export["pick_index"](*arguments)) == (name, 4)
    best = export["pick_instance"](*arguments, alignment=(16, 16, 16))
    assert (best.name, best.family, best.index) == (name, "external", 4)
    assert best.params["block_m"] == 64 and best in export["INSTANCES"]

    problem = ", ".join(map(json.dumps, arguments))
    statements = f"""
        gemmpick_options options = {{.alignment = {{16, 16, 16}}, .scale = "none",
            .out_dtype = NULL, .fast_accum = 0, .tf32 = 0, .preshuffled = 0}};
        const gemmpick_instance *best = gemmpick_pick_instance({problem}, &options);
        const gemmpick_param *block_m = gemmpick_find_param(best, "block_m");
        printf("%s %d ", gemmpick_pick({problem}), (int)gemmpick_pick_index({problem}));
        printf("%s %s %d %g ", best->name, best->family, (int)best->index, block_m->number);
        printf("%d %s", GEMMPICK_INSTANCE_COUNT, gemmpick_instances[0].name);
    """
    expected = [name, "4", name, "external", "4", "64", "4", "cublas"]
    assert printed_by(statements, tmp_path) == expected


def test_the_c_export_of_keys_picks_as_it_did(command, tmp_path):
    command("export", "--to", "c", "--selector", SELECTORS["key_table"], "--out", "picks.h")
    rows = [(key, names[0]) for key, names, _ in picks_of("key_table") if names]

    def value(name, given):
        return f'{{"{name}", 0, "{given}"}}' if type(given) is str else f'{{"{name}", {given}, 0}}'

    statements = "".join(
        f"{{ gemmpick_value key[] = {{{', '.join(value(*each) for each in key.items())}}};"
        f" puts(gemmpick_pick_for(key, {len(key)})->name); }}"
        for key, _ in rows
    )
    assert printed_by(statements, tmp_path) == [name for _, name in rows]
