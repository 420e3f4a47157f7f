"""Stratified samples and their estimates, in NumPy and in torch."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ksubset
import ksubset.torch as kt
from ksubset import _native
from ksubset._core import arrays
from tables import population

DESIGNS = _native.sampling.designs
UNBIASED = [name for name, traits in DESIGNS.items() if traits["unbiased"]]
TABLE = population()
W, Y = TABLE["size"].to_numpy(), TABLE["y"].to_numpy()
GROUP = TABLE["region"].str[1:].astype(int).to_numpy()


def counts_of(weights, k, **options):
    """For a list of each stratum's weights."""
    labels = np.repeat(np.arange(len(weights)), [len(own) for own in weights])
    drawn = ksubset.sample(np.concatenate(weights), k, strata=labels, seed=0, **options)
    return np.bincount(drawn.stratum, minlength=len(weights)).tolist()


@pytest.mark.parametrize("design", [name for name in DESIGNS if name != "poisson"])
@pytest.mark.parametrize(
    ("weights", "k", "expected"),
    [
        ([[5.6] * 20, [2.7] * 20, [1.7] * 20], 20, [11, 6, 3]),  # quotas 11.2, 5.4 and 3.4
        ([[0.1] * 10, [0.25] * 4, [0.2] * 5], 10, [4, 3, 3]),
        ([[1] * 50, [1e-9] * 9, [3] * 50], 14, [3, 2, 9]),
        ([[1e6] * 3, [1] * 20, [2] * 20], 12, [3, 3, 6]),
        ([[7], [0, 0, 0], [1] * 9], 4, [1, 0, 3]),
        ([[1e308] * 9, [5e307] * 9, [5e-324] * 9], 11, [6, 3, 2]),
        ([[1e308] * 3, [5e-324] * 9], 12, [3, 9]),
        ([[1e-320] * 9, [2e-320] * 9], 9, [3, 6]),
    ],
)
def test_the_size_is_shared_by_weight(weights, k, expected, design):
    assert counts_of(weights, k, design=design) == expected


def test_counts_epsilon_and_replacement():
    weights = [[1] * 9, [0, 0, 0], [5], [1, 0, 2]]
    assert counts_of(weights, None, counts=3) == [3, 0, 1, 2]
    assert counts_of(weights, None, counts={0: 5, 1: 1, 2: 0, 3: 1, 9: 9}) == [5, 0, 0, 1]
    assert counts_of(weights, None, counts=pd.Series([1, 1, 1, 4], [3, 2, 1, 0])) == [4, 0, 1, 1]
    assert counts_of(weights, None, ratio=0.5, epsilon=0.01) == [3, 2, 1, 2]
    assert counts_of(weights, 34, design="multinomial") == [18, 0, 10, 6]


@pytest.mark.parametrize("design", ["systematic", "pivotal", "conditional_poisson", "poisson"])
@pytest.mark.parametrize("strata", [3, 700])
def test_probabilities_are_each_stratums_own(strata, design):
    labels = np.random.default_rng(1).integers(strata, size=len(W))
    drawn = ksubset.sample(W, counts=3, strata=labels, design=design, seed=2)
    pi = np.zeros_like(W)
    for own in (labels == h for h in np.unique(labels)):
        pi[own] = ksubset.inclusion_probabilities(W[own], min(3, own.sum()))
    assert (np.diff(drawn.index) > 0).all()
    assert_array_equal(drawn.stratum, labels[drawn.index])
    assert_allclose(drawn.probability, pi[drawn.index], rtol=1e-14)
    assert_allclose(drawn.scale * drawn.probability, 1)


def coverage(size, y, labels, k, design):
    """Of a total's, a mean's and a ratio's intervals. The share has a deviation of 0.5%."""
    random, covered = np.random.default_rng(0), []
    for seed in range(2000):
        if seed % 10 == 0 and design in ("systematic", "pivotal") and len(size) == len(W):
            order = random.permutation(len(size))
            size, y, labels = size[order], y[order], labels[order]
        drawn = ksubset.sample(size, k, strata=labels, design=design, seed=seed)
        top, bottom = y[drawn.index], size[drawn.index] ** 0.5
        estimates = {
            y.sum(): ksubset.horvitz_thompson(top, drawn),
            y.mean(): ksubset.estimate_mean(top, drawn),
            y.sum() / (size**0.5).sum(): ksubset.estimate_ratio(top, bottom, drawn),
        }
        covered.append(
            [np.searchsorted(own.interval(), truth) == 1 for truth, own in estimates.items()]
        )
    return np.mean(covered, 0)


@pytest.mark.parametrize("design", UNBIASED)
def test_intervals_cover(design):
    assert_allclose(coverage(W, Y, GROUP, 400, design), 0.95, atol=0.02)


def test_equal_strata_draw_independently():
    """With one stream for all, they would all draw the same places."""
    size, y = np.tile(W[:200], 20), np.tile(Y[:200], 20)
    assert coverage(size, y, np.arange(4000) // 200, 200, "multinomial")[0] == pytest.approx(
        0.95, abs=0.02
    )
    drawn = ksubset.sample(size, 200, strata=np.arange(4000) // 200, seed=0)
    assert len(np.unique(drawn.index.reshape(20, 10) % 200, axis=0)) > 15


@pytest.mark.parametrize("design", UNBIASED)
def test_estimates_add_over_strata_and_torch_agrees(design, device):
    drawn = pickle.loads(pickle.dumps(ksubset.sample(W, 100, strata=GROUP, design=design, seed=1)))
    y, x = np.stack([Y, W * Y])[:, drawn.index], W[drawn.index] + 1

    def by_parts(values):
        parts = (drawn.stratum == h for h in np.unique(drawn.stratum))
        return sum(
            np.array(
                ksubset.horvitz_thompson(values[..., own], drawn.probability[own], design=design)[
                    :2
                ]
            )
            for own in parts
        )

    ratio = by_parts(y)[0] / by_parts(x)[0]
    expected = by_parts(y), [ratio, by_parts(y - ratio[:, None] * x)[1] / by_parts(x)[0] ** 2]
    stored = {"design": design, "strata": drawn.stratum.astype(str)}
    assert_allclose(ksubset.horvitz_thompson(y, drawn.probability, **stored)[:2], expected[0])
    assert_allclose(
        [ksubset.horvitz_thompson(y, drawn)[:2], ksubset.estimate_ratio(y, x, drawn)[:2]], expected
    )

    w, labels, values = (torch.tensor(column, device=device) for column in (W, GROUP, Y))
    own = kt.sample(w, 100, strata=labels, design=design, seed=1)
    assert own.index[own.index >= 0].tolist() == drawn.index.tolist()
    top, bottom = torch.stack([values, w * values])[:, own.index], w[own.index] + 1
    found = kt.horvitz_thompson(top, own), kt.estimate_ratio(top, bottom, own)
    assert_allclose([torch.stack(x[:2]).cpu() for x in found], expected)
    means = kt.estimate_mean(top, own).interval(0.9), ksubset.estimate_mean(y, drawn).interval(0.9)
    assert_allclose(torch.stack(means[0]).cpu(), means[1])


@pytest.mark.parametrize("front", [(ksubset, np.array), (kt, torch.tensor)], ids=["numpy", "torch"])
def test_a_stratum_with_one_uncertain_draw_errs_on_the_high_side(front):
    ks, array = front
    options = {"design": "systematic", "strata": array([0, 0, 1, 1])}
    found = ks.horvitz_thompson(array([100.0, 1, 1, 2]), array([1, 0.25, 0.5, 0.5]), **options)
    assert (float(found.value), float(found.variance)) == pytest.approx((110, 0.75 * 16 + 2))
    assert [*map(float, found.interval())] == pytest.approx(
        [110 - 1.959964 * 14**0.5, 110 + 1.959964 * 14**0.5]
    )
    with pytest.raises(ValueError, match="level is 95"):
        found.interval(95)


def test_a_compiled_graph_keeps_the_strata_and_estimates_have_gradients():
    torch.compiler.reset()
    w, labels, y = torch.tensor(W), torch.tensor(GROUP), torch.tensor(Y, requires_grad=True)

    def job(y):
        drawn = kt.sample(w, 60, strata=labels, seed=1)
        return drawn, kt.estimate_mean(y[drawn.index], drawn).interval()

    drawn, ends = torch.compile(job, backend="aot_eager", fullgraph=True)(y)
    assert torch.equal(drawn.stratum, labels[drawn.index])
    torch.testing.assert_close(ends, job(y)[1])
    values = y[drawn.index].detach().requires_grad_()
    assert torch.autograd.gradcheck(lambda v: kt.estimate_mean(v, drawn)[:2], values)
    assert kt.sample(w, counts=2, strata=labels > 5).stratum.sum() == 2


COLUMNS = {
    "list": list,
    "numpy": np.array,
    "pandas": pd.Series,
    "nullable": lambda x: pd.Series(x).convert_dtypes(),
    "pandas on arrow": lambda x: pd.Series(x).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunks": lambda x: pa.chunked_array([pa.array(x)]),
}
LABELS = {
    "category": lambda x: pd.Series(x, dtype="category"),
    "index": pd.Index,
    "enum": lambda x: pl.Series([own and str(own) for own in x]).cast(pl.Categorical),
    "dictionary": lambda x: pa.array(x).dictionary_encode(),
    "two chunks": lambda x: pa.chunked_array([pa.array(x)[:7], pa.array(x)[7:]]),
}


@pytest.mark.parametrize("kind", [*COLUMNS, *LABELS])
@pytest.mark.parametrize("spell", [lambda h: 10**12 * (h - 5) - 1, lambda h: h + 0.5, "g{}".format])
def test_any_column_of_labels_gives_one_sample(kind, spell):
    column, labels = (COLUMNS | LABELS)[kind], [spell(h) for h in GROUP.tolist()]
    drawn = ksubset.sample(W, 50, strata=column(labels), seed=1)
    assert_array_equal(
        drawn.index, ksubset.sample(W, 50, strata=GROUP.astype(np.int8), seed=1).index
    )
    assert [*map(str, drawn.stratum.tolist())] == [str(labels[i]) for i in drawn.index]
    labels[17] = None
    with pytest.raises(ValueError, match=r"strata\[17\] is missing"):
        ksubset.sample(W, 50, strata=column(labels))


@pytest.mark.parametrize("kind", COLUMNS)
def test_any_column_of_weights_is_read_in_place(kind):
    weights = W.tolist()
    column = COLUMNS[kind](weights)
    assert_array_equal(ksubset.sample(column, 9, seed=1).index, ksubset.sample(W, 9, seed=1).index)
    assert np.shares_memory(arrays.floats("", "", column), arrays.floats("", "", column)) == (
        kind != "list"
    )
    weights[17] = None
    for call in (
        lambda w: ksubset.sample(w, 30),
        lambda w: ksubset.sample(w, 30, strata=GROUP),
        lambda w: ksubset.Reservoir(3).update(w),
        lambda w: kt.WeightedSampler(w, 3),
    ):
        with pytest.raises(ValueError, match=r"\[17\] is (nan|missing)"):
            call(COLUMNS[kind](weights))


def test_decimals_and_labels_of_several_parts():
    decimals = [Decimal(int(100 * w)) / 100 for w in W]
    expected = ksubset.sample(np.array(decimals, float), 50, strata=GROUP, seed=1)
    variance = ksubset.estimate_mean(Y[expected.index], expected).variance
    for labels in (
        pd.MultiIndex.from_arrays([GROUP // 3, GROUP % 3]),
        pl.DataFrame({"a": GROUP // 3, "b": GROUP % 3}).to_struct(),
        pl.Series([Decimal(h) for h in GROUP.tolist()]),
        pa.array(TABLE["region"].tolist(), pa.string_view()),
    ):
        drawn = ksubset.sample(pa.array(decimals), 50, strata=labels, seed=1)
        assert ksubset.estimate_mean(Y[drawn.index], drawn).variance == pytest.approx(variance)


@pytest.mark.parametrize("front", [(ksubset, np.array), (kt, torch.tensor)], ids=["numpy", "torch"])
def test_the_mean_of_a_group_with_one_uncertain_item_has_no_variance(front):
    ks, array = front
    inside = array([[1.0, 0, 0], [0, 0, 1]])
    found = ks.estimate_ratio(7 * inside, inside, array([0.5, 0.5, 1]), design="poisson")
    assert_allclose(np.array([*map(np.asarray, found[:2])]), [[7, 7], [np.nan, 0]])


def test_pandas_columns_are_paired_by_label():
    table = TABLE.set_index("name")
    drawn = ksubset.sample(table["size"], 50, strata=table["region"][::-1], seed=1)
    rows = table.loc[drawn.labels]
    assert_array_equal(drawn.stratum, rows["region"])
    expected = ksubset.estimate_ratio(rows["y"].to_numpy(), rows["size"].to_numpy(), drawn)
    assert ksubset.estimate_ratio(rows["y"][::-1], rows["size"].sort_values(), drawn) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 23}, "k is 23, but must be at least 24"),
        ({"w": W * (W > 3), "k": 2000}, r"k is 2000, but only \d+ of the items can be drawn"),
        ({"w": np.where(np.arange(3000) == 2999, -1, W)}, r"weights\[2999\] is -1"),
        (
            {"w": np.where(np.arange(3000) == 5, np.inf, W), "design": "priority"},
            r"weights\[5\] is inf",
        ),
        ({"strata": GROUP[1:]}, "strata has 2999 rows, but w has 3000"),
        ({"strata": "region"}, "the column itself"),
        ({"w": W.reshape(2, -1)}, "must be a vector"),
        ({"counts": 2}, "neither k nor ratio"),
        ({"k": None, "counts": {0: 1}}, r"no entry for the stratum \d+"),
        ({"k": None, "counts": [2] * 12}, "an integer or a mapping"),
        ({"ids": np.arange(3000)}, "ids are for the design 'priority'"),
        ({"lenient": True}, "lenient"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ksubset.sample(**{"w": W, "k": 50, "strata": GROUP, **options})
