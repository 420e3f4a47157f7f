"""How often total ± 1.96 standard errors, from `horvitz_thompson`, holds the true total.

There are 5,000 items, with LogNormal(0, 1) weights and y = weight * N(1, 0.2^2). They are shuffled
before each of 10,000 draws.
"""

import numpy as np
from sampling_designs import DESIGNS

import ksubset

ITEMS = 5000
SIZES = (50, 200, 500)
BATCHES, ROWS = 40, 250


def coverage(design: str, k: int) -> float:
    random = np.random.default_rng(0)
    w = random.lognormal(0, 1, ITEMS)
    y = w * random.normal(1, 0.2, ITEMS)
    order = np.stack([random.permutation(ITEMS) for _ in range(ROWS)])
    covered = 0
    for _ in range(BATCHES):
        order = random.permutation(ITEMS)[order]
        drawn = ksubset.sample(w[order], k, design=design, seed=random)
        estimate = ksubset.horvitz_thompson(y[np.take_along_axis(order, drawn.index, 1)], drawn)
        covered += np.sum(abs(estimate.total - y.sum()) < 1.96 * estimate.standard_error)
    return covered / (BATCHES * ROWS)


def main() -> None:
    print("| Design |", " | ".join(f"k = {k}" for k in SIZES), "|")
    print("|---" * (len(SIZES) + 1) + "|")
    for design in DESIGNS:
        print(f"| `{design}` |", " | ".join(f"{coverage(design, k):.1%}" for k in SIZES), "|")


if __name__ == "__main__":
    main()
