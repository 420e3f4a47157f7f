"""The sampling part of the NumPy package."""

from ksubset._estimate import Estimate, hansen_hurwitz, horvitz_thompson
from ksubset._inclusion import (
    adaptive_count,
    count_from_ratio,
    inclusion_probabilities,
    joint_probabilities,
)
from ksubset._sample import Sample, Sampler, sample, sample_logits

__all__ = [
    "Estimate",
    "Sample",
    "Sampler",
    "adaptive_count",
    "count_from_ratio",
    "hansen_hurwitz",
    "horvitz_thompson",
    "inclusion_probabilities",
    "joint_probabilities",
    "sample",
    "sample_logits",
]

# Pickles name a class by its __module__, and must outlive the names of the private files.
for _class in (Estimate, Sample, Sampler):
    _class.__module__ = "ksubset"
