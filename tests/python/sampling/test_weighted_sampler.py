"""WeightedSampler under a DataLoader."""

import io
import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import ksubset.torch as kt
from ksubset import _native

DESIGNS = _native.sampling.designs
W = torch.linspace(0.2, 3, 60) ** 2


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("design", DESIGNS)
def test_ranks_share_one_sample(design):
    samplers = [kt.WeightedSampler(W, 20, design=design, num_replicas=3, rank=r) for r in range(3)]
    for _ in range(3):
        lengths = [len(sampler) for sampler in samplers]
        shares = [list(sampler) for sampler in samplers]
        assert [*map(len, shares)] == lengths == lengths[:1] * 3
        assert design == "poisson" or lengths[0] == 6
        every = [*itertools.chain(*shares)]
        assert DESIGNS[design]["with_replacement"] or len(set(every)) == len(every)
        assert all(torch.equal(s.scale(every), samplers[0].scale(every)) for s in samplers)


def share_of(group):
    return list(kt.WeightedSampler(W, 20, rank=torch.distributed.get_rank(group), num_replicas=2))


def test_two_processes_and_torchruns_variables(ranks, monkeypatch):
    shares = ranks.run(share_of)
    assert sorted(itertools.chain(*shares)) == sorted(kt.WeightedSampler(W, 20))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: False)
    assert list(kt.WeightedSampler(W, 20)) == shares[1]


@pytest.mark.parametrize("design", [name for name in DESIGNS if DESIGNS[name]["unbiased"]])
def test_scaled_losses_are_unbiased(design):
    """Within 5 standard errors, which leaving 2 of 11 items out unscaled would pass."""
    loss, totals = W.sqrt() + torch.rand(60), []
    sampler = kt.WeightedSampler(W, 11, design=design, num_replicas=3, rank=1)
    for _ in range(1000):
        index = list(sampler)
        totals.append(3 * float(sampler.scale(index) @ loss[index]))
    assert abs(np.mean(totals) - loss.sum()) < 5 * np.std(totals) / 1000**0.5 < 0.15 * loss.sum()


def test_epochs_move_on_until_they_are_set():
    sampler = kt.WeightedSampler(W, 10)
    first, second = list(sampler), list(sampler)
    assert set(first) != set(second)
    assert first != sorted(first)
    sampler.set_epoch(0)
    assert list(sampler) == first == list(sampler)
    sampler.set_epoch(1)
    assert list(sampler) == second


def test_more_items_than_torch_takes():
    weights = torch.zeros(2**24 + 100, dtype=torch.float16)
    weights[-10:] = 1
    assert sorted(kt.WeightedSampler(weights, 10)) == [*range(2**24 + 90, 2**24 + 100)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("sets_epochs", [False, True])
@pytest.mark.parametrize("steps", [2, 7, 8])
def test_a_state_resumes_where_the_loop_was(workers, sets_epochs, steps):
    """An epoch has 8 batches. The weights change, and the new sampler has the old ones."""

    def epochs(sampler, numbers, workers=0, stop=None):
        seen = []
        for epoch in numbers:
            if sets_epochs:
                sampler.set_epoch(epoch)
            for batch in itertools.islice(
                DataLoader(range(60), 4, sampler=sampler, num_workers=workers), stop
            ):
                seen += zip(batch.tolist(), sampler.scale(batch).tolist(), strict=True)
                sampler.set_weights(W.flip(0))
        return seen

    expected = epochs(kt.WeightedSampler(W, 30), range(3))
    first, second = kt.WeightedSampler(W, 30), kt.WeightedSampler(W, 30)
    seen = epochs(first, [0]) + epochs(first, [1], workers, steps)
    second.load_state_dict(through_a_file(first.state_dict()))
    assert seen + epochs(second, [1, 2] if sets_epochs or steps < 8 else [2]) == expected


@pytest.mark.parametrize("workers", [0, 1])
def test_an_epoch_whose_last_batch_was_dropped_is_over(workers):
    first, second = kt.WeightedSampler(W, 42), kt.WeightedSampler(W, 42)
    assert (
        len(list(DataLoader(range(60), 4, sampler=first, num_workers=workers, drop_last=True)))
        == 10
    )
    second.load_state_dict(first.state_dict())
    assert list(second) == list(first)


def test_a_look_at_one_batch_cannot_put_ranks_out_of_step():
    sampler = kt.WeightedSampler(W, 20, num_replicas=2, rank=0)
    first = next(iter(sampler))
    with pytest.raises(ValueError, match="Call set_epoch"):
        list(sampler)
    sampler.set_epoch(0)
    assert next(iter(sampler)) == first


def test_new_weights_count_from_the_next_pass():
    sampler = kt.WeightedSampler(W, 3)
    for chosen in ([1, 2, 3], [7, 8, 9]):
        sampler.set_weights(np.isin(np.arange(60), chosen))
        assert sorted(sampler) == chosen


def test_bad_arguments():
    sampler = kt.WeightedSampler(W, 3)
    for call, message in [
        (lambda: kt.WeightedSampler(W, 61), "k is 61"),
        (lambda: kt.WeightedSampler(W, 3, num_replicas=2), "give this process's rank"),
        (lambda: kt.WeightedSampler(W, 3, num_replicas=2, rank=2), "rank is 2"),
        (lambda: sampler.set_weights(-W), r"weights\[0\] is -0.04"),
        (lambda: sampler.set_weights(W[1:]), "60 items, but 59 weights"),
        (lambda: sampler.set_weights(0 * W), "only 0 weights are positive"),
        (lambda: sampler.scale([0]), "item 0 is not in the sample"),
        (
            lambda: sampler.load_state_dict(kt.WeightedSampler(W, 4).state_dict()),
            "num_samples is 3",
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
