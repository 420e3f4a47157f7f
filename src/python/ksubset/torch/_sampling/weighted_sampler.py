"""A DataLoader's sampler that draws by weight, and knows each item's scale."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler

from ksubset._core import arrays, checks, seeds
from ksubset._sampling import options
from ksubset._sampling.sample import sample
from ksubset.torch._core.collectives import rank_and_size
from ksubset.torch._core.internals import prefetching_loader
from ksubset.torch._core.tensors import wide

_NAME = "WeightedSampler"


class WeightedSampler(Sampler[int]):
    """Each epoch draws one sample of `num_samples` for all ranks, shuffles it, and deals it out.

    The ranks' shares are disjoint and equally long, so up to `num_replicas - 1` items are left out
    at random, which the scales allow for. Each pass over the sampler is a new epoch, until
    `set_epoch` has been called; from then on only that changes it.

    Args:
        weights: A tensor, an array or a column, alike on all ranks. It is not copied, and is read
            for an epoch's draw. The first is made here.
        design: Any of `sample`'s. The default is without replacement.
        seed: The same integer on all ranks.
        num_replicas, rank: Left out, they are torch.distributed's or torchrun's.
    """

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        *,
        design: str = "pivotal",
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        self.design, self.seed = (
            options.checked_design(_NAME, design),
            seeds.word(_NAME, "seed", seed),
        )
        self.rank, self.num_replicas = rank_and_size(_NAME, rank, "num_replicas", num_replicas)
        self.num_samples = checks.between(
            _NAME, "num_samples", num_samples, self.num_replicas, 2**31 - 1
        )
        self._weights, self._reweighted = _vector(weights), False
        self.epoch, self._counts_epochs = 0, True
        self._drawn: tuple[Any, Any] | None = None  # the epoch's index and scale
        self._pass: _Pass | None = None
        self._start = 0
        self._sample()

    def set_epoch(self, epoch: int) -> None:
        """The epoch that a loaded state is in goes on where it stopped."""
        self._counts_epochs = False
        if (epoch := checks.count(_NAME, "epoch", epoch)) != self.epoch:
            self.epoch, self._drawn, self._pass, self._start = epoch, None, None, 0

    def set_weights(self, weights: Any) -> None:
        """For the passes that have not begun. A state holds such weights too."""
        own = _vector(weights)
        if len(own) != len(self._weights):
            raise ValueError(
                f"{_NAME}: there are {len(self._weights)} items, but {len(own)} weights"
            )
        traits = options.DESIGNS[self.design]
        needed = 1 if traits["with_replacement"] else self.num_samples
        sample(own, 0)  # It names a bad weight.
        if traits["uses_weights"] and (positive := np.count_nonzero(own)) < needed:
            raise ValueError(f"{_NAME}: only {positive} weights are positive, but {needed} must be")
        self._weights, self._reweighted = own, True
        if self._pass is None and self._start == 0:
            self._drawn = None

    def scale(self, index: Any) -> Tensor:
        """Of these items, in this epoch. Over all ranks' shares, the sum of scale * loss is an
        unbiased estimate of the sum of all items' losses."""
        given = torch.as_tensor(index)
        wanted, (drawn, scale) = arrays.indices(_NAME, "index", given.cpu()), self._sample()
        at = np.searchsorted(drawn, wanted).clip(max=len(drawn) - 1)
        for item in wanted[drawn[at] != wanted][:1]:
            raise ValueError(f"{_NAME}: item {item} is not in the sample of epoch {self.epoch}")
        dealt = max(len(drawn) // self.num_replicas * self.num_replicas, 1)
        return torch.tensor(
            scale[at] * (len(drawn) / dealt), dtype=torch.float32, device=given.device
        )

    def __len__(self) -> int:
        """Of a whole pass. With poisson it changes from epoch to epoch."""
        if options.DESIGNS[self.design]["fixed_size"]:
            return self.num_samples // self.num_replicas
        ended = self._counts_epochs and self._pass is not None and self._pass.is_over()
        return (
            len((self._draw(self.epoch + 1) if ended else self._sample())[0]) // self.num_replicas
        )

    def __iter__(self) -> Iterator[int]:
        if self._counts_epochs and self._pass is not None:
            if self.num_replicas > 1 and not self._pass.is_over():
                raise ValueError(
                    f"{_NAME}: the last pass was broken off, and the other ranks may not have made "
                    "it. Call set_epoch before each epoch, so that all draw the same sample"
                )
            self.epoch, self._drawn = self.epoch + 1, None
        elif self._pass is not None and self._reweighted:
            self._drawn = None
        index = self._sample()[0]
        order = np.random.default_rng([self.seed, self.epoch, 1]).permutation(len(index))
        share = index[order[self.rank :: self.num_replicas][: len(index) // self.num_replicas]]
        self._pass, self._start = _Pass(share[self._start :].tolist(), len(share)), 0
        yield from self._pass.items()

    def state_dict(self) -> dict[str, Any]:
        """Where the training loop is: items that a DataLoader's workers have fetched ahead do not
        count. Ranks that are in step have the same state, so one rank's serves all."""
        own, (index, scale) = self._pass, self._sample()
        state = {**self._settings(), "epoch": self.epoch, "counts_epochs": self._counts_epochs}
        state["position"] = self._start if own is None else own.consumed()
        state.update(index=torch.from_numpy(index), scale=torch.from_numpy(scale))
        if self._reweighted:
            state["weights"] = torch.tensor(self._weights, device="cpu")
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass gives that epoch's rest. Without `set_epoch`, an ended one is skipped."""
        for name, own in self._settings().items():
            if state[name] != own:
                raise ValueError(f"{_NAME}: {name} is {own!r}, but the state has {state[name]!r}")
        if "weights" in state:
            self._weights, self._reweighted = _vector(state["weights"]), True
        self.epoch, self._counts_epochs = state["epoch"], state["counts_epochs"]
        self._drawn = state["index"].numpy(force=True), state["scale"].numpy(force=True)
        self._start, self._pass = state["position"], None
        if self._counts_epochs and self._start == len(self._drawn[0]) // self.num_replicas:
            self._start, self._pass = 0, _Pass([], self._start)

    def _settings(self) -> dict[str, Any]:
        names = "num_samples", "design", "seed", "num_replicas"
        return {"items": len(self._weights), **{name: getattr(self, name) for name in names}}

    def _sample(self) -> tuple[Any, Any]:
        self._drawn = self._drawn or self._draw(self.epoch)
        return self._drawn

    def _draw(self, epoch: int) -> tuple[Any, Any]:
        seed, threads = np.random.default_rng([self.seed, epoch, 0]), torch.get_num_threads()
        drawn = sample(
            self._weights, self.num_samples, design=self.design, seed=seed, threads=threads
        )
        return drawn.index, drawn.scale


class _Pass:
    """Counts the items of one pass."""

    def __init__(self, rest: list[int], length: int) -> None:
        self._rest, self._length = iter(rest), length
        self._batches: Callable[[], tuple[int, int]] | None = None
        self._starts: dict[int, int] = {}  # of the batches that workers have fetched ahead

    def items(self) -> Iterator[int]:
        self._batches = prefetching_loader()
        return self._rest if self._batches is None else self._marked(self._batches)

    def _marked(self, batches: Callable[[], tuple[int, int]]) -> Iterator[int]:
        for position, item in enumerate(self._rest, self._fetched()):
            asked, handed = batches()
            self._starts.setdefault(asked, position)
            self._starts.pop(handed - 1, None)
            yield item

    def _fetched(self) -> int:
        return self._length - operator.length_hint(self._rest)

    def consumed(self) -> int:
        asked, handed = self._batches() if self._batches else (0, 0)
        # A last batch that the loader has dropped was never asked of a worker.
        return self._fetched() if asked == handed else self._starts.get(handed, self._fetched())

    def is_over(self) -> bool:
        return self.consumed() == self._length

    def __reduce__(self) -> Any:
        """A copy only tells where the pass was."""
        return _Pass, ([0] * (self._length - self.consumed()), self._length)


def _vector(weights: Any) -> arrays.FloatArray:
    if isinstance(weights, Tensor):
        weights = weights.to(wide(weights.dtype)) if weights.is_floating_point() else weights
        weights = weights.numpy(force=True)
    array = arrays.floats(_NAME, "weights", weights)
    checks.vector_length(_NAME, "weights", array.shape)
    return array
