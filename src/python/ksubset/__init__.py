"""Choosing k of n. The functions here take NumPy arrays; `ksubset.torch` has those for tensors."""

import importlib
import typing

from ksubset import _native
from ksubset._conv import *  # noqa: F403
from ksubset._esp import log_esp, marginals
from ksubset._products import *  # noqa: F403
from ksubset._quantize import *  # noqa: F403
from ksubset._sampling import *  # noqa: F403
from ksubset._weights import *  # noqa: F403

__all__ = ["built_with_cuda", "log_esp", "marginals"]

__version__: str = _native.version
built_with_cuda: bool = _native.built_with_cuda

if not typing.TYPE_CHECKING:  # to a type checker, a module's __getattr__ makes every typo valid

    def __getattr__(name: str) -> object:
        if name == "torch":
            return importlib.import_module("ksubset.torch")
        raise AttributeError(f"module 'ksubset' has no attribute {name!r}")
