"""Choosing k of n. The functions here take NumPy arrays; `ksubset.torch` has those for tensors."""

import importlib as _importlib
import typing as _typing

from ksubset import _native
from ksubset._codec.entropy import bits_per_pixel as bits_per_pixel
from ksubset._codec.entropy import entropy as entropy
from ksubset._codec.models import ModelReport as ModelReport
from ksubset._codec.models import TensorReport as TensorReport
from ksubset._codec.models import compress as compress
from ksubset._codec.models import decompress as decompress
from ksubset._codec.models import inspect as inspect
from ksubset._codec.models import read_tensor as read_tensor
from ksubset._codec.quantize import Quantized as Quantized
from ksubset._codec.quantize import quantize as quantize
from ksubset._esp.polynomials import log_esp as log_esp
from ksubset._esp.polynomials import log_marginals as log_marginals
from ksubset._esp.polynomials import log_partition as log_partition
from ksubset._esp.polynomials import marginals as marginals
from ksubset._linalg.backends import conv2d_backends as conv2d_backends
from ksubset._linalg.conv import conv2d as conv2d
from ksubset._linalg.conv import conv2d_grad_bias as conv2d_grad_bias
from ksubset._linalg.conv import conv2d_grad_input as conv2d_grad_input
from ksubset._linalg.conv import conv2d_grad_weight as conv2d_grad_weight
from ksubset._linalg.sampling import Picks as Picks
from ksubset._linalg.sampling import Sampling as Sampling
from ksubset._sampling.estimate import Estimate as Estimate
from ksubset._sampling.estimate import estimate_mean as estimate_mean
from ksubset._sampling.estimate import estimate_ratio as estimate_ratio
from ksubset._sampling.estimate import hansen_hurwitz as hansen_hurwitz
from ksubset._sampling.estimate import horvitz_thompson as horvitz_thompson
from ksubset._sampling.options import count_from_ratio as count_from_ratio
from ksubset._sampling.reservoir import Reservoir as Reservoir
from ksubset._sampling.sample import Sample as Sample
from ksubset._sampling.sample import Sampler as Sampler
from ksubset._sampling.sample import adaptive_count as adaptive_count
from ksubset._sampling.sample import inclusion_probabilities as inclusion_probabilities
from ksubset._sampling.sample import joint_probabilities as joint_probabilities
from ksubset._sampling.sample import sample as sample
from ksubset._sampling.sample import sample_logits as sample_logits

__version__: str = _native.version
built_with_cuda: bool = _native.built_with_cuda

if not _typing.TYPE_CHECKING:  # to a type checker, a module's __getattr__ makes every typo valid
    __all__ = [name for name in dir() if name[0] != "_" and name != "torch"]
    # Pickles name a class by its __module__, and must outlive the names of the private files.
    for _public in filter(callable, map(vars().get, __all__)):
        _public.__module__ = __name__

    def __getattr__(name: str) -> object:
        if name in ("dask", "torch"):
            return _importlib.import_module(f"ksubset.{name}")
        raise AttributeError(f"module 'ksubset' has no attribute {name!r}")
