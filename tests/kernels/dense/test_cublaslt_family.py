"""cuBLASLt's kernels as instances."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gemmpick
from gemmpick.collect.collector import contenders
from gemmpick.core.errors import UnavailableError
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY
from gemmpick.core.problem import LAYOUTS, Problem, Variant
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.card import describe
from gemmpick.kernels.dense.families.cublaslt import FAMILY, described
from gemmpick.kernels.dense.features import features_for
from gemmpick.kernels.dense.operands import DenseForm
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100
from gemmpick.selector.pairs import FeatureMaker
from tests.kinds import thinned
from tests.products import FP8, exact, matrix, operands

NAME = "cublaslt_144x128x64_c2x1_o3"
INSTANCE = SPACE.instance_named(NAME)
PROBLEM = Problem(600, 520, 72, dtype="float16", bias=True)
SPLITTING = [each for each in FAMILY.instances if "split_k" in each.params]
needs_library = pytest.mark.skipif(not cublaslt_plan.is_available(), reason="needs nvmath-python")


def set_available(monkeypatch, answer):
    monkeypatch.setattr(cublaslt_plan, "is_available", lambda: answer)


@pytest.fixture
def library(monkeypatch):
    """Stands in for a library that has `kernel`, and lists what it is asked to do."""
    pytest.importorskip("nvmath")
    binding = import_module("gemmpick.kernels.backends.cublaslt")
    state = SimpleNamespace(kernel="found", asked=[], ran=[])

    def configured(algorithm, **attributes):
        state.asked.append(attributes)
        return state.kernel

    matmul = SimpleNamespace(configured=configured, run=lambda *args: state.ran.append(args))
    monkeypatch.setattr(binding, "Matmul", lambda *call: matmul)
    monkeypatch.setattr(binding.lt, "get_version", lambda: 140000)
    set_available(monkeypatch, True)
    cublaslt_plan._described_lately.cache_clear()
    yield state
    cublaslt_plan._described_lately.cache_clear()


def test_the_library_is_asked_for_the_transposed_tile(library):
    SPACE.plan(INSTANCE, PROBLEM, H100).runner(H100)
    [asked] = library.asked
    assert (asked["tile_id"], asked["cluster_shape_id"]) == ("TILE_128x144", "SHAPE_1x2x1")
    assert (asked["custom_option"], asked["splitk_num"]) == (3, 1)


def test_a_version_without_the_kernel_is_named(library):
    library.kernel = None
    with pytest.raises(UnavailableError, match="cuBLASLt 140000 has no such kernel for 600x520x72"):
        SPACE.plan(INSTANCE, PROBLEM, H100).runner(H100)


def test_a_shifted_bias_is_an_obstacle(library):
    assert SPACE.obstacle(INSTANCE) is None
    assert "16 bytes" in SPACE.obstacle(INSTANCE, DenseForm(is_bias_aligned=False))


@pytest.mark.parametrize(
    ("batch", "far", "near"),
    [(1, (2**24, 0), (2**24 - 8, 0)), (2, (72, 2**30), (72, 2**30 - 8)), (5, (72, 2**29), (72, 8))],
    ids=["rows", "batch entries", "span"],
)
@pytest.mark.parametrize("slot", range(3))
def test_the_library_is_not_given_offsets_past_32_bits(library, slot, batch, far, near):
    def runner(steps):
        strides = tuple(steps if each == slot else (72, 72 * 72) for each in range(3))
        problem = Problem(72, 72, 72, batch)
        return SPACE.plan(INSTANCE, problem, H100, DenseForm(strides)).runner(H100)

    assert runner(near)
    with pytest.raises(UnavailableError, match="cannot address rows that lie so far apart"):
        runner(far)


def test_with_no_binding_it_is_not_measured(monkeypatch):
    set_available(monkeypatch, False)
    assert INSTANCE.legality.admits(PROBLEM)
    assert INSTANCE not in contenders(PROBLEM, SPACE.instances())
    with pytest.raises(UnavailableError, match="need nvmath-python"):
        SPACE.plan(INSTANCE, PROBLEM, H100).runner(H100)


def configuration_of(instance, problem):
    plan = SPACE.plan(instance, problem, H100)
    return {"id": plan.algorithm_id, **plan.attributes}


def test_the_heuristics_name_for_a_listed_kernel_describes_that_instance():
    for instance in set(FAMILY.instances) - set(SPLITTING):
        assert described(configuration_of(instance, PROBLEM)) == instance


def test_a_described_kernel_keeps_its_number_of_splits():
    given = configuration_of(INSTANCE, PROBLEM) | {
        "splitk_num": 7,
        "reduction_scheme": "COMPUTE_TYPE",
    }
    assert configuration_of(described(given), Problem(4096, 4096, 512)) == given


@pytest.mark.parametrize(
    ("tile", "sides"),
    [("TILE_64x32", {"block_m": 32, "block_n": 64}), (999, {}), ("TILE_UNDEFINED", {})],
)
def test_a_kernel_of_another_algorithm_is_the_vendors(tile, sides):
    other = {"id": 0, "tile_id": tile, "stages_id": "STAGES_32x6", "cluster_shape_id": "SHAPE_AUTO"}
    found = described(configuration_of(INSTANCE, PROBLEM) | other)
    assert (found.family, found.params) == (VENDOR_FAMILY, {"algorithm": 1} | sides)


@pytest.mark.parametrize("sizes", [(1, 512, 512), (24, 1000, 4096), (200, 264, 65536)])
def test_the_model_counts_the_splits_that_are_launched(sizes):
    problem = Problem(*sizes)
    legal = [each for each in SPLITTING if each.legality.admits(problem)]
    features = features_for(legal, H100, 0.0, 1e12)
    maker = FeatureMaker(features, legal)
    named, _ = maker.named(maker.of_one(problem, H100, np.arange(len(legal))))
    launched = [configuration_of(each, problem)["splitk_num"] for each in legal]
    assert named[list(features.named).index("splits")].tolist() == launched
    assert min(launched) > 1


def test_k_is_split_only_into_whole_steps():
    def is_split(k, batch=1):
        return any(each.legality.admits(Problem(64, 512, k, batch)) for each in SPLITTING)

    assert [k for k in range(440, 712, 8) if is_split(k)] == [512, 576, 640, 704]
    assert not is_split(4096, batch=2)


def check_some(run, instances, expected, seed=0):
    """A sample of the instances, of which the library must have a good part."""
    ran = 0
    for instance in thinned(instances, 24, seed):
        with suppress(UnavailableError):
            assert torch.equal(run(instance), expected), instance
            ran += 1
    assert ran >= 6


def of_the_library(a, b):
    return [each for each in gemmpick.candidates(a, b) if each.family == "cublaslt"]


def check_all(a, b):
    expected = exact(a, b)

    def into_a_slice(instance):
        memory = torch.full((*expected.shape[:-1], b.shape[-1] + 24), 7, dtype=a.dtype).cuda()
        gemmpick.matmul(a, b, out=memory[..., 8:-16], instance=instance)
        assert (memory[..., :8] == 7).all() and (memory[..., -16:] == 7).all(), instance
        return memory[..., 8:-16]

    check_some(into_a_slice, of_the_library(a, b), expected, seed=a.shape[-1])


@pytest.mark.gpu
@needs_library
@pytest.mark.parametrize(("layout", "k"), [("rc", 512), ("rc", 64 * 129), ("cr", 64 * 41)])
def test_split_kernels_sum_all_of_k_and_add_a_bias_once(layout, k):
    """129 and 41 steps divide evenly among no number of splits."""
    (a, b), bias = operands(72, 264, k, layout), matrix(1, 264)[0]
    problem = Problem(72, 264, k, layout=layout, dtype="float16", bias=True)
    legal = [each for each in SPLITTING if each.legality.admits(problem)]
    check_some(lambda x: gemmpick.matmul(a, b, instance=x), legal, exact(a, b))
    check_some(lambda x: gemmpick.linear(a, b.t(), bias, instance=x), legal, exact(a, b, bias))


@pytest.mark.gpu
@needs_library
def test_fp8_kernels_read_both_scales_anew_on_each_call():
    a, b = operands(200, 528, 400, dtype=FP8)
    product = a.double() @ b.double()
    pairs = [[torch.tensor(x, device="cuda") for x in xs] for xs in ((2.0, 0.125), (0.5, 4.0))]

    def with_each_pair(instance):
        options = {"out_dtype": torch.float16, "instance": instance}
        return torch.stack([gemmpick.scaled_mm(a, b, *pair, **options) for pair in pairs])

    check_some(with_each_pair, of_the_library(a, b), torch.stack([product / 4, product * 2]).half())


@pytest.mark.gpu
@needs_library
def test_the_baseline_is_the_kernel_that_torch_launches():
    gpu, device = describe(0), torch.device("cuda")
    for problem in (
        Problem(77, 4096, 4096),
        Problem(16, 512, 16384),
        Problem(200, 512, 16384, bias=True),
        Problem(1000, 2056, 1544, layout="cr", dtype="float16"),
        Problem(200, 264, 72, 9, "rr"),
        Problem(300, 4096, 4096, dtype="float8_e4m3fn", variant=Variant("tensor", "bfloat16")),
    ):
        [given] = SPACE.trial(problem, 1, device).sets
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            SPACE.plan(VENDOR, problem, gpu).runner(gpu)(given)
            torch.cuda.synchronize()
        names = " ".join(event.name for event in profile.events())
        launched = re.search(r"nvjet_\w+?_(\d+x\d+)_\d+x\d+_(\d+x\d+)_\w+", names)
        baseline = SPACE.baseline(problem)
        assert bool(launched) == (baseline.family == "cublaslt"), (problem, baseline, names)
        if launched:
            named = "{block_n}x{block_m} {cluster_n}x{cluster_m}".format(**baseline.params)
            found = " ".join(launched.groups()), "splitK" in launched[0]
            assert found == (named, "split_k" in baseline.params), (problem, launched[0])


@pytest.mark.gpu
@needs_library
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [8, 1544])
def test_each_layout_with_padded_rows(layout, k):
    check_all(matrix(1000, k, layout[0], pad=8), matrix(k, 520, layout[1], pad=24))


@pytest.mark.gpu
@needs_library
@pytest.mark.parametrize("shared", ["neither", "a", "b"])
def test_batches(shared):
    a = matrix(200, 72, "c", batch=() if shared == "a" else (9,))
    check_all(a, matrix(72, 264, "r", batch=() if shared == "b" else (9,)))


@pytest.mark.gpu
@needs_library
def test_the_library_can_start_during_a_capture():
    import_module("gemmpick.kernels.backends.cublaslt").handle.cache_clear()
    a, b = operands(608, 528, 80)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = gemmpick.matmul(a, b, instance=NAME)
    graph.replay()
    assert torch.equal(out, exact(a, b))


@pytest.mark.gpu
@needs_library
def test_threads_keep_their_own_bias():
    a, b = operands(600, 520, 72)

    def wrong_results(_):
        bias = matrix(1, 520)[0]
        results = [gemmpick.linear(a, b.t(), bias, instance=NAME) for _ in range(300)]
        return (torch.stack(results) != exact(a, b, bias)).sum().item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(wrong_results, range(4))) == [0] * 4


def test_a_named_kernel_runs_sizes_and_layouts_on_which_it_is_not_worth_timing():
    name, problem = "cublaslt_144x128x64_c2x1_o3", Problem(80, 72, 64, layout="cr")
    [listed] = (each for each in SPACE.instances() if each.name == name)
    assert SPACE.instance_named(name).legality.admits(problem)
    assert not listed.legality.admits(problem)


@pytest.mark.parametrize(
    ("k", "splits", "is_right"),
    [
        *((k, 16, False) for k in (2056, 4104, 8200)),
        (5249, 2, False),
        *((k, 16, True) for k in (520, 1000, 4128, 4160, 5249)),
        *((4104, splits, True) for splits in (1, 2, 8)),
    ],
)
def test_torchs_kernel_is_not_legal_where_a_card_showed_it_to_be_wrong(
    k, splits, is_right, monkeypatch
):
    names = "TILE_128x128", "SHAPE_1x1x1", "STAGES_64xAUTO"
    first = dict(zip(("tile_id", "cluster_shape_id", "stages_id"), names, strict=True))
    first |= {"id": 66, "custom_option": 3, "splitk_num": splits}
    monkeypatch.setattr(cublaslt_plan, "first_choice", lambda *_: first)
    problem = Problem(512, 520, k, layout="cr")
    assert SPACE.baseline(problem).legality.admits(problem) == is_right


@pytest.mark.gpu
@needs_library
def test_a_product_that_torch_may_split_wrongly_is_right():
    a, b = (matrix(*sides, "r").clamp(-1, 1) for sides in ((256, 256008), (256008, 1024)))
    a[:, :-64] = 0  # so that the sums are exact, and depend on the last terms
    assert torch.equal(gemmpick.matmul(a, b), exact(a[:, -64:], b[-64:]))
