"""The back ends that this installation has for the dense call of a convolution."""

import functools
import sys
from pathlib import Path

from ksubset import _arrays, _native

_NAMES = ("auto", "direct", "eigen", "dnnl", "reference")


@functools.cache
def _dnnl() -> "_native.conv.Backend | str":
    """The back end, or why there is none."""
    library = Path(_native.__file__).with_name("libksubset_dnnl.so")
    if not library.exists():
        return "ksubset was built where oneDNN (Debian: libdnnl-dev) was not installed"
    try:
        return _native.conv.load_dnnl(str(library))
    except RuntimeError as error:
        return f"oneDNN cannot be loaded: {error}"


def _find(name: str) -> "_native.conv.Backend | str":
    if name == "dnnl":
        return _dnnl()
    if name == "eigen":
        return _native.conv.eigen() or "ksubset was built where Eigen was not installed"
    return _native.conv.reference() if name == "reference" else _native.conv.direct()


def conv2d_backends() -> tuple[str, ...]:
    """The names that `backend` can take here, besides "auto"."""
    return tuple(name for name in _NAMES[1:] if not isinstance(_find(name), str))


def choose(function: str, name: str, threads: int) -> "tuple[_native.conv.Backend, _native.Place]":
    if not isinstance(name, str) or name not in _NAMES:
        raise ValueError(f"{function}: backend is {name!r}, but must be one of {', '.join(_NAMES)}")
    backend = _find(name)
    if isinstance(backend, str):
        raise ValueError(f"{function}: backend is {name!r}, but {backend}")
    place = _arrays.place(function, threads)
    if name == "dnnl" and _native.conv.is_forked():
        # GNU OpenMP hangs in the child of a process that had started its threads.
        place = _arrays.place(function, 1)
    elif threads > 1 and sys.modules.get("torch") is not None:
        # torch's threads spin after each of its calls, and would fight new ones for the cores.
        place = _native.on_threads(int(threads), True)
    return backend, place
