from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ksubset._arrays import FloatArray
from ksubset._native import Place
from ksubset._native.products import Sampling

class Backend: ...

def is_forked() -> bool: ...
def direct() -> Backend: ...
def reference() -> Backend: ...
def eigen() -> Backend | None: ...
def load_dnnl(path: str) -> Backend: ...
def output_shape(
    function: str, input: Sequence[int], weight: Sequence[int], options: Sequence[int]
) -> list[int]: ...
def convolve(
    function: str,
    which: int,
    place: Place,
    backend: Backend,
    left: FloatArray,
    right: FloatArray,
    bias: FloatArray | None,
    result: FloatArray,
    options: Sequence[int],
    sampling: Sampling | None,
    seed: int,
    index: npt.NDArray[np.int64] | None,
    scale: FloatArray | None,
) -> int: ...
def grad_bias(place: Place, grad_output: FloatArray, sums: FloatArray) -> None: ...
