"""A skewed population in strata, and the priority design from its definition."""

import numpy as np
import pandas as pd


def population(n=3000, strata=12, seed=0):
    random = np.random.default_rng(seed)
    size, group = random.lognormal(0, 0.8, n), random.integers(strata, size=n)
    return pd.DataFrame(
        {
            "id": random.permutation(10 * n)[:n] * 10**13 - 10**17,
            "name": [f"é{i}" for i in range(n)],
            "region": [f"r{h}" for h in group],
            "size": size,
            "y": size * random.normal(1 + group / strata, 0.2),
        }
    )


def philox_word(key, stream, number):
    """Word `number` of Philox4x32-10, and the block's first 64 bits, in Python's integers."""
    low = 2**32 - 1
    x, keys = [number >> 2 & low, number >> 34, stream & low, stream >> 32], [key & low, key >> 32]
    for _ in range(10):
        a, b = 0xD2511F53 * x[0], 0xCD9E8D57 * x[2]
        x = [b >> 32 ^ x[1] ^ keys[0], b & low, a >> 32 ^ x[3] ^ keys[1], a & low]
        keys = [(keys[0] + 0x9E3779B9) & low, (keys[1] + 0xBB67AE85) & low]
    return x[number & 3], x[0] | x[1] << 32


def priority_sample(weights, ids, k, seed):
    """The positions of the k largest w / u, ascending, and min(1, w / the next largest)."""
    fine = philox_word(~seed % 2**64, 0, 4 * (2**64 - 1))[1]
    bits = [
        (philox_word(seed, 0, i % 2**64)[0], philox_word(seed, fine, i % 2**64)[0])
        for i in map(int, ids)
    ]
    priority = weights / np.array([(high + (low + 0.5) / 2**32) / 2**32 for high, low in bits])
    order = np.argsort(-priority)
    return np.sort(order[:k]), np.minimum(1, weights[np.sort(order[:k])] / priority[order[k]])
