"""sample_targets, against inclusion probabilities that are found by sorting."""

import math

import pytest
import torch
from torch.testing import assert_close

import ksubset.torch as kt
from teachers import capped_chances, dense_of

FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("n", "k"), [(1, 1), (5, 3), (256, 16), (257, 1), (3000, 64), (700, 699)])
@pytest.mark.parametrize(("spread", "temperature"), [(0, 1), (3, 1), (5, 2.5), (2, 0.3)])
def test_weights_are_probabilities_over_chances(n, k, spread, temperature, dtype, device):
    logits = (spread * torch.randn(6, n)).to(device, dtype)
    index, weight = kt.sample_targets(logits, k, temperature=temperature)
    p = (logits.double() / temperature).softmax(-1)
    pi = capped_chances(p, k)
    assert weight.dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert (index.diff() > 0).all()
    rtol = 1e-11 if dtype == torch.float64 else 1e-5
    assert_close(weight.double(), (p / pi).gather(-1, index), rtol=rtol, atol=0)
    assert_close(weight.sum(-1), torch.ones_like(weight[:, 0]))
    assert (dense_of((index, weight), n)[pi == 1] > 0).all()


@pytest.mark.parametrize("k", [1, 4, 40])
def test_each_token_is_drawn_with_its_chance(k, device):
    """The limit of 5 standard errors is passed once in 3,000 runs over 600 tokens."""
    logits, draws = 1.5 * torch.randn(600, device=device), 40_000
    logits[::7] = -math.inf
    index, _ = kt.sample_targets(logits.expand(draws, -1), k, seed=3)
    counts = index.flatten().bincount(minlength=600)
    pi = capped_chances(logits.double().softmax(-1), k)
    assert (counts[::7] == 0).all()
    assert ((counts - draws * pi).abs() <= 5 * (draws * pi * (1 - pi)).sqrt() + 3).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("least", [True, False])
def test_a_short_row_keeps_all_and_is_padded(least, dtype, device):
    mask = torch.finfo(dtype).min if least else -math.inf
    logits = torch.full((2, 1000), mask, dtype=dtype, device=device)
    logits[0, [3, 700]] = torch.tensor([0, 1], dtype=dtype, device=device)
    logits[1] = -math.inf
    index, weight = kt.sample_targets(logits, 4)
    assert index.tolist() == [[3, 700, -1, -1], [-1] * 4]
    assert weight.flatten().tolist() == pytest.approx([0.2689414, 0.7310586] + [0] * 6)
    assert kt.sample_targets(logits[:1, 2:4], 3).index.tolist() == [[1, -1, -1]]


def test_a_tiny_tail_keeps_its_digits(device):
    logits = torch.zeros(1001, device=device)
    logits[500] = 60
    index, weight = kt.sample_targets(logits, 5, seed=0)
    assert weight[index != 500].tolist() == pytest.approx(
        [250 * math.exp(-60)] * 4, rel=1e-6, abs=0
    )


@pytest.mark.parametrize(("dtype", "level"), [(torch.float32, 3e38), (torch.float64, 2.0**53)])
@pytest.mark.parametrize("temperature", [1e-30, 1, 1e30])
def test_vast_logits_and_temperatures(dtype, level, temperature, device):
    logits = level - 2 * torch.arange(600, dtype=dtype, device=device).remainder(200)
    index, weight = kt.sample_targets(torch.stack([logits, -logits]), 8, temperature=temperature)
    assert weight.sum(-1).tolist() == pytest.approx([1, 1])
    assert ((index.diff() > 0) | (index[:, 1:] == -1)).all()


def test_a_draw_depends_on_the_position_and_not_on_the_batch(two_threads, device):
    logits = torch.randn(4, 10, 2000, device=device)
    whole = kt.sample_targets(logits, 8, seed=5).index
    assert torch.equal(kt.sample_targets(logits[2:], 8, seed=5, positions=20).index, whole[2:])
    positions = torch.arange(40, device=device).view(4, 10).T
    turned = kt.sample_targets(logits.transpose(0, 1), 8, seed=5, positions=positions)
    assert torch.equal(turned.index.transpose(0, 1), whole)
    strided = logits.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    assert torch.equal(kt.sample_targets(strided, 8, seed=5).index, whole)
    assert not torch.equal(kt.sample_targets(logits, 8, seed=6).index, whole)
    assert not torch.equal(kt.sample_targets(logits, 8).index, kt.sample_targets(logits, 8).index)


@pytest.mark.parametrize("softcap", [None, 2.0])
@pytest.mark.parametrize("keyed", [False, True])
def test_features_and_a_head_give_the_logits_draw(softcap, keyed, device, monkeypatch):
    monkeypatch.setattr(kt._distillation.draw, "_CHUNK_LOGITS", 3000)
    x, head, bias = (torch.randn(s, device=device).double() for s in ((3, 7, 5), (900, 5), 900))
    logits = x @ head.T + bias
    logits = logits if softcap is None else softcap * (logits / softcap).tanh()
    logits[..., 0] = bias[0] = -math.inf
    positions = torch.randint(99, (3, 7), device=device) if keyed else 11
    draw = {"seed": 1, "temperature": 2.0, "positions": positions}
    found = kt.linear_sample_targets(x, head, 6, linear_bias=bias, softcap=softcap, **draw)
    assert_close(tuple(found), tuple(kt.sample_targets(logits, 6, **draw)))
    assert (found.temperature, found.vocab_size) == (2, 900)


@pytest.mark.parametrize("fault", [math.nan, math.inf])
def test_a_bad_logit_is_named(fault, device):
    logits = torch.randn(3, 600, device=device)
    logits[1, 300] = fault
    if device == "cuda":
        assert kt.sample_targets(logits, 4).weight.isnan().all(-1).tolist() == [False, True, False]
    else:
        with pytest.raises(ValueError, match=f"token 300 in row 1 is {fault}"):
            kt.sample_targets(logits, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k is 0"),
        ({"k": 10**9}, "from 1 to 65536"),
        ({"temperature": 0}, "temperature is 0"),
        ({"positions": torch.arange(2)}, r"positions has shape \(2,\)"),
        ({"teacher_logits": torch.zeros(3, 0)}, "no tokens"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        kt.sample_targets(**{"teacher_logits": torch.zeros(3, 9), "k": 2, **options})


def test_no_rows():
    assert kt.sample_targets(torch.zeros(0, 9), 2).index.shape == (0, 2)
    assert kt.linear_sample_targets(torch.zeros(2, 0, 3), torch.ones(9, 3), 2).weight.shape == (
        2,
        0,
        2,
    )


def test_targets_keep_their_facts():
    targets = kt.sample_targets(torch.randn(2, 5, 30), 4, temperature=2)
    picked = targets[..., 1:].to("cpu")[0]
    assert torch.equal(picked.index, targets.index[0, 1:])
    assert (picked.temperature, picked.vocab_size) == (2, 30)
    mapped = torch.vmap(lambda x: kt.sample_targets(x, 4, temperature=2), randomness="different")
    assert mapped(torch.randn(3, 30)).temperature == 2
