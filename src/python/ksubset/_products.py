"""How a matrix product or a convolution samples the axis that it sums over."""

from dataclasses import KW_ONLY, dataclass

from ksubset import _checks, _native

__all__ = ["Sampling"]


@dataclass(frozen=True)
class Sampling:
    """Which items of the summed axis a product keeps. Give `ratio` or `share`.

    design: as for `ksubset.sample`. All but "topk" and "first" are unbiased.
    ratio: each group keeps the most items k with k / n <= ratio. At 1 the product is exact.
    share: each group keeps the fewest items whose largest weights hold this share of the total.
    min_k: the fewest that a group keeps, if it has that many.
    epsilon: the part of the probability that is spread evenly over the items.
    weights: an item's weight is the product of its norms in "both" operands; its norm in the
        "weight" tensor alone; as "both" with activations read at one central position ("probe");
        or "uniform".
    scaled: if False, items are not scaled by their inverse probabilities, which is biased.
    """

    design: str
    ratio: float | None = None
    _: KW_ONLY
    share: float | None = None
    min_k: int = 1
    epsilon: float = 0.1
    weights: str = "both"
    scaled: bool = True

    def __post_init__(self) -> None:
        for name in ("design", "weights"):
            if not isinstance(value := getattr(self, name), str):
                raise TypeError(f"Sampling: {name} must be a string, not {type(value).__name__}")
        if not isinstance(self.scaled, bool):
            raise TypeError(f"Sampling: scaled must be a bool, not {type(self.scaled).__name__}")
        if (self.ratio is None) == (self.share is None):
            raise ValueError("Sampling: give exactly one of ratio and share")
        # Written out here, not left to the extension, so that torch.compile can trace them.
        for name in ("ratio" if self.share is None else "share", "epsilon"):
            number = _checks.real("Sampling", name, getattr(self, name))
            if not 0 <= number <= 1:
                raise ValueError(f"Sampling: {name} is {number}, but must be from 0 to 1")
            object.__setattr__(self, name, number)
        object.__setattr__(self, "min_k", _checks.integer("Sampling", "min_k", self.min_k))
        if not 0 <= self.min_k < 2**63:
            raise ValueError(f"Sampling: min_k is {self.min_k}, but must be from 0 to 2**63 - 1")
        for name, known in (("design", _DESIGNS), ("weights", _WEIGHT_SOURCES)):
            if (value := getattr(self, name)) not in known:
                raise ValueError(
                    f"Sampling: {name} is '{value}', but must be one of {', '.join(known)}"
                )

    def _fields(self) -> tuple[str, float, float | None, int, float, str, bool]:
        ratio = 1.0 if self.ratio is None else self.ratio
        return self.design, ratio, self.share, self.min_k, self.epsilon, self.weights, self.scaled

    def _native(self) -> "_native.products.Sampling":
        return _native.products.sampling(*self._fields())


_DESIGNS = tuple(_native.products.designs())
_WEIGHT_SOURCES = ("both", "weight", "probe", "uniform")

# Pickles name a class by its __module__, and must outlive the names of the private files.
Sampling.__module__ = "ksubset"
