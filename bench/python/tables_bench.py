"""Times strata, a reservoir, Dask and WeightedSampler beside what people use, on one thread.

    pip install pandas "dask[dataframe]" pyarrow torch

Weights are from U(0.1, 1.1), and rows are in random order. Rivals take turns, and each figure is a
median. Dask reads 20 Parquet files of a million rows, with its synchronous scheduler.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow
import torch
from torch.utils.data import WeightedRandomSampler

import ksubset
import ksubset.dask
import ksubset.torch as kt

ROWS = 10_000_000
STREAM = """
import sys, time, numpy as np, ksubset
w, reservoir = np.random.default_rng(0).uniform(0.1, 1.1, 10**6), ksubset.Reservoir(1000, 0)
ids, start = np.arange(10**6) * 7919, time.perf_counter()
for batch in range(int(sys.argv[1])):
    reservoir.update(w, np.add(ids, 1, out=ids) if sys.argv[2] == "ids" else None)
reservoir.sample()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(time.perf_counter() - start, peak)
"""


def compare(
    name: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int
) -> None:
    def seconds(job: Callable[[], object]) -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    times = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    own, other = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    speed_up = statistics.median(b / a for a, b in times)
    print(f"| {name} | {own:.0f} | {other:.0f} | {speed_up:.2f} |", flush=True)


def strata(table: pd.DataFrame, rounds: int) -> None:
    for design in ("systematic", "successive", "priority"):
        compare(
            f"10 of each of 10,000 strata, {design}; pandas",
            lambda design=design: table.take(
                ksubset.sample(table["w"], counts=10, strata=table["g"], design=design).index
            ),
            lambda: table.groupby("g").sample(10, weights="w"),
            rounds,
        )


def loaders(table: pd.DataFrame, rounds: int) -> None:
    w = torch.tensor(table["w"].to_numpy())
    compare(
        "making a sampler and one epoch of 100,000; WeightedRandomSampler",
        lambda: list(kt.WeightedSampler(w, 100_000)),
        lambda: list(WeightedRandomSampler(w, 100_000, replacement=False)),
        rounds,
    )


def frames(table: pd.DataFrame, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        for number in range(20):
            part = table[number % 10 * 10**6 :][: 10**6]
            part = part.assign(g=part["g"] % 100, id=np.arange(10**6) * 20 + number)
            part.to_parquet(f"{folder}/part.{number}.parquet", index=False)
        frame = dd.read_parquet(folder)
        for options in ({"ids": "id"}, {}, {"ids": "id", "strata": "g"}):
            compare(
                f"Dask, 1,000 with {' and '.join(options) or 'positions'}; summing the columns",
                lambda options=options: ksubset.dask.sample(frame, 1000, weights="w", **options),
                lambda: frame.sum().compute(),
                rounds,
            )


def streams(_: pd.DataFrame, rounds: int) -> None:
    for kind, batches in ((kind, n) for kind in ("positions", "ids") for n in (10, 100)):
        command = [sys.executable, "-c", STREAM, str(batches), kind]
        runs = [subprocess.check_output(command).split() for _ in range(rounds)]
        seconds, peak = (
            statistics.median(map(float, column)) for column in zip(*runs, strict=True)
        )
        print(f"| reservoir, {batches}e6 {kind}, {peak / 1024:.1f} MiB | {1e3 * seconds:.0f} | | |")


def main() -> None:
    groups = {group.__name__: group for group in (strata, loaders, frames, streams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=groups)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    pyarrow.set_cpu_count(1)
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"g": random.integers(10_000, size=ROWS), "w": random.uniform(0.1, 1.1, ROWS)}
    )
    print("| Work; baseline | ms | Baseline, ms | Speed-up |\n|---|---|---|---|")
    for group in [groups[args.only]] if args.only else groups.values():
        group(table, args.rounds)


if __name__ == "__main__":
    main()
