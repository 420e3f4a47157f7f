"""Times the samplers beside torch.multinomial, NumPy's choice and R's UPmaxentropy.

    python bench/python/sampling_bench.py [--device cpu|cuda] [--rounds 15]

One thread, with the set-up in every call. Weights are from U(0.1, 1.1). Rivals take turns, and each
figure is a median. Ours also returns probabilities and scales; NumPy is given weights that already
sum to 1, and R its inclusion probabilities. The R row needs Rscript and its `sampling` package.
The exit status is 1 if a target is missed.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from loss_bench import median_seconds, print_row

import ksubset
import ksubset.torch as kt

MILLION = 1_000_000

R_TIMING = """
library(sampling)
pi <- inclusionprobabilities(scan("stdin", quiet = TRUE), 400)
once <- function() system.time(stopifnot(sum(UPmaxentropy(pi)) == 400))[["elapsed"]]
cat(median(replicate(3, once())))
"""

# A process of its own, whose peak is not that of the other rows. Linux counts it in KiB.
PEAK_MEMORY = """
import numpy as np, ksubset
w = np.random.default_rng(0).uniform(0.1, 1.1, 10**6)
ksubset.sample(w, 10**5, design="conditional_poisson")
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


class Row(NamedTuple):
    work: str
    ours: str
    rival: str
    result: str
    target: str
    met: bool | None


def weights(n: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.1, 1.1, n)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds < 1e-3 else 1}f} ms"


def faster(work: str, ours: float, rival: str, theirs: float, least: int) -> Row:
    times = milliseconds(ours), f"{rival} {milliseconds(theirs)}"
    return Row(work, *times, f"{theirs / ours:,.1f}x", f"{least}x", theirs / ours >= least)


def beside_torch(w: torch.Tensor, k: int, design: str, least: int, rounds: int) -> Row:
    rivals = [
        partial(kt.sample, w, k, design=design),
        partial(torch.multinomial, w, k, replacement=design == "multinomial"),
    ]
    ours, theirs = median_seconds(rivals, w.device.type, rounds)
    rows = f" in each of {len(w):,} rows" if w.ndim == 2 else ""
    work = f"{design}, {k:,} of {w.shape[-1]:,}{rows}, {str(w.dtype).removeprefix('torch.')}"
    return faster(work, ours, "torch.multinomial", theirs, least)


def beside_numpy(rounds: int) -> Row:
    w = weights(MILLION)
    rivals = [
        partial(ksubset.sample, w, 100_000, design="multinomial"),
        partial(np.random.default_rng(0).choice, MILLION, 100_000, p=w / w.sum()),
    ]
    ours, theirs = median_seconds(rivals, "cpu", rounds)
    return faster("multinomial, 100,000 of 1,000,000, float64", ours, "choice", theirs, 2)


def fit_and_draw(n: int, k: int) -> partial[ksubset.Sample]:
    return partial(ksubset.sample, weights(n), k, design="conditional_poisson")


def beside_r(rounds: int) -> Row:
    work = "conditional_poisson, 400 of 1,000"
    (ours,) = median_seconds([fit_and_draw(1000, 400)], "cpu", rounds)
    if shutil.which("Rscript") is None:
        return Row(work, milliseconds(ours), "no Rscript here", "", "100x", None)
    numbers = "\n".join(map(str, weights(1000)))
    theirs = subprocess.check_output(["Rscript", "-e", R_TIMING], input=numbers, text=True)
    return faster(work, ours, "UPmaxentropy", float(theirs), 100)


def at_scale(rounds: int) -> Iterator[Row]:
    work = "conditional_poisson, 100,000 of 1,000,000"
    rivals = [fit_and_draw(MILLION, 100_000), fit_and_draw(100_000, 10_000)]
    large, small = median_seconds(rivals, "cpu", rounds)
    times = milliseconds(large), f"10,000 of 100,000 {milliseconds(small)}"
    yield Row(work, *times, f"{large / small:.1f}x the time", "at most 12x", large <= 12 * small)
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY]))
    yield Row(work, "", "", f"{peak / 1e6:.0f} MB, the whole process", "under 1 GB", peak < 1e9)


def cpu_rows(rounds: int) -> Iterator[Row]:
    for design, k, least in (
        ("successive", 1000, 8),
        ("systematic", 1000, 8),
        ("multinomial", 100_000, 2),
    ):
        for dtype in torch.float32, torch.float64:
            yield beside_torch(
                torch.tensor(weights(MILLION), dtype=dtype), k, design, least, rounds
            )
    yield beside_numpy(rounds)
    yield beside_r(rounds)
    yield from at_scale(rounds)


def cuda_rows(rounds: int) -> Iterator[Row]:
    for shape, k in ((1024, 32_768), 64), ((2**24,), 100_000):
        w = torch.rand(shape, device="cuda") + 0.1
        for design in "successive", "systematic":
            yield beside_torch(w, k, design, 3, rounds)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="left out, both")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    torch.set_num_threads(1)

    missed = False
    for device in [args.device] if args.device else ["cpu", "cuda"]:
        if device == "cuda" and not torch.cuda.is_available():
            print("\nThere is no CUDA device, so the GPU rows were not run.")
            return int(missed or args.device == "cuda")
        where = torch.cuda.get_device_name() if device == "cuda" else "one thread"
        print(f"\ntorch {torch.__version__}, NumPy {np.__version__}, {where}\n")
        print_row(["work", "ksubset", "beside", "result", "target", ""])
        print_row(["---"] * len(Row._fields))
        for row in (cpu_rows if device == "cpu" else cuda_rows)(args.rounds):
            print_row([*row[:-1], {True: "met", False: "MISSED", None: "not run"}[row.met]])
            missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
