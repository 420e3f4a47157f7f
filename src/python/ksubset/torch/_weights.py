"""Training weights so that they compress, and reading them back."""

from ksubset.torch._delta_penalty import delta_penalty
from ksubset.torch._models import read_state_dict, read_tensor

__all__ = ["delta_penalty", "read_state_dict", "read_tensor"]
