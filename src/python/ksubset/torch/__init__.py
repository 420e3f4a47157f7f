"""Top-k losses and soft top-k masks for PyTorch, on the CPU and on CUDA."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "ksubset.torch needs PyTorch: pip install torch", name="torch"
    ) from None

from ksubset.torch import compat
from ksubset.torch._esp import log_esp, marginals
from ksubset.torch._loss import hard_topk_loss, smooth_topk_loss, topk_cross_entropy
from ksubset.torch._loss_modules import HardTopkLoss, SmoothTopkLoss, TopkCrossEntropyLoss
from ksubset.torch._products import *  # noqa: F403
from ksubset.torch._quantize import *  # noqa: F403
from ksubset.torch._sampling import *  # noqa: F403
from ksubset.torch._weights import *  # noqa: F403

__all__ = [
    "HardTopkLoss",
    "SmoothTopkLoss",
    "TopkCrossEntropyLoss",
    "compat",
    "hard_topk_loss",
    "log_esp",
    "marginals",
    "smooth_topk_loss",
    "topk_cross_entropy",
]

# Pickles name a class by its __module__, and must outlive the names of the private files.
for _class in (HardTopkLoss, SmoothTopkLoss, TopkCrossEntropyLoss):
    _class.__module__ = __name__
