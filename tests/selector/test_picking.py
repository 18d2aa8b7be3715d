import itertools
import warnings

import pytest

from gemmpick import selector
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import MAX_SIZE, Problem
from gemmpick.selector import Selector, cards, picking
from gemmpick.selector.file import Tree

pytestmark = pytest.mark.filterwarnings("error")


def names(instances):
    return [instance.name for instance in instances]


def reference_ranking(file, problem, named_features):
    """The file format's meaning, read as plainly as possible."""
    values = named_features(problem, file.gpu)
    tree, node = file.tree, 0
    while node >= 0:
        goes_left = values[tree.names[tree.feature[node]]] <= tree.threshold[node]
        node = tree.left[node] if goes_left else tree.right[node]
    order = [file.instances[p] for p in dict.fromkeys(file.rankings[~node] + file.fallback)]
    return [i for i in order if i.legality.admits(problem) and i.legality.fits(file.gpu)]


@pytest.fixture
def small(small_file):
    return Selector(small_file)


@pytest.fixture
def no_vendor(small_file):
    return Selector(
        small_file._replace(
            instances=small_file.instances[1:], rankings=((0,), (1,)), fallback=(3, 2, 1, 0)
        )
    )


def test_picks_follow_the_tree_and_legality(large_file, requests, named_features):
    large = Selector(large_file)
    for request, problem in requests[:1500]:
        expected = reference_ranking(large_file, problem, named_features)
        assert large.ranking(problem) == expected
        assert large.rank(**request, top=5) == expected[:5]
        assert large.pick(**request) == large.pick(**request) == expected[0]


def test_picks_on_both_sides_of_the_sizes_at_which_tiles_are_capped(large_file, named_features):
    large, side, batch = Selector(large_file), 2**22, 2**14
    sides = (0, 1, 48, side, side + 1, 2 * side)
    for sizes in itertools.product(sides, sides, sides, (0, 1, batch, batch + 1)):
        expected = reference_ranking(large_file, Problem(*sizes), named_features)[0]
        assert large.pick(*sizes[:3], batch=sizes[3]) == expected


@pytest.mark.parametrize(
    ("bound", "sizes"),
    [
        (("m", 2, MAX_SIZE), (1, 64, 64, 1)),
        (("n", 1, 2**22 - 1), (8, 2**22, 64, 1)),
        (("k", 1, 2**30), (8, 64, 2**30 + 16, 1)),
        (("batch", 1, 1), (8, 64, 64, 2)),
        (("outputs", 1, 2**30), (32, 2**20, 64, 33)),
        (("outputs", 1, 2**56 - 1), (2**22, 2**22, 64, 2**12)),  # which no float holds
        (("outputs", 10**400, 10**401), (8, 64, 64, 1)),
        (("start_c", 16, 16), (8, 68, 64, 1)),
        (("k%128", 0, 0), (8, 64, 136, 1)),
        (("m*n/k", 0, 8), (8, 64, 63, 1)),
    ],
    ids=range(10),
)
def test_a_bound_that_is_just_broken(small_file, bound, sizes):
    def picked(bounds):
        vendor, skinny, *others = small_file.instances
        bounded = skinny._replace(legality=skinny.legality._replace(bounds=bounds))
        file = small_file._replace(instances=(vendor, bounded, *others), tree=Tree())
        return Selector(file).pick(*sizes[:3], batch=sizes[3]).name

    assert (picked(()), picked((bound,))) == ("skinny", "torch")


def test_a_value_equal_to_the_threshold_goes_left(small):
    assert names(small.pick(m, 64, 64) for m in (32, 33)) == ["skinny", "tma"]


@pytest.mark.parametrize(("threshold", "last_left"), [(32.5, 32), (31.999, 31)])
def test_fractional_threshold_on_a_whole_feature(small_file, threshold, last_left):
    moved = Selector(small_file._replace(tree=small_file.tree._replace(threshold=(threshold,))))
    assert names(moved.pick(last_left + more, 64, 64) for more in (0, 1)) == ["skinny", "tma"]


def test_a_tree_without_splits(small_file):
    assert Selector(small_file._replace(tree=Tree())).pick(64, 64, 64).name == "skinny"


def test_rank_continues_into_the_fallback_order(small):
    assert names(small.rank(128, 64, 64, top=99)) == ["tma", "plain", "torch"]
    assert names(small.rank(8, 64, 64)) == ["skinny", "torch", "plain"]


@pytest.mark.parametrize("alignment", [(2, 16, 16), [2, 16, 16], (16, 200, 16)])
def test_alignment_excludes_tma_after_an_aligned_pick(small, alignment):
    assert small.pick(128, 128, 128).name == "tma"
    assert small.pick(128, 128, 128, alignment=alignment).name == "plain"


def test_padded_rows_are_not_mistaken_for_packed_ones(small_file):
    tma = small_file.instances[2]
    starts = tma.legality._replace(bounds=(("start_inputs", 16, 16),))
    instances = tuple(i._replace(legality=starts) if i == tma else i for i in small_file.instances)
    padded = Selector(small_file._replace(instances=instances))
    assert padded.pick(128, 131, 100).name == "plain"
    assert padded.pick(128, 131, 100, alignment=(16, 16, 16)).name == "tma"


@pytest.mark.parametrize("sizes", [(0, 40, 30), (5, 0, 7), (5, 7, 0), (0, 0, 0), (MAX_SIZE,) * 3])
def test_empty_and_largest_sizes(small, sizes):
    assert small.pick(*sizes, bias=True).legality.admits(Problem(*sizes, bias=True))


@pytest.mark.parametrize(
    ("change", "error", "named"),
    [
        ({"m": 1.0}, TypeError, "1.0"),
        ({"n": True}, TypeError, "True"),
        ({"k": "1"}, TypeError, "'1'"),
        ({"batch": 1.0}, TypeError, "1.0"),
        ({"m": [1]}, TypeError, r"\[1\]"),
        ({"k": -1}, ValueError, "-1"),
        ({"batch": MAX_SIZE + 1}, ValueError, str(MAX_SIZE + 1)),
        ({"layout": "nt"}, ValueError, "nt"),
        ({"layout": ["r", "c"]}, ValueError, "'r', 'c'"),
        ({"dtype": "bf16"}, ValueError, "bf16"),
        ({"scale": "block"}, ValueError, "block"),
        ({"out_dtype": "half"}, ValueError, "half"),
        ({"alignment": 16}, ValueError, "16"),
        ({"alignment": (16, 0, 16)}, ValueError, "16, 0, 16"),
        ({"gpu": 0}, TypeError, "not 0"),
        ({"gpu": cards.H100._replace(sms=0)}, ValueError, "not 0"),
        ({"tf23": True}, TypeError, "tf23"),
    ],
)
def test_mistakes_are_named_even_after_an_equal_valid_pick(small, change, error, named):
    small.pick(1, 1, 1)
    for ask in (small.pick, small.rank):
        with pytest.raises(error, match=named):
            ask(**{"m": 1, "n": 1, "k": 1} | change)


@pytest.mark.parametrize("top", [0, -1, 1.5])
def test_top_must_be_a_positive_integer(small, top):
    with pytest.raises((TypeError, ValueError), match=str(top)):
        small.rank(1, 1, 1, top=top)


def test_a_wrong_size_is_named_before_any_warning(small):
    with pytest.raises(ValueError, match="-1"):
        small.pick(-1, 64, 64, gpu="A100")


def test_numpy_sizes_and_torch_dtypes(small):
    numpy, torch = pytest.importorskip("numpy"), pytest.importorskip("torch")
    assert small.pick(numpy.int32(128), numpy.int64(64), 64, dtype=torch.float16).name == "tma"


def test_fp8_defaults_to_row_scales_and_bfloat16():
    problem = picking.unsized_problem(dtype="float8_e4m3fn")
    assert (problem.variant.scale, problem.out_dtype) == ("row", "bfloat16")


def test_memory_is_bounded(small, monkeypatch):
    monkeypatch.setattr(picking, "REMEMBERED_PICKS", 50)
    for m in range(33, 333):
        assert small.pick(m, 64, 64, alignment=(16 * m, 16, 16)).name == "tma"
        assert len(small._served) <= len(small._picks) <= 50


def test_only_instances_that_fit_the_shared_memory(small):
    lean = cards.H100._replace(shared_bytes=101376)
    assert names(small.rank(128, 64, 64, gpu=lean, top=9)) == ["plain", "torch"]
    assert names(small.ranking(Problem(128, 64, 64), cards.named("L4"))) == ["plain", "torch"]


@pytest.mark.parametrize(
    ("options", "picked", "said"),
    [
        ({"gpu": "H200"}, "tma", "H200 .* borrows .*H100"),
        ({"gpu": "NVIDIA H100 PCIe"}, "tma", "114 SMs .* borrows"),
        ({"gpu": cards.H100._replace(sms=16)}, "tma", "16 SMs .* borrows"),
        ({"gpu": "A100"}, "torch", "no selector for NVIDIA A100"),
        ({"gpu": "Voodoo 2"}, "torch", "unknown card 'Voodoo 2'"),
        ({"dtype": "float64"}, "torch", "does not cover float64,"),
        ({"layout": "cc"}, "torch", "does not cover bfloat16 in layout cc"),
    ],
)
def test_one_warning_that_says_what_to_run(small, options, picked, said):
    with pytest.warns(UserWarning, match=f"{said}.*gemmpick collect") as caught:
        picks = [small.pick(m, 64, 64, bias=m == 99, **options) for m in (128, 99)]
        picks += small.rank(256, 64, 64, top=1, **options)
    assert names(picks) == [picked] * 3
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("name", ["H100", "h100 sxm", "NVIDIA H100 80GB HBM3"])
def test_the_selectors_own_card_gives_no_warning(small, name):
    assert small.pick(128, 64, 64, gpu=name).name == "tma"


def test_waves_come_from_the_real_sm_count(small_file):
    by_waves = Selector(
        small_file._replace(
            tree=Tree.of_dense((0,), (1.0,), (~1,), (~0,), names=("waves_128x128",))
        )
    )
    with warnings.catch_warnings(action="ignore"):
        picks = [by_waves.pick(64, 120 * 128, 64, gpu=gpu) for gpu in ("H100", "H100 PCIe")]
    assert names(picks) == ["tma", "skinny"]


def test_other_makers_cards_do_not_borrow_from_each_other(small_file):
    amd = cards.H100._replace(name="MI300X", capability=0)
    theirs = Selector(
        small_file._replace(gpu=amd, instances=(VENDOR,), rankings=((0,), (0,)), fallback=(0,))
    )
    assert theirs.matching("mi300x")[1] == amd
    with pytest.raises(LookupError, match="MI250"):
        theirs.matching(amd._replace(name="MI250"))


@pytest.mark.parametrize("options", [{"dtype": "float64"}, {"layout": "cc"}, {"gpu": "A100"}])
def test_without_a_vendor_instance_there_is_a_lookup_error(no_vendor, options):
    for ask in (no_vendor.pick, no_vendor.rank):
        with pytest.raises(LookupError, match=next(iter(options.values()))):
            ask(128, 64, 64, **options)


def test_a_narrowed_vendor_is_still_the_last_resort(small_file):
    narrowed = VENDOR._replace(legality=small_file.instances[4].legality)
    timed = Selector(small_file._replace(instances=(narrowed, *small_file.instances[1:])))
    assert timed.ranking(Problem(8, 8, 8, dtype="int8")) == []
    with pytest.warns(UserWarning, match="int8"):
        assert timed.pick(8, 8, 8, dtype="int8") == VENDOR


def test_load(small_file, tmp_path):
    (path := tmp_path / "selector.json").write_text(small_file.to_json())
    assert selector.load(str(path)).pick(8, 64, 64).params == {"block_m": 16}
