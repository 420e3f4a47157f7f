"""Estimates from a Sample, which knows its design, in NumPy and in torch."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import ksubset
import ksubset.torch as kt
from ksubset import _native

UNBIASED = [name for name, traits in _native.sampling.designs.items() if traits["unbiased"]]
WEIGHTS = np.array([1, 2.5, 0.7, 4, 3, 1.5, 2, 5, 0.9, 30])
Y = np.array([3, 4, 1, 9, 11, 2, 7, 8, 2, 60.0])


@pytest.fixture(params=["numpy", "torch"])
def front(request):
    """A package, and what makes its arrays."""
    return (ksubset, np.asarray) if request.param == "numpy" else (kt, torch.as_tensor)


@pytest.mark.parametrize("design", [name for name in UNBIASED if name != "poisson"])
def test_fifty_of_a_thousand_ones_add_up_to_a_thousand(front, design):
    ks, array = front
    y = array(np.ones(1000))
    for drawn in (
        ks.sample(y, 50, design=design, seed=1),
        ks.Sampler(y, 50, design=design).draw(seed=1),
    ):
        assert drawn.design == design
        total = float(ks.horvitz_thompson(y[drawn.index], drawn).total)
        assert total == pytest.approx(
            1000, rel=0.4 if design in ("successive", "priority") else 1e-12
        )
        assert total == pytest.approx(float(drawn.scale.sum()))
        named = ks.horvitz_thompson(y[drawn.index], probability=drawn.probability, design=design)
        assert float(named.total) == total


# Over 4,000 draws the share has a standard deviation of 0.35%.
@pytest.mark.parametrize("design", UNBIASED)
def test_intervals_cover_a_skewed_total(design):
    random = np.random.default_rng(0)
    size = random.lognormal(0, 0.8, 2000)
    y = size * random.normal(1, 0.2, 2000)
    covered = []
    for _ in range(8):
        order = random.permuted(np.broadcast_to(np.arange(2000), (500, 2000)), axis=1)
        drawn = ksubset.sample(size[order], 200, design=design, seed=random)
        values = np.take_along_axis(y[order], drawn.index, 1)
        estimate = ksubset.horvitz_thompson(values, drawn)
        covered.append(abs(estimate.total - y.sum()) < 1.96 * estimate.standard_error)
    assert 0.93 < np.mean(covered) < 0.97
    on_torch = kt.Sample(*map(torch.as_tensor, drawn), design)
    assert_allclose(kt.horvitz_thompson(torch.as_tensor(values), on_torch)[:2], estimate[:2])


def test_what_leaves_the_formula_open_or_contradicts_it_is_refused(front):
    ks, array = front
    drawn = ks.sample(array(WEIGHTS), 4, design="multinomial", seed=0)
    values = array(Y)[drawn.index]
    for bare in drawn.probability, ks.Sample(*drawn):
        with pytest.raises(ValueError, match=r"Pass the Sample .*, or design=, or joint="):
            ks.horvitz_thompson(values, bare)
    with pytest.raises(ValueError, match="'poisson', but the sample was drawn by 'multinomial'"):
        ks.horvitz_thompson(values, drawn, design="poisson")
    with pytest.raises(ValueError, match="exact without joint"):
        ks.horvitz_thompson(values, drawn, joint=array(np.ones((4, 4))))
    with pytest.raises(TypeError, match="either sample or probability"):
        ks.horvitz_thompson(values)
    with pytest.raises(ValueError, match="without replacement; use horvitz_thompson"):
        ks.hansen_hurwitz(values, ks.sample(array(WEIGHTS), 4))
    for design in "topk", "first":
        with pytest.raises(ValueError, match="no estimate"):
            ks.horvitz_thompson(values, ks.sample(array(WEIGHTS), 4, design=design))


def test_joint_goes_with_a_sample(front):
    ks, array = front
    w = array(WEIGHTS)
    drawn = ks.sample_logits(array(np.zeros(10)), 4, seed=0)
    assert drawn.design == "conditional_poisson"
    values = array(Y)[drawn.index]
    joint = ks.joint_probabilities(w, 4, design="uniform", items=drawn.index)
    estimate = ks.horvitz_thompson(values, drawn, joint=joint)
    assert estimate.method == "sen_yates_grundy"
    assert_allclose(estimate.variance, 100 * (1 - 0.4) * np.var(Y[drawn.index], ddof=1) / 4)

    drawn = ks.Sample(array([1, 3]), array([0.5, 0.25]), array([2.0, 4]), "poisson")
    joint = array([[0.5, 0.125], [0.125, 0.25]])
    assert ks.horvitz_thompson(array([1.0, 1]), drawn, joint=joint).variance == 0.5 * 4 + 0.75 * 16


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("k", "design", "message"),
    [(4, "poisson", "drawn independently"), (5, "conditional_poisson", "same weights, k")],
)
def test_a_joint_of_another_design_gives_no_variance(dtype, k, design, message):
    w = WEIGHTS.astype(dtype)
    drawn = ksubset.sample(w, 4, design="conditional_poisson", seed=0)
    joint = ksubset.joint_probabilities(w, k, design=design, items=drawn.index)
    with pytest.raises(ValueError, match=message):
        ksubset.horvitz_thompson(Y[drawn.index], drawn.probability, joint=joint)
    values, p, joint = map(torch.as_tensor, (Y[drawn.index], drawn.probability, joint))
    assert kt.horvitz_thompson(values, p, joint=joint).variance.isnan()


def test_samples_lie_along_the_axis_that_they_were_drawn_along(front):
    ks, array = front
    w = np.random.default_rng(0).uniform(1, 2, (20, 3))
    drawn = ks.sample(array(w), 3, seed=0, **{"axis" if ks is ksubset else "dim": 0})
    values = np.take_along_axis(w, np.asarray(drawn.index), 0)
    assert_allclose(ks.horvitz_thompson(array(values), drawn).total, w.sum(0))


@pytest.mark.parametrize(
    "clone",
    [
        copy.copy,
        copy.deepcopy,
        lambda drawn: pickle.loads(pickle.dumps(drawn)),
        lambda drawn: drawn._replace(scale=drawn.scale * 1),
    ],
)
def test_a_copy_unpacks_into_three_and_keeps_the_rest(front, clone):
    ks, array = front
    drawn = ks.sample(
        array(np.ones((5, 2))), 3, design="pivotal", **{"axis" if ks is ksubset else "dim": 0}
    )
    index, probability, scale = copied = clone(drawn)
    assert (type(copied), copied.design, copied.axis) == (ks.Sample, "pivotal", -2)
    assert_array_equal(index, drawn.index)
    assert_allclose(probability * scale, 1)


def test_a_pickle_of_three_arrays_opens_and_asks_for_its_design():
    drawn = pickle.loads(b"\x80\x02cksubset\nSample\n]K\x07a]G?\xe0\0\0\0\0\0\0a]K\x02a\x87\x81.")
    assert (*drawn, drawn.design) == ([7], [0.5], [2], None)
    assert ksubset.horvitz_thompson([3], drawn, design="poisson").total == 6


def test_the_design_goes_into_and_out_of_compiled_graphs_and_vmap():
    def compiled(function):
        return torch.compile(function, fullgraph=True, backend="aot_eager")

    def draw(w, design):
        return kt.sample(w, 50, design=design, seed=0, dim=0)

    def total(drawn):
        return kt.horvitz_thompson(torch.ones_like(drawn.scale), drawn).total

    w = torch.ones(1000, 2)
    for design in "multinomial", "systematic":
        drawn = compiled(draw)(w, design)
        assert (drawn.design, drawn.axis) == (design, -2)
        assert_allclose(compiled(total)(drawn), [1000, 1000])
    assert_allclose(compiled(lambda w: total(draw(w, "multinomial")))(w), [1000, 1000])
    drawn = torch.vmap(lambda w: draw(w, "multinomial"))(w.expand(3, -1, -1))
    assert_allclose(torch.vmap(total)(drawn), np.full((3, 2), 1000))


def test_a_subsets_log_chance_keeps_its_digits_in_bfloat16():
    policy = kt.KSubset(torch.full((1, 32), 10.1875, dtype=torch.bfloat16), 30)
    for enabled in False, True:
        with torch.autocast("cpu", enabled=enabled):
            log_chance = policy.log_prob(policy.sample())
        assert log_chance.item() == pytest.approx(-math.log(math.comb(32, 30)), rel=1e-7)
