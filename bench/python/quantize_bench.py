"""Times ksubset.quantize beside the same steps in NumPy, on one thread.

    python bench/python/quantize_bench.py [--elements N ...] [--rounds 15]

The steps are finding the parameters, checking that the data is finite, rounding and packing.
NumPy works in float32 and in place, with its scratch arrays made beforehand, and for each width it
gets the quickest of several ways to pack. It is timed on the whole array, as NumPy is usually
written, and in blocks that stay in the cache. Its codes are first compared with ours. The rivals
take turns, and each figure is a median.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import ksubset

TARGET = 5
BLOCK = 480 * 128  # whole words at every width
GENERATOR = np.random.default_rng(0)
SCRATCH: dict[str, np.ndarray] = {}

Step = Callable[[], object]
Packer = Callable[[np.ndarray, int, np.ndarray], None]
Rounder = Callable[[np.ndarray], np.ndarray]


def scratch(name: str, size: int, dtype: type) -> np.ndarray:
    if name not in SCRATCH or SCRATCH[name].size < size:
        SCRATCH[name] = np.empty(size, dtype)
    return SCRATCH[name][:size]


def narrowed(values: np.ndarray, bits: int) -> np.ndarray:
    codes = scratch(f"codes {bits > 8}", values.size, np.uint16 if bits > 8 else np.uint8)
    np.copyto(codes, values, casting="unsafe")
    return codes


def pack_by_cast(values: np.ndarray, bits: int, words: np.ndarray) -> None:
    np.copyto(words.view(f"u{bits // 8}"), values, casting="unsafe")


def pack_by_packbits(values: np.ndarray, bits: int, words: np.ndarray) -> None:
    words.view(np.uint8)[:] = np.packbits(narrowed(values, bits), bitorder="little")


def pack_by_pairs(values: np.ndarray, bits: int, words: np.ndarray) -> None:
    """Joins neighbours through views of twice their size, until they are bytes."""
    codes = narrowed(values, bits)
    while bits < 8:
        pairs = codes.view(np.uint16)
        pairs |= pairs >> (8 - bits)
        codes, bits = pairs.astype(np.uint8), 2 * bits
    words.view(np.uint8)[:] = codes


def pack_by_columns(values: np.ndarray, bits: int, words: np.ndarray) -> None:
    codes = narrowed(values, bits).reshape(-1, 32 // bits)
    words[:] = codes[:, -1]
    for column in range(32 // bits - 2, -1, -1):
        words <<= bits
        words |= codes[:, column]


def pack_by_product(values: np.ndarray, bits: int, words: np.ndarray) -> None:
    """A matrix product, which is exact in float64."""
    powers = 2.0 ** (bits * np.arange(32 // bits))
    np.copyto(words, values.reshape(-1, 32 // bits).astype(np.float64) @ powers, casting="unsafe")


def packers(bits: int) -> list[Packer]:
    if bits % 8 == 0:
        return [pack_by_cast]
    special = {1: [pack_by_packbits], 2: [pack_by_pairs], 4: [pack_by_pairs]}
    return special.get(bits, [pack_by_columns, pack_by_product])


def uniform(blocks: list[np.ndarray], low: float, high: float, scheme: str, bits: int, clip: bool) -> Rounder:
    if clip:
        count = sum(block.size for block in blocks)
        mean = sum(float(block.sum()) for block in blocks) / count
        variance = sum(float(block @ block) for block in blocks) / count - mean**2
        reach = {4: 5.028640}[bits] * math.sqrt(variance / 2)
        low, high = max(low, mean - reach), min(high, mean + reach)
    scale = (2**bits - (scheme != "floor")) / (high - low)

    def rounded(block: np.ndarray) -> np.ndarray:
        t = scratch("scaled", block.size, np.float32)
        np.subtract(np.clip(block, low, high, out=t) if clip else block, low, out=t, dtype=t.dtype)
        t *= scale
        if scheme == "nearest":
            return np.rint(t, out=t)
        if scheme == "stochastic":
            t += GENERATOR.random(dtype=np.float32, out=scratch("noise", block.size, np.float32))
        return np.clip(t, 0, 2**bits - 1, out=t)  # The cast to integers rounds down.

    return rounded


def adaptivfloat(magnitude: float, bits: int) -> Rounder:
    """On the bits of the floats, which is several times quicker than frexp."""
    mantissa_bits = bits - 1 - bits // 2
    bias = math.frexp(magnitude)[1] - 2 ** (bits // 2)
    zero_limit = np.float32(2.0 ** (bias - 1) * (1 + 2.0**-mantissa_bits)).view(np.int32)
    dropped = 23 - mantissa_bits

    def rounded(block: np.ndarray) -> np.ndarray:
        word = block.view(np.int32)
        size, code = scratch("integers", 2 * block.size, np.int32).reshape(2, -1)
        np.bitwise_and(word, 0x7FFFFFFF, out=size)
        np.right_shift(size, dropped, out=code)
        code &= 1
        code += size
        code += 2 ** (dropped - 1) - 1 - ((bias + 127) << 23)
        code >>= dropped
        np.clip(code, 1, 2 ** (bits - 1) - 1, out=code)
        kept = size > zero_limit
        np.right_shift(word, 31, out=size)
        size &= 2 ** (bits - 1)
        code |= size
        code *= kept
        return code

    return rounded


def in_numpy(x: np.ndarray, scheme: str, bits: int, clip: bool, pack: Packer, length: int) -> np.ndarray:
    x = x.astype(np.float32, copy=False)  # NumPy's arithmetic is slow in float16.
    blocks = [x[at : at + length] for at in range(0, x.size, length)]
    ends = np.array([(block.min(), block.max()) for block in blocks])
    if not np.isfinite(ends).all():
        raise ValueError("x is not finite")
    low, high = float(ends.min()), float(ends.max())
    if scheme == "adaptivfloat":
        rounded = adaptivfloat(max(-low, high), bits)
    else:
        rounded = uniform(blocks, low, high, scheme, bits, clip)
    per_word = 32 // bits
    words = np.empty(x.size // per_word, np.uint32)
    for block, at in zip(blocks, range(0, words.size, length // per_word), strict=True):
        pack(rounded(block), bits, words[at : at + length // per_word])
    return words


def check_agreement(ours: np.ndarray, theirs: np.ndarray, scheme: str, bits: int) -> None:
    """float32 rounding moves a few of NumPy's codes by one."""
    shifts = bits * np.arange(32 // bits, dtype=np.uint32)
    own, other = ((words[:BLOCK, None] >> shifts & 2**bits - 1).astype(int) for words in (ours, theirs))
    gaps = np.abs(own - other)
    if gaps.max() > 1 or gaps.mean() > (0.4 if scheme == "stochastic" else 0.01):
        raise SystemExit(f"NumPy's codes are not ours for {scheme} at {bits} bits")


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--elements", type=int, nargs="+", default=[2**20, 2**24])
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    cases = [(np.float32, "nearest", bits, False) for bits in (1, 2, 3, 4, 5, 6, 8, 10, 12, 16)]
    cases += [(np.float32, scheme, bits, False) for scheme in ("floor", "stochastic", "adaptivfloat") for bits in (4, 8)]
    cases += [(np.float32, "nearest", 4, True), (np.float16, "nearest", 8, False)]
    print(f"NumPy {np.__version__}; nanoseconds an element; the target is {TARGET} times as fast")
    print(f"{'elements':>9} {'dtype':8} {'scheme':16} bits ksubset   whole  ratio  blocks  ratio")
    for elements in arguments.elements:
        data = GENERATOR.standard_normal(max(elements // 480, 1) * 480, np.float32)
        for dtype, scheme, bits, clip in cases:
            x = data.astype(dtype, copy=False)
            ours = partial(ksubset.quantize, x, scheme, bits, clipping="laplace" if clip else None)
            rivals = [partial(in_numpy, x, scheme, bits, clip, pack, length) for pack in packers(bits) for length in (x.size, BLOCK)]
            for rival in rivals:
                check_agreement(ours().words, rival(), scheme, bits)
            rounds = [[seconds(step) for step in (ours, *rivals)] for _ in range(arguments.rounds)]
            own, *others = (1e9 * statistics.median(times) / x.size for times in zip(*rounds, strict=True))
            figures = [f"{t:7.3f} {t / own:6.1f}" for t in (min(others[::2]), min(others[1::2]))]
            name = scheme + " laplace" * clip
            print(f"{x.size:9} {x.dtype.name:8} {name:16} {bits:4} {own:7.3f}", *figures)


if __name__ == "__main__":
    main()
