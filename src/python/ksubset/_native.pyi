from collections.abc import Callable
from typing import Any, TypeAlias

# It takes the count of threads, the arrays that it writes, and then what its operator's schema
# lists. An array is NumPy's, or a tensor. The binding checks them all.
_Kernel: TypeAlias = Callable[..., Any]

version: str
built_with_cuda: bool

def register_tensors(tensor_type: type, allocate: Callable[[int], object], /) -> None: ...

class esp:
    log_esp: _Kernel
    log_esp_backward: _Kernel
    log_esp_double_backward: _Kernel
    log_partition: _Kernel
    marginals: _Kernel
    log_marginals: _Kernel
    hessian_product: _Kernel

class loss:
    partial_size: Callable[[int], int]
    parts_state_size: Callable[[int, int, int], int]
    check_values: Callable[..., None]
    forward: _Kernel
    backward: _Kernel
    double_backward: _Kernel
    rows: _Kernel
    partials: _Kernel
    of_partials: _Kernel
    part_backward: _Kernel

class sampling:
    designs: dict[str, dict[str, Any]]
    width: Callable[[str, int, int], int]
    adaptive_count: _Kernel
    inclusion_probabilities: _Kernel
    joint_probabilities: _Kernel
    sample: _Kernel
    sample_logits: _Kernel
    sample_mask: _Kernel
    gate_limits: tuple[int, int]
    gate: _Kernel
    gate_backward: _Kernel
    prepare: _Kernel
    draw: _Kernel
    estimate: _Kernel
    Strata: Callable[[Any], Any]
    Reservoir: Callable[..., Any]
    sample_items: Callable[..., Any]
    tally: Callable[..., bytes]
    merge_tallies: Callable[[bytes, Any], bytes]
    allocate: Callable[[bytes, int], Any]
    text_ids: Callable[[list[Any]], Any]

class distillation:
    most_k: int
    most_positions: int
    check_targets: Callable[..., None]
    Writer: Callable[..., Any]
    Reader: Callable[[bytes], Any]
    sample_targets: _Kernel
    forward: _Kernel
    backward: _Kernel

class linalg:
    axes: tuple[tuple[tuple[int, int], ...], ...]
    backends: dict[str, object]
    load_dnnl: Callable[[str], object]
    output_shape: Callable[..., list[int]]
    convolve: _Kernel
    grad_bias: _Kernel
    choose_slices: _Kernel
    sample_operands: _Kernel
    gather_slices: _Kernel

class codec:
    options: Callable[[str, int, int, int | None, int, bool], Any]
    size: Callable[[int, int, object], tuple[int, int]]
    information: Callable[[list[int]], float]
    Model: Callable[[bytes], Any]
    quantize: _Kernel
    dequantize: _Kernel
    compress: _Kernel
    decompress: _Kernel
    inspect: _Kernel
