"""The samplers through NumPy and through torch, which share their arguments and their results."""

import itertools
import pickle
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ksubset
import ksubset.torch as kt
from conftest import needs_gpu
from ksubset import _native

DESIGNS = list(_native.sampling.designs)
EXACT = ["poisson", "systematic", "pivotal", "conditional_poisson"]
BY_WEIGHT = [*EXACT, "multinomial", "successive", "priority"]
UNBIASED = [*BY_WEIGHT, "uniform", "uniform_replace"]
WEIGHTS = np.array([1, 2.5, 0.7, 4, 3, 1.5, 2, 5, 0.9, 30])

# A mean lies this many standard errors from its expectation 6 times in ten million, so the few
# hundred such checks here would fail together for under 1 seed in 3,000.
MOST_SCORE = 5


class OnTorch:
    """ksubset.torch, taking and giving NumPy arrays."""

    def __init__(self, device):
        self.device = device

    def __getattr__(self, name):
        return self._wrapped(getattr(kt, name))

    def _wrapped(self, function):
        def call(*args, **options):
            options = {"dim" if key == "axis" else key: self._in(v) for key, v in options.items()}
            return self._out(function(*map(self._in, args), **options))

        return call

    def _in(self, value):
        is_array = isinstance(value, np.ndarray | list)
        return torch.tensor(np.array(value), device=self.device) if is_array else value

    def _out(self, value):
        if isinstance(value, kt.Sampler):
            value.draw = self._wrapped(value.draw)
        if isinstance(value, kt.Sample):
            return ksubset.Sample(*map(self._out, value), value.design, value.axis)
        if isinstance(value, tuple):
            return value._make(map(self._out, value))
        return value.cpu().numpy() if isinstance(value, torch.Tensor) else value


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=needs_gpu)])
def ks(request):
    return ksubset if request.param == "numpy" else OnTorch(request.param)


@pytest.fixture(params=["numpy", "cpu"])
def raising(request):
    """The front ends that can raise for what the data holds."""
    return ksubset if request.param == "numpy" else OnTorch(request.param)


def copies(w, rows):
    return np.broadcast_to(w, (rows, len(w)))


def frequencies(index, n):
    return np.bincount(index[index >= 0], minlength=n) / len(index)


def worst_score(seen, chance, draws):
    return np.max(np.abs(seen - chance) / np.sqrt(chance * (1 - chance) / draws + 1e-20))


def mean_score(differences):
    return abs(differences.mean()) / differences.std() * np.sqrt(len(differences))


def assert_same(ours, theirs):
    """Apart from padding."""
    drawn = theirs.index >= 0
    for mine, other in zip(ours, theirs, strict=True):
        assert_allclose(mine[ours.index >= 0], other[drawn], rtol=1e-12)


@pytest.mark.parametrize("design", EXACT)
def test_a_large_weight_is_capped_and_the_rest_shared_out(ks, design):
    assert_allclose(ks.inclusion_probabilities([100, 1, 1], 2), [1, 0.5, 0.5])
    drawn = ks.sample(copies([100, 1, 1], 4000), 2, design=design, seed=0)
    assert worst_score(frequencies(drawn.index, 3), np.array([1, 0.5, 0.5]), 4000) < MOST_SCORE


def test_capping_takes_several_rounds(ks):
    w = np.arange(1, 21)
    assert_allclose(ks.inclusion_probabilities(w, 12), np.minimum(w / 17, 1), rtol=1e-14)


def test_epsilon_is_mixed_in_before_capping(ks):
    p = 0.8 * np.array([0, 0.25, 0.75]) + 0.2 / 3
    expected = [*(p[:2] / p[:2].sum()), 1]
    assert_allclose(ks.inclusion_probabilities([0, 1, 3], 2, epsilon=0.2), expected)
    drawn = ks.sample(copies([0, 1, 3], 50), 2, epsilon=0.2, seed=0)
    assert_allclose(drawn.probability, np.take(expected, drawn.index))


@pytest.mark.parametrize("design", [*BY_WEIGHT, "topk"])
def test_zero_weights_are_never_drawn(ks, design):
    assert ks.sample(copies([1, 1, 1, 1, 0, 0], 2000), 2, design=design, seed=0).index.max() < 4
    w = np.zeros(151_936, np.float16)
    w[70_001] = 6e-8
    drawn = ks.sample(copies(w, 3), 1, design=design, seed=0)
    assert drawn.index[drawn.index >= 0].tolist() == [70_001] * 3
    assert drawn.scale.dtype == np.float32


def test_more_equal_weights_than_float32_can_count(ks):
    n = 2**24 + 1
    drawn = ks.sample(np.ones(n, np.float32), 1000, seed=0)
    assert set(np.diff(drawn.index)) <= {n // 1000, n // 1000 + 1}
    assert_allclose(drawn.scale, np.full(1000, n / 1000))


@pytest.mark.parametrize("size", [np.float32(3e38), 1e308, np.float32(1e-45), 5e-324])
def test_extreme_equal_weights_are_uniform(ks, size):
    w = np.full(3, size)
    assert_allclose(ks.inclusion_probabilities(w, 2), 2 / 3)
    for design in BY_WEIGHT:
        seen = frequencies(ks.sample(copies(w, 3000), 1, design=design, seed=0).index, 3)
        assert worst_score(seen, 1 / 3, 3000) < MOST_SCORE


@pytest.mark.parametrize("n", [1000, 5000])
def test_conditional_poisson_of_half_the_items(ks, n):
    w = np.random.default_rng(0).uniform(0.1, 1.1, n)
    drawn = ks.sample(w, n // 2, design="conditional_poisson", seed=0)
    assert len(set(drawn.index)) == n // 2
    assert_allclose(drawn.probability, ks.inclusion_probabilities(w, n // 2)[drawn.index])
    joint = ks.joint_probabilities(w[:1000], 500)
    assert_allclose(joint.sum(1), 500 * joint.diagonal(), rtol=1e-8)


def test_joint_probabilities_of_tilles_example(ks):
    pi = [0.07, 0.17, 0.41, 0.61, 0.83, 0.91]
    upper = [49, 130, 215, 447, 559, 324, 537, 1113, 1377, 1407, 2888, 3452, 4691, 5351, 7461]
    joint = ks.joint_probabilities(pi, 3)
    assert_allclose(joint[np.triu_indices(6, 1)], np.array(upper) / 1e4, atol=6e-5)
    assert_allclose(joint.diagonal(), pi)
    assert_allclose(ks.joint_probabilities(pi, 3, items=[4, 1]), joint[np.ix_([4, 1], [4, 1])])


@pytest.mark.parametrize("design", UNBIASED)
def test_estimates_are_unbiased_and_a_wrong_one_would_show(ks, design):
    y = np.array([3, 4, 1, 9, 11, 2, 7, 8, 2, 60.0])
    drawn = ks.Sampler(WEIGHTS, 6, design=design).draw(40_000, seed=1)
    values = y[drawn.index]
    if design in ("multinomial", "uniform_replace"):
        estimate = ks.hansen_hurwitz(values, drawn.probability)
    elif design == "conditional_poisson":
        joint = ks.joint_probabilities(WEIGHTS, 6)[drawn.index[:, :, None], drawn.index[:, None]]
        estimate = ks.horvitz_thompson(values, drawn.probability, design=design, joint=joint)
    else:
        estimate = ks.horvitz_thompson(values, drawn.probability, design=design)
    assert_allclose(estimate.total, (drawn.scale * values).sum(1))
    assert mean_score(estimate.total - y.sum()) < MOST_SCORE
    assert mean_score(1.02 * estimate.total - y.sum()) > MOST_SCORE
    assert (estimate.method == "deville") == (design in ("systematic", "pivotal"))
    if estimate.method != "deville":
        squares = (estimate.total - y.sum()) ** 2
        assert mean_score(estimate.variance - squares) < MOST_SCORE
        assert mean_score(0.9 * estimate.variance - squares) > MOST_SCORE


def test_logits_give_each_subset_its_chance(ks):
    x = np.array([0.3, -1, 2, -np.inf, 0.5, 1])
    subsets = list(itertools.combinations(range(6), 3))
    chance = np.exp(x[subsets].sum(1))
    drawn = ks.sample_logits(copies(x, 20_000), 3, seed=0)
    seen = np.array([(drawn.index == subset).all(1).mean() for subset in subsets])
    assert worst_score(seen, chance / chance.sum(), 20_000) < MOST_SCORE
    assert_allclose(drawn.probability, ksubset.marginals(x, 3)[drawn.index], rtol=1e-8)


@pytest.mark.parametrize("design", DESIGNS)
def test_one_seed_is_one_sample_everywhere(design):
    w = np.random.default_rng(0).random((3, 500))
    for seed in 0, 2**64 - 1:
        expected = ksubset.sample(w, 20, design=design, seed=seed, threads=2)
        assert_same(OnTorch("cpu").sample(w, 20, design=design, seed=seed), expected)
    expected = ksubset.sample(copies(w[0], 3), 20, design=design, seed=5)
    for front in ksubset, OnTorch("cpu"):
        assert_same(front.Sampler(w[0], 20, design=design).draw(3, seed=5), expected)


def test_numpy_seeds():
    def draw(seed):
        return ksubset.sample(np.ones(1000), 20, design="pivotal", seed=seed).index.tolist()

    generator = np.random.default_rng(0)
    assert draw(generator) == draw(np.random.default_rng(0)) != draw(generator)
    assert draw(np.uint64(3)) == draw(3) != draw(4)
    assert draw(None) != draw(None)


def test_a_sampler_keeps_its_own_weights_and_can_be_pickled():
    w = WEIGHTS.copy()
    samplers = ksubset.Sampler(w, 4), kt.Sampler(torch.from_numpy(w), 4)
    w[:] = np.nan
    for sampler in (*samplers, *pickle.loads(pickle.dumps(samplers))):
        assert_array_equal(sampler.draw(seed=1).index, ksubset.sample(WEIGHTS, 4, seed=1).index)


def test_counts_from_a_ratio_a_share_or_a_list(ks):
    assert [ksubset.count_from_ratio(100, r) for r in (0.29, 0, 1)] == [29, 1, 100]
    assert ks.sample(np.ones(100), ratio=0.29).index.shape == (29,)
    assert ks.Sampler(np.ones(100), ratio=0.01, min_k=5).draw().index.shape == (5,)
    w = np.array([[1, 1, 1, 1], [0, 90, 1, 1], [5, 0, 4, 1]])
    assert ks.adaptive_count(w, 0.9).tolist() == [4, 1, 2]
    assert ks.adaptive_count(w.T, 0.9, min_k=2, axis=0).tolist() == [4, 2, 2]
    assert ks.Sampler(w[2], share=0.9, design="topk").draw().index.tolist() == [0, 2]
    expected = [[0, 1, 2], [1, -1, -1], [0, 2, -1]]
    for size in {"share": 0.9}, {"counts": [4, 1, 2]}:
        drawn = ks.sample(w, 3, design="topk", **size)
        assert drawn.index.tolist() == expected
        assert_array_equal(drawn.scale, drawn.index >= 0)
    assert (ks.sample(w, share=0.9).index >= 0).sum(1).tolist() == [4, 1, 2]


def test_axes_strides_and_types(ks):
    w = np.random.default_rng(0).integers(1, 99, (2, 3, 30, 4))
    expected = ks.sample(np.moveaxis(w, 2, -1).astype(float, order="C"), 5, seed=0)
    for dtype in np.int32, np.float16, np.float32:
        drawn = ks.sample(np.asfortranarray(w, dtype), 5, seed=0, axis=2)
        assert_array_equal(np.moveaxis(drawn.index, 2, -1), expected.index)
        assert drawn.probability.dtype == (np.float64 if dtype == np.int32 else np.float32)
    assert_allclose(ks.inclusion_probabilities(w, 5, axis=-2).sum(2), 5)
    assert ks.sample_logits(w, 2, axis=1).index.shape == (2, 2, 30, 4)
    assert (ks.sample(w, 2, scaled=False).scale == 1).all()


@pytest.mark.parametrize("design", DESIGNS)
def test_nothing_to_draw(ks, design):
    for shape, k in ((3, 5), 0), ((0, 5), 5), ((2, 0), 0), ((0,), 0), ((2, 0, 5), 5):
        assert ks.sample(np.ones(shape), k, design=design).index.shape == (*shape[:-1], k)
    assert ks.Sampler(np.ones(5), 5, design=design).draw(0).scale.shape == (0, 5)


def test_lenient_rows(ks):
    drawn = ks.sample([[0, 0, 0, 0], [0, 0, 0, 7], [1, np.nan, 1, 1]], 2, lenient=True)
    assert_array_equal(drawn.probability, [[0.5, 0.5], [1, 1], [np.nan, np.nan]])
    assert drawn.index.min() >= 0


@pytest.mark.parametrize(
    ("w", "k", "message"),
    [
        ([1, 10, 3, 0], 4, r"only 3\b"),
        ([1, -0.5, 3], 1, r"\[1\] is -0.5"),
        ([[1, 1], [1, np.inf]], 1, r"\[1, 1\] is inf"),
        ([np.nan, 1], 1, r"\[0\] is nan"),
    ],
)
def test_bad_weights_are_named(raising, w, k, message):
    for function in raising.sample, raising.inclusion_probabilities:
        with pytest.raises(ValueError, match=message):
            function(w, k)


@pytest.mark.parametrize("shape", [(4,), (1, 3), (3, 1), (2, 3), (2, 3, 4), (2, 3, 4, 2)])
def test_a_bad_value_is_named_by_the_callers_index(raising, shape):
    calls = [
        lambda w, axis: raising.sample(w, 1, axis=axis),
        lambda w, axis: raising.sample(w, share=0.5, axis=axis),
        lambda w, axis: raising.sample_logits(w, 1, axis=axis),
        lambda w, axis: raising.inclusion_probabilities(w, 1, axis=axis),
        lambda w, axis: raising.adaptive_count(w, 0.5, axis=axis),
    ]
    at = [size // 2 for size in shape]
    w = np.ones(shape)
    w[tuple(at)] = np.nan
    for call, axis in itertools.product(calls, range(len(shape))):
        with pytest.raises(ValueError, match=re.escape(f"{at} is nan")):
            call(w, axis)


@pytest.mark.parametrize(
    ("row", "alone", "in_matrix"),
    [
        ([1, -1234567.0], "weights[1] is -1.23457e+06, but", "weights[2, 1] is -1.23457e+06, but"),
        ([1e-300, np.inf], "weights[1] is inf, but", "weights[2, 1] is inf, but"),
        ([1, np.nan], "weights[1] is nan, but", "weights[2, 1] is nan, but"),
        ([1, 0], "only 1 of the 2 weights is positive", "only 1 of the 2 weights in row 2 is"),
        ([0, 0], "only 0 of the 2 weights are positive", "only 0 of the 2 weights in row 2 are"),
    ],
)
def test_a_bad_row_is_named(row, alone, in_matrix):
    for w, message in (row, alone), ([[1, 1], [1, 1], row], in_matrix):
        with pytest.raises(ValueError, match=re.escape(message)):
            ksubset.inclusion_probabilities(w, 2)


def test_bad_counts_are_named(raising):
    w = np.ones((2, 3, 2))
    w[1, 1:, 0] = 0
    for count, message in [
        (-1, "counts[1, 0] is -1, but must be at least 0"),
        (4, "counts[1, 0] is 4, but must be at most the row length, 3"),
        (2, "the count is 2, but only 1 of the 3 weights at [1, :, 0] is positive"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            raising.sample(w, counts=[[1, 1], [count, 1]], axis=1)
    with pytest.raises(ValueError, match="counts is -1, but must be at least 0"):
        raising.sample([1, 2, 3], counts=np.array(-1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "give the size"),
        ({"k": 11}, ValueError, "k is 11"),
        ({"k": -1, "design": "multinomial"}, ValueError, "k is -1"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"k": 2, "ratio": 0.5}, ValueError, "only one of"),
        ({"ratio": 50}, ValueError, "ratio is 50.0"),
        ({"share": np.nan}, ValueError, "share is nan"),
        ({"counts": [1, 2]}, ValueError, r"counts has shape \(2,\)"),
        ({"counts": [1.5]}, TypeError, "must hold integers"),
        ({"k": 2, "design": "best"}, ValueError, "one of topk, first"),
        ({"k": 2, "epsilon": 2}, ValueError, "epsilon is 2.0"),
        ({"k": 2, "seed": -1}, ValueError, "seed is -1"),
        ({"k": 2, "seed": 1.0}, TypeError, "seed must be an integer"),
        ({"k": 2, "axis": 1}, ValueError, "is 1, but must be from -1 to 0"),
    ],
)
def test_bad_arguments_are_named(ks, options, error, message):
    with pytest.raises(error, match=f"^sample: .*{message}"):
        ks.sample(WEIGHTS, **options)


def test_estimators_agree_with_r(ks):
    # From HTestimator, varest and varHT(method = 2) of R's sampling 2.9.
    estimate = ks.horvitz_thompson([3, 8, 4, 20], [0.1, 0.35, 0.6, 1], design="systematic")
    assert_allclose(estimate[:2], [79.5238095238095, 237.884734806786])
    joint = [[0.17, 0.0537, 0.1377], [0.0537, 0.61, 0.5351], [0.1377, 0.5351, 0.91]]
    estimate = ks.horvitz_thompson([[3, 8, 4], [6, 16, 8]], [0.17, 0.61, 0.91], joint=joint)
    assert_allclose(estimate.variance, [43.6470431299592, 4 * 43.6470431299592])
    assert estimate.method == "sen_yates_grundy"


def test_torchs_estimators_are_the_librarys_on_small_and_padded_samples(device):
    rows = [[], [0.5], [1], [1, 0.5], [1, 1], [0.2, 0.7], [0.2, np.nan], [0.3, 1, 0.5, 0.9]]
    p = np.array([[*row, *[0] * (4 - len(row))] for row in rows])
    y = np.where(p == 0, np.nan, np.random.default_rng(0).normal(size=p.shape))
    joint = 0.9 * p[:, :, None] * p[:, None] * (1 - np.eye(4))
    designs = [{"design": name} for name in ("pivotal", "poisson", "successive")]
    for options in *designs, {"joint": joint}, None:
        name = "hansen_hurwitz" if options is None else "horvitz_thompson"
        ours, theirs = (
            getattr(front, name)(y, p, **options or {}) for front in (OnTorch(device), ksubset)
        )
        assert ours.method == theirs.method
        assert_allclose(ours[:2], theirs[:2])


def test_estimators_refuse_what_would_mislead(ks):
    y, p = [1.0, 2], [0.5, 0.5]
    for options, message in [
        ({"design": "topk"}, "no estimate"),
        ({}, "Pass the Sample"),
        ({"design": "systematic", "joint": np.ones((2, 2))}, "every pair"),
        ({"design": "successive", "joint": np.ones((2, 2))}, "exact without joint"),
        ({"joint": np.ones((5, 5))}, "items=sample.index"),
    ]:
        with pytest.raises(ValueError, match=message):
            ks.horvitz_thompson(y, p, **options)
    with pytest.raises(ValueError, match=r"pass y\[sample.index\]"):
        ks.hansen_hurwitz([1.0, 2, 3], p)
    with pytest.raises(ValueError, match=r"probability\[1, 0\] is 2"):
        ksubset.horvitz_thompson(y, [p, [2, 2]], design="poisson")
