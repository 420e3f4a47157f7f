"""safetensors models, compressed and back. The files are those of the ksubset command.

A model is a file, or a folder of shards with its index and other files.
A file that cannot be opened or written raises OSError, and one that is damaged ValueError.
"""

import dataclasses
import json
import sys
import warnings
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from numpy.typing import NDArray

from ksubset import _native
from ksubset._core import checks
from ksubset._core.checks import AnyPath

DELTA_CODINGS = ("filter", "width", "part", "group", "block")
_QUANTIZERS = ("kmeans", "uniform", "nearest", "adaptivfloat")


@dataclasses.dataclass(frozen=True)
class TensorReport:
    """How a tensor is stored. `bytes` counts its codebook, tables and indices too.

    `error` is the 2-norm of the change over that of the original, and `max_error` the largest
    change. `quantizer` is "none" and `coding` "exact" if it was not quantised. In a folder, `file`
    is the path of its safetensors file.
    """

    name: str
    file: str | None = dataclasses.field(default=None, kw_only=True)
    dtype: str
    shape: tuple[int, ...]
    quantizer: str
    bits: int
    exponent_bits: int
    coding: str
    zstd: bool
    pruned_filters: int
    pruned_channels: int
    original_bytes: int
    bytes: int
    bits_per_weight: float
    error: float
    max_error: float


@dataclasses.dataclass(frozen=True)
class ModelReport:
    """Sizes are those of whole files. `version` is None for a file that is not compressed.

    In a folder, sizes are those of the files that hold tensors. `other_files` are copied as they
    are, and `left_out` are not. It prints as the table of the ksubset command.
    """

    version: int | None
    original_bytes: int
    bytes: int
    header_bytes: int
    ratio: float
    bits_per_weight: float
    metadata: dict[str, str]
    other_files: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    left_out: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    tensors: tuple[TensorReport, ...]
    _table: str = dataclasses.field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._table


def _report(text: str, table: str) -> ModelReport:
    """From the library's JSON, which has text for a number that is not finite."""
    fields = json.loads(text)
    for tensor in fields["tensors"]:
        tensor.update(
            {key: float(tensor[key]) for key in ("bits_per_weight", "error", "max_error")}
        )
        tensor["shape"] = tuple(tensor["shape"])
    fields["tensors"] = [TensorReport(**tensor) for tensor in fields["tensors"]]
    fields.update({key: tuple(fields[key]) for key in ("tensors", "other_files", "left_out")})
    return ModelReport(**fields, _table=table.rstrip("\n"))


def compress(
    source: AnyPath,
    target: AnyPath,
    *,
    ratio: float | None = None,
    bits: int | None = None,
    quantizer: str | None = None,
    exponent_bits: int | None = None,
    coding: str = "auto",
    blocks: int | None = None,
    prune_filters: float = 0.0,
    prune_channels: float = 0.0,
    keep: str | Iterable[str] = (),
    threads: int = 1,
    progress: bool = True,
) -> ModelReport:
    """Quantises and codes the weights of `source`, a safetensors file or a model's folder.

    With no options, precision is allotted so that the model keeps its answers. `ratio` asks for a
    size instead, to within 2%. Or each tensor shares 2^`bits` values (32 unless given), chosen by
    `quantizer`: "kmeans" (unless given), "uniform" or "adaptivfloat". `coding` is "auto", "plain",
    "filter", "width", "part", "group", or "block" with `blocks`; it changes only the size.
    Integers, biases, norms' parameters, metadata and tensors that match a shell pattern in `keep`
    are stored exactly. `target` appears whole or not at all; for a folder it must be new or empty.
    `progress` shows only on a terminal. It warns if the errors may change the answers.
    """
    name = "compress"
    if quantizer is not None and checks.one_of(name, "quantizer", quantizer, _QUANTIZERS):
        quantizer = "uniform" if quantizer == "nearest" else quantizer
    patterns = [keep] if isinstance(keep, str) else list(keep)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"{name}: keep must be a string or strings")
    options = (
        None if ratio is None else checks.real(name, "ratio", ratio),
        quantizer,
        _count("bits", bits),
        _count("exponent_bits", exponent_bits),
        checks.one_of(name, "coding", coding, ("auto", "plain", *DELTA_CODINGS)),
        _count("blocks", blocks),
        checks.real(name, "prune_filters", prune_filters),
        checks.real(name, "prune_channels", prune_channels),
    )
    return _run(name, threads, progress, *options, patterns, source=source, target=target)


def decompress(
    source: AnyPath, target: AnyPath, *, threads: int = 1, progress: bool = True
) -> ModelReport:
    """Writes ordinary safetensors, with the original's names, types, metadata and other files."""
    return _run("decompress", threads, progress, source=source, target=target)


def inspect(path: AnyPath, *, threads: int = 1, progress: bool = True) -> ModelReport:
    """Checks every checksum and says how each tensor is stored. The file need not be compressed."""
    return _run("inspect", threads, progress, path=path)


def read_tensor(path: AnyPath, name: str) -> NDArray[Any]:
    """One tensor of a model, compressed or not. No other is read.

    bfloat16 and float8, which NumPy lacks, come as float32 with the same values.
    """
    dtype, code, shape, data = stored_tensor(path, name, widen=True)
    if not code:
        raise TypeError(f"read_tensor: {name!r} has dtype {dtype}; try ksubset.torch.read_tensor")
    return data.view(code).reshape(shape)  # type: ignore[no-any-return]


def open_model(function: str, path: AnyPath) -> Any:
    return _native.codec.Model(checks.path(function, "path", path))


def stored_tensor(path: AnyPath, name: str, widen: bool) -> Any:
    """The dtype as safetensors and as NumPy name it, the shape, and the bytes."""
    model = open_model("read_tensor", path)
    if name not in (names := model.names()):
        raise KeyError(f"read_tensor: the model has no tensor {name!r}")
    return model.read(names.index(name), widen)


def _count(name: str, value: Any) -> int | None:
    """The library checks the range, if the number can reach it."""
    count = None if value is None else checks.integer("compress", name, value)
    if abs(count or 0) >= 2**31:
        raise ValueError(f"compress: {name} is {count}, which is out of range")
    return count


def _run(function: str, threads: int, progress: bool, *options: Any, **paths: Any) -> ModelReport:
    """With a line on a terminal's standard error, for a job slow enough to need one."""
    stream, interval = sys.stderr, 0.2
    on_terminal = progress and stream is not None and stream.isatty()
    due, shown = monotonic() + interval, False

    def show(done: int, share: float) -> None:
        nonlocal due, shown
        if on_terminal and monotonic() >= due:
            due, shown = monotonic() + interval, True
            print(f"\r{done} tensors, {share:.0%}\x1b[K", end="", file=stream, flush=True)

    job: Callable[..., tuple[str, str, str]] = getattr(_native.codec, function)
    files = [checks.path(function, name, path) for name, path in paths.items()]
    try:
        text, table, warning = job(checks.threads(function, threads), show, *files, *options)
    finally:
        if shown:
            print("\r\x1b[K", end="", file=stream, flush=True)
    if warning:
        warnings.warn(f"{function}: {warning}", RuntimeWarning, stacklevel=3)
    return _report(text, table)
