"""Measures each design's variance and cost, and draws the plot of docs/figures.md.

    python bench/python/sampling_designs.py [--plot docs/sampling-designs.svg]

The population is made up: log-normal weights in no order, and values that follow them with noise.
A variance is the mean squared error of the estimated total over many draws. A cost is the median
time of one call on one thread, with its set-up and without. The plot needs matplotlib.

By default it draws 2,000 of 10,000 items 5,000 times, and a value is its weight times N(1, 0.5^2).
"""

import argparse
from functools import partial
from typing import NamedTuple

import numpy as np
from loss_bench import median_seconds

import ksubset

ITEMS, K = 10_000, 2_000
DESIGNS = [
    "uniform_replace",
    "uniform",
    "multinomial",
    "poisson",
    "successive",
    "systematic",
    "pivotal",
    "conditional_poisson",
]


class Point(NamedTuple):
    design: str
    # Over the squared total.
    variance: float
    # The mean variance estimate, without joint probabilities, over the variance.
    estimated: float
    call_us: float
    prepared_us: float


def costs(w: np.ndarray) -> np.ndarray:
    """Microseconds for each design, with the set-up and without. The designs take turns."""
    calls = []
    for design in DESIGNS:
        calls.append(partial(ksubset.sample, w, K, design=design, seed=0))
        calls.append(partial(ksubset.Sampler(w, K, design=design).draw, seed=0))
    return 1e6 * np.reshape(median_seconds(calls, "cpu", 101), (-1, 2))


def variances(design: str, w: np.ndarray, y: np.ndarray, draws: int) -> tuple[float, float]:
    sampler = ksubset.Sampler(w, K, design=design)
    batches = (sampler.draw(100, seed=seed) for seed in range(draws // 100))
    estimates = [ksubset.horvitz_thompson(y[drawn.index], drawn) for drawn in batches]
    variance = np.mean([(estimate.total - y.sum()) ** 2 for estimate in estimates])
    return variance / y.sum() ** 2, np.mean([e.variance for e in estimates]) / variance


def plot(points: list[Point], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ksubset"})
    figure, panels = plt.subplots(1, 2, figsize=(10, 4.2), sharey=True, layout="constrained")
    titles = {"call_us": "sample(w, k)", "prepared_us": "Sampler.draw()"}
    for panel, (cost, title) in zip(panels, titles.items(), strict=True):
        for point, marker in zip(points, "vs^Xo*DP", strict=True):
            x = getattr(point, cost)
            panel.loglog(x, point.variance, marker, markersize=9, alpha=0.85, label=point.design)
        panel.set(title=title, xlabel="microseconds a sample")
        panel.xaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("variance of the estimate / total²")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(f"{K:,} of {ITEMS:,} items: lower left is better")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--plot", metavar="FILE.svg")
    parser.add_argument("--draws", type=int, default=5000)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    w = random.lognormal(0, 1, ITEMS)
    y = w * random.normal(1, 0.5, ITEMS)
    points = [
        Point(design, *variances(design, w, y, args.draws), *cost)
        for design, cost in zip(DESIGNS, costs(w), strict=True)
    ]
    print("| design | standard error | estimated variance / true | `sample` | `Sampler.draw` |")
    print("|---|---|---|---|---|")
    for design, variance, estimated, call, prepared in points:
        times = f"{call:.0f} µs | {prepared:.0f} µs"
        print(f"| `{design}` | {variance**0.5:.2%} | {estimated:.2f} | {times} |")
    if args.plot:
        plot(points, args.plot)


if __name__ == "__main__":
    main()
