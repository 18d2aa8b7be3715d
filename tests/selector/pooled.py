"""A selector with a pooled family, whose model has the real features and seeded weights."""

from itertools import pairwise

import numpy as np

from gemmpick.core.features import MODES
from gemmpick.kernels.dense.features import features_for
from gemmpick.kernels.dense.sampling import sample
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.model import Costs, Forest, Model, Network, Shortlist
from gemmpick.selector.pairs import FeatureMaker
from gemmpick.selector.predictor import logarithms


def pooled_file(instances, trees=24, depth=3, widths=(16, 8)):
    """cuBLASLt's instances share rates. Each term, split and weight has a say in the picks."""
    rng, count = np.random.default_rng(0), len(instances)
    features = features_for(instances, H100, 0.02, 1e12)
    problems = sample(40, 0, ["bfloat16", "float16", "float8_e4m3fn"])
    maker = FeatureMaker(features, instances)
    [(_, pairs), *_] = maker.of_many(problems, H100, rng.random((40, count)) < 50 / count)
    terms, (named, _) = maker.terms(pairs), maker.named(pairs)

    keys = [len(x.settings) if x.family == "cublaslt" else x.name for x in instances]
    groups = np.unique(list(map(str, keys)), return_inverse=True)[1].astype("<u2")
    group_count = int(groups.max()) + 1
    usual = np.quantile(terms.counts / terms.floor, 0.9, axis=1) + 1
    rates = rng.uniform(0.09, 0.11, (3 * group_count, len(usual))) / usual
    rows = rng.integers(len(rates), size=(group_count, MODES), dtype="<i4")
    scales = rng.uniform(0.99, 1.01, count).astype("f")
    model = Model(
        H100.name,
        tuple(dict.fromkeys(kind for x in instances for kind in x.legality.kinds or ())),
        tuple(x.name for x in instances),
        features,
        Costs(rates.astype("f"), rows, scales, groups),
        _forest(rng, named, trees, depth),
        _network(rng, named, widths, group_count),
        Shortlist(screening_trees=max(trees // 10, 6)),
        1.0,
        0.04,
        True,
    )
    return SelectorFile.plain(H100, instances, range(count))._replace(models=(model,))


def _forest(rng, named, trees, depth):
    size = 2 ** (depth + 1) - 1
    left = np.tile(np.where(np.arange(size) < size // 2, np.arange(size) + 1, 0), 2 * trees)
    feature = rng.integers(len(named), size=len(left)) * (left > 0)
    thresholds = named[feature, rng.integers(named.shape[1], size=len(left))]
    value = np.where(left, thresholds, rng.normal(0, 0.1 / trees**0.5, len(left)))
    roots = np.arange(2 * trees, dtype="<i4").reshape(2, -1) * size
    return Forest(roots, feature.astype("<u2"), value.astype("f"), left.astype("<u2"))


def _network(rng, named, widths, groups):
    inputs, sizes = logarithms(named), [len(named), *widths, 1]
    shapes = list(pairwise(sizes))
    weights = [rng.normal(0, shape[0] ** -0.5, shape).astype("f") for shape in shapes]
    biases = [
        rng.normal(0, 0.1, (1 if layer else groups, width)).astype("f")
        for layer, width in enumerate(sizes[1:])
    ]
    return Network(inputs.mean(0), inputs.std(0) + np.float32(0.5), weights, biases, 0.4)
