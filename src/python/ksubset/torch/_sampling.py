"""The sampling part of the torch package."""

from ksubset.torch._estimate import Estimate, hansen_hurwitz, horvitz_thompson
from ksubset.torch._inclusion import adaptive_count, inclusion_probabilities, joint_probabilities
from ksubset.torch._sample import Sample, Sampler, sample, sample_logits, sample_mask

__all__ = [
    "Estimate",
    "Sample",
    "Sampler",
    "adaptive_count",
    "hansen_hurwitz",
    "horvitz_thompson",
    "inclusion_probabilities",
    "joint_probabilities",
    "sample",
    "sample_logits",
    "sample_mask",
]

# Pickles name a class by its __module__, and must outlive the names of the private files.
for _class in (Estimate, Sample, Sampler):
    _class.__module__ = "ksubset.torch"
