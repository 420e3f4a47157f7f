"""Compressed models, and the entropy of symbols."""

from ksubset._entropy import bits_per_pixel, entropy
from ksubset._models import ModelReport, TensorReport, compress, decompress, inspect, read_tensor

__all__ = [
    "ModelReport",
    "TensorReport",
    "bits_per_pixel",
    "compress",
    "decompress",
    "entropy",
    "inspect",
    "read_tensor",
]

# Pickles name a class by its __module__, and must outlive the names of the private files.
for _class in (ModelReport, TensorReport):
    _class.__module__ = "ksubset"
