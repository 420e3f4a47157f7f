"""A drawn sample, and the variance formula that follows from it, for NumPy and torch."""

from typing import Any, NamedTuple, TypeVar

from ksubset._core import checks
from ksubset._sampling.options import DESIGNS, checked_design

Ints = TypeVar("Ints")
Reals = TypeVar("Reals")
_Self = TypeVar("_Self", bound="SampleTuple[Any, Any]")


class SampleTuple(tuple[Ints, Reals, Reals]):
    """Not a NamedTuple, which torch rebuilds from its fields alone, and so without the design."""

    _fields = __match_args__ = ("index", "probability", "scale")

    design: str | None = None
    """What drew the sample. None if it was put together from arrays alone."""
    axis: int = -1
    """The axis along which each sample lies, counted from the end."""
    stratum: Any = None
    """For a stratified sample, each drawn item's label."""

    def __new__(cls, index: Any, probability: Any, scale: Any, *_: Any, **__: Any) -> Any:
        return tuple.__new__(cls, (index, probability, scale))

    def __init__(
        self,
        index: Ints,
        probability: Reals,
        scale: Reals,
        design: Any = None,
        axis: int = -1,
        stratum: Any = None,
    ) -> None:
        self.design, self.axis, self.stratum = design, axis, stratum

    @property
    def index(self) -> Ints:  # type: ignore[override]
        """Positions from 0, ascending, repeats included."""
        return self[0]

    @property
    def probability(self) -> Reals:
        """The chance of being in the sample; with replacement, of being one draw's item."""
        return self[1]

    @property
    def scale(self) -> Reals:
        """1 / probability; with replacement, 1 / (k * probability)."""
        return self[2]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self: _Self, **arrays: Any) -> _Self:
        changed = type(self)(**{**self._asdict(), **arrays})
        vars(changed).update(vars(self))
        return changed

    def __getnewargs__(self) -> tuple[Ints, Reals, Reals]:
        return self[0], self[1], self[2]

    def __repr__(self) -> str:
        arrays = ", ".join(f"{name}={array!r}" for name, array in self._asdict().items())
        return f"Sample({arrays}, design={self.design!r})"


class Estimator(NamedTuple):
    function: str
    probability: Any
    axis: int  # along which each sample lies, counted from the end
    method: str
    strata: Any = None

    def check_shapes(self, values: Any, probability: Any, joint: Any) -> None:
        own, wanted, axis = values.shape, tuple(probability.shape), self.axis
        if min(len(own), len(wanted)) < -axis or own[axis] != wanted[axis]:
            raise ValueError(
                f"{self.function}: values has shape {tuple(own)} and probability {wanted}, "
                f"but both must have the sample's length along axis {axis}; pass y[sample.index]"
            )
        if self.strata is not None and len(wanted) != 1:
            raise checks.wrong_shape(self.function, "probability", wanted, "strata need a vector")
        if joint is not None and tuple(joint.shape[-2:]) != (square := (own[axis],) * 2):
            rule = f"must end in {square}; pass items=sample.index to joint_probabilities"
            raise checks.wrong_shape(self.function, "joint", joint.shape, rule)


def estimator(
    function: str, sample: Any, probability: Any, design: Any, joint: Any, strata: Any = None
) -> Estimator:
    if (sample is None) == (probability is None):
        raise TypeError(f"{function}: give either sample or probability")
    probability, axis, drawn = probability if sample is None else sample, -1, None
    if isinstance(probability, SampleTuple):
        if strata is not None and probability.design is not None:
            raise TypeError(f"{function}: the Sample knows its strata, so leave strata out")
        strata = probability.stratum if strata is None else strata
        probability, axis, drawn = probability.probability, probability.axis, probability.design
    elif {"probability", "scale"} <= {*getattr(probability, "columns", ())}:
        probability, drawn, own = _of_frame(probability)
        strata = own if strata is None else strata
    if strata is not None and joint is not None:
        raise ValueError(f"{function}: joint does not go with strata")
    if design is not None and drawn not in (None, checked_design(function, design)):
        raise ValueError(f"{function}: design is {design!r}, but the sample was drawn by {drawn!r}")
    traits = DESIGNS[checked_design(function, design or drawn)] if design or drawn else None
    if function == "hansen_hurwitz":
        if traits is not None and not traits["with_replacement"]:
            cause = f"the sample was drawn by {drawn!r}, without replacement"
            raise ValueError(f"{function}: {cause}; use horvitz_thompson")
        return Estimator(function, probability, axis, function, strata)
    if traits is None and joint is None:
        raise ValueError(
            f"{function}: probabilities alone do not say which design drew them, and no formula is "
            "right for all. Pass the Sample that the sampler gave, or design=, or joint="
        )
    column = "variance" if joint is None else "variance_with_joint"
    method, refusal = ("sen_yates_grundy", None) if traits is None else traits[column]
    if refusal is not None:
        raise ValueError(refusal)
    return Estimator(function, probability, axis, method, strata)


def _of_frame(rows: Any) -> tuple[Any, str | None, Any]:
    """The probabilities, design and strata of whole rows, from `ksubset.dask` or the command."""
    facts = {"design": None, "strata": "sample_stratum", **getattr(rows, "attrs", {})}
    if "sample_design" in rows.columns and len(rows) > 0:
        facts["design"] = " and ".join(sorted(map(str, set(rows["sample_design"]))))
    strata = rows[facts["strata"]] if facts["strata"] in rows.columns else None
    return rows["probability"], facts["design"], strata
