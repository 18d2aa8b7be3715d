import itertools
import random
import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import compress, islice
from operator import ne
from pathlib import Path

import pytest

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import MAX_SIZE, Problem
from gemmpick.kernels.dense.sampling import sample
from gemmpick.selector import Selector, cards, load
from gemmpick.selector.export import c_header, python_module
from gemmpick.selector.file import SelectorFile, Tree
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.selector.measured import with_winners
from gemmpick.selector.model import Shortlist

pytestmark = pytest.mark.filterwarnings("ignore:the selector for")

# One pick a line. It prints the name in hexadecimal, the index, and the parameter block_m.
DRIVER = r"""
#include "selector.h"
#include "selector.h"
#include <stdio.h>
int main(void) {
    long long m, n, k, batch, a, b, c;
    char layout[32], dtype[32], scale[32], out[32];
    int bias, plain;
    gemmpick_options o;
    while (scanf("%lld %lld %lld %31s %31s %lld %d %d %lld %lld %lld %31s %31s %d %d %d", &m, &n,
                 &k, layout, dtype, &batch, &bias, &plain, &a, &b, &c, scale, out,
                 &o.fast_accum, &o.tf32, &o.preshuffled) == 16) {
        o.alignment[0] = a, o.alignment[1] = b, o.alignment[2] = c;
        o.scale = *scale == '-' ? NULL : scale, o.out_dtype = *out == '-' ? NULL : out;
        const gemmpick_instance *best =
            gemmpick_pick_instance(m, n, k, layout, dtype, batch, bias, &o);
        const gemmpick_param *param = gemmpick_find_param(best, "block_m");
        const char *name = best ? best->name : NULL;
        long long index = best ? best->index : -1;
        if (plain) {
            name = gemmpick_pick(m, n, k, layout, dtype, batch, bias);
            index = gemmpick_pick_index(m, n, k, layout, dtype, batch, bias);
        }
        for (; name && *name; name++) printf("%02x", (unsigned char)*name);
        printf(",%lld,%g\n", index, param ? param->number : -1.0);
    }
    return gemmpick_pick(1, 1, 1, NULL, NULL, 1, 0) != NULL;
}
"""
SANITIZED = ("gcc", "-O1", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all")
PLAIN = {"m": 8, "n": 64, "k": 64, "layout": "rc", "dtype": "bfloat16", "batch": 1, "bias": False}


def driver_line(request):
    fields = [(PLAIN | request)[name] for name in PLAIN]
    fields += [request.keys() <= PLAIN.keys(), *(request.get("alignment") or (0, 0, 0))]
    fields += [request.get(name) or "-" for name in ("scale", "out_dtype")]
    fields += [request.get(flag, False) for flag in ("fast_accum", "tf32", "preshuffled")]
    return " ".join(str(int(field) if isinstance(field, bool) else field) for field in fields)


@pytest.fixture
def in_c(compiled, tmp_path):
    def picks(file, requests, compiler=SANITIZED):
        (tmp_path / "selector.h").write_text(c_header(file, file.gpu))
        text = "\n".join(map(driver_line, requests))
        printed = subprocess.check_output([compiled(DRIVER, *compiler)], input=text, text=True)
        rows = (line.split(",") for line in printed.splitlines())
        return [(bytes.fromhex(name).decode() or None, int(i), float(p)) for name, i, p in rows]

    return picks


@pytest.fixture
def exported_module(tmp_path):
    def write(file):
        (path := tmp_path / "exported.py").write_text(python_module(file, file.gpu))
        return path

    return write


@pytest.fixture
def in_python(exported_module):
    def picks(file, requests):
        module = runpy.run_path(exported_module(file))
        answers = []
        for request in (PLAIN | request for request in requests):
            try:
                block_m = module["pick_instance"](**request).params.get("block_m", -1)
                answers.append(
                    (module["pick"](**request), module["pick_index"](**request), block_m)
                )
            except (LookupError, ValueError):
                answers.append((None, -1, -1))
        return answers

    return picks


@pytest.fixture(params=["in_python", "in_c"])
def exported(request):
    """Name, index and block_m for each request; (None, -1, -1) where there is no answer."""
    return request.getfixturevalue(request.param)


def expected(file, requests):
    picker, positions = Selector(file), {i: p for p, i in enumerate(file.instances)}
    picks = (picker.pick(**PLAIN | request) for request in requests)
    return [(i.name, positions[i], i.params.get("block_m", -1)) for i in picks]


def request_of(problem):
    *plain, alignment, variant = problem
    return dict(zip(problem._fields, plain, strict=False), alignment=alignment, **variant._asdict())


def test_a_tree_is_identical_on_10000_problems(exported, large_file, requests):
    asked = [request for request, _ in requests]
    assert exported(large_file, asked) == expected(large_file, asked)


@pytest.mark.parametrize(
    ("language", "count"), [("in_python", 50), ("in_c", 700)], ids=["python", "c"]
)
def test_the_shipped_models_and_winners_pick_alike(request, requests, two_cards, language, count):
    file = two_cards
    assert len(file.models) == 2
    usual = sample(count, 5, ["bfloat16", "float16", "float32", "float8_e4m3fn"])
    measured = random.Random(0).sample(list(file.measured), count)
    asked = [*map(request_of, usual + measured), *(each for each, _ in requests[:count])]
    pairs = zip(request.getfixturevalue(language)(file, asked), expected(file, asked), strict=True)
    assert sum(a != b for a, b in pairs) <= len(asked) // 1000  # a tie may round either way


@pytest.mark.parametrize(
    ("language", "count"), [("in_python", 40), ("in_c", 300)], ids=["python", "c"]
)
@pytest.mark.parametrize("shortlist", [Shortlist(3, 70, 6, 2), Shortlist(40, 5, 99, 50)])
def test_a_pooled_family_is_screened_alike(request, pooled, language, count, shortlist):
    file = pooled._replace(models=(replace(pooled.models[0], shortlist=shortlist),))
    asked, more = (
        list(map(request_of, sample(size, 5, ["bfloat16", "float8_e4m3fn"])))
        for size in (count, 300)
    )
    # The shortlist changes few picks, so some of those are added.
    asked += islice(compress(more, map(ne, expected(file, more), expected(pooled, more))), 5)
    picks = expected(file, asked)
    assert {name.startswith("cublaslt") for name, *_ in picks} == {False, True}
    assert picks != expected(pooled, asked)
    assert request.getfixturevalue(language)(file, asked) == picks


@pytest.mark.parametrize("has_network", [False, True])
def test_far_problems_get_the_vendor_alike(exported, has_network):
    near = load(Path(__file__).parents[1] / "released/selectors/dense.json").file
    [model] = near.models
    ranges = {"m": ((1.0, 4.0), (2048.0, 4096.0)), "batch": ((1.0, 1.0),)}
    network = model.network._replace(share=0.3) if has_network else None
    model = replace(model, network=network, far_margin=0.05)
    near, far = (near._replace(models=(replace(model, ranges=each),)) for each in ({}, ranges))
    asked = list(map(request_of, sample(100, 5, ["bfloat16"])))
    assert exported(far, asked) == expected(far, asked) != expected(near, asked)


def test_a_model_with_no_network_in_optimised_cpp_and_in_python(in_c, in_python, requests):
    file = load(f"{SHIPPED_FOLDER}/h100.json").file
    file = file._replace(models=(replace(file.models[0], network=None),), measured={})
    asked = [request for request, _ in requests[:100]]
    assert in_c(file, asked, ("g++", "-O2")) == in_python(file, asked) == expected(file, asked)


@pytest.mark.parametrize("nearest", [False, True])
def test_winners_and_their_neighbours(exported, large_file, requests, nearest):
    rng = random.Random(0)
    winners = {
        problem.aligned(problem.alignment): rng.choice(large_file.instances)
        for _, problem in requests[:200]
    }
    file = with_winners(large_file, winners)._replace(nearest=nearest)
    asked = [request for request, _ in requests[:400]]
    assert exported(file, asked) == expected(file, asked) != expected(large_file, asked)


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_optimised_c_and_cpp(in_c, large_file, requests, compiler):
    asked = [request for request, _ in requests]
    assert in_c(large_file, asked, (compiler, "-O2")) == expected(large_file, asked)


def test_extreme_sizes_overflow_nothing(exported, large_file):
    sizes = itertools.product((0, 1, 2**22 + 1, MAX_SIZE - 1, MAX_SIZE), repeat=4)
    asked = [dict(zip(("m", "n", "k", "batch"), four, strict=True)) for four in sizes]
    assert exported(large_file, asked) == expected(large_file, asked)


def test_mistakes_get_no_answer(exported, small_file):
    mistakes = [
        {"m": -1}, {"batch": MAX_SIZE + 1}, {"layout": "r"}, {"dtype": "bf16"}, {"scale": "block"},
        {"out_dtype": "half"}, {"alignment": (16, -2, 16)},
    ]  # fmt: skip
    assert exported(small_file, mistakes) == [(None, -1, -1)] * len(mistakes)


def test_a_table_gives_its_own_indices_and_has_no_last_resort(exported, small_file):
    instances = tuple(
        Instance(f"ck_{layout}", "ck", settings, Legality(((layout, "bfloat16"),)))
        for layout, settings in [("rc", (("index", 7),)), ("rr", (("index", 7.0),)), ("cr", ())]
    )
    table = small_file._replace(
        instances=instances, tree=Tree(), rankings=((),), fallback=(0, 1, 2)
    )
    answers = exported(table, [{"layout": layout} for layout in ("rc", "rr", "cr", "cc")])
    assert [a[:2] for a in answers] == [("ck_rc", 7), ("ck_rr", 7), ("ck_cr", -1), (None, -1)]


@pytest.mark.parametrize(
    "name",
    ['"; exit(3); //', "a\\", "*/ ??/\n#error no", "''' \"\"\" $sms {0} %s", "größe 核\x017"],
)
def test_names_stay_text(exported, small_file, name):
    odd = Instance(name, name, ((name, name), ("block_m", 2.5)))
    file = small_file._replace(
        gpu=small_file.gpu._replace(name=name), instances=(odd,), rankings=((), ()), fallback=(0,)
    )
    assert exported(file, [{}]) == [(name, 0, 2.5)]


def test_c_refuses_a_name_that_it_would_cut_short(small_file):
    file = small_file._replace(instances=(Instance("a\0b", "x"), *small_file.instances[1:]))
    with pytest.raises(InputError, match="NUL"):
        c_header(file, file.gpu)


def test_the_python_export_stands_alone(exported_module, small_file):
    script = "import exported; print(exported.pick(8, 64, 64, 'rr', 'bfloat16', 1, False))"
    folder = exported_module(small_file).parent
    printed = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=folder)
    assert printed.split() == [b"skinny"]


TWO_HEADERS = """
#include <stdio.h>
#include "a.h"
#include "b.h"
#include "a.h"
int main(void) {
    printf("%s,%s,", GEMMPICK_GPU, gemmpick_pick(8, 64, 64, "rc", "bfloat16", 1, 0));
    printf("%s,%s", OTHER_GPU, other_pick(8, 64, 64, "rc", "bfloat16", 1, 0));
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_two_headers_with_their_own_prefixes_work_together(
    compiled, small_file, tmp_path, compiler
):
    other = SelectorFile.plain(cards.named("H200"), [Instance("gemmpick_tile", "any")], [0])
    (tmp_path / "a.h").write_text(c_header(small_file, small_file.gpu))
    (tmp_path / "b.h").write_text(c_header(other, other.gpu, "other"))
    printed = subprocess.check_output([compiled(TWO_HEADERS, compiler)], text=True)
    assert printed.split(",") == [small_file.gpu.name, "skinny", "NVIDIA H200", "gemmpick_tile"]


def test_two_different_headers_with_one_prefix_do_not_compile(compiled, small_file, tmp_path):
    for name, gpu in (("a.h", "H100"), ("b.h", "H200")):
        (tmp_path / name).write_text(c_header(small_file, cards.named(gpu)))
    with pytest.raises(AssertionError, match="its own --prefix"):
        compiled('#include "a.h"\n#include "b.h"\nint main(void) { return 0; }', "gcc")


@pytest.mark.parametrize("prefix", ["", "9a", "a b", "a;\nb", "größe", "a" * 33])
def test_a_prefix_is_a_c_name(small_file, prefix):
    with pytest.raises(InputError, match="a prefix is"):
        c_header(small_file, small_file.gpu, prefix)


@pytest.mark.parametrize("has_vendor", [False, True])
def test_a_kernel_is_never_picked_outside_its_bounds(exported, has_vendor):
    fast = Instance("fast", "any", (), Legality(bounds=(("k%128", 0, 0), ("m", 1, 16))))
    vendors = [Instance("cublas", VENDOR_FAMILY, (), Legality(()))] * has_vendor
    file = SelectorFile.plain(cards.H100, [fast, *vendors], range(1 + has_vendor))
    file = with_winners(file, {Problem(8, 64, 136): fast})._replace(nearest=True)
    asked = [{"k": 256}, {"k": 136}, {"k": 256, "m": 17}]
    otherwise = "cublas" if has_vendor else None
    assert [name for name, *_ in exported(file, asked)] == ["fast", otherwise, otherwise]
    if has_vendor:
        assert Selector(file).pick(8, 64, 136).name == "cublas"
    else:
        with pytest.raises(LookupError, match="known to run 8x64x136"):
            Selector(file).pick(8, 64, 136)


def test_a_bound_that_no_double_holds_is_not_rounded_outwards(exported):
    fast = Instance("fast", "any", (), Legality(bounds=(("outputs", -(10**400), 2**56 - 1),)))
    file = SelectorFile.plain(cards.H100, [fast], [0])
    asked = [{"m": 2**28, "n": 2**28 - less} for less in (0, 1)]
    assert [name for name, *_ in exported(file, asked)] == [None, "fast"]
