"""Writes the files beside it with the libraries that users save with.

Needs numpy, pandas, ml_dtypes and safetensors. Each file holds SCORES or LABELS.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
from safetensors.numpy import save_file

HERE = Path(__file__).parent
# Exact in every float type down to 8 bits.
SCORES = np.array([[1, 2, 3, 4], [-0.5, 0.25, 1.5, -2], [0, -6, 0.75, 8]])
LABELS = np.array([0, 2, 3])

for name, array, version in [
    ("scores_f4", SCORES.astype("<f4"), 1),
    ("scores_f8_v2", SCORES.astype("<f8"), 2),
    ("scores_f2_v3", SCORES.astype("<f2"), 3),
    ("scores_f4_big_endian", SCORES.astype(">f4"), 1),
    ("scores_f2_big_endian", SCORES.astype(">f2"), 1),
    ("scores_f8_big_endian_fortran", np.asfortranarray(SCORES.astype(">f8")), 1),
    ("scores_f4_three_axes", SCORES.astype("<f4").reshape(3, 1, 4), 1),
    ("labels_i8", LABELS.astype("<i8"), 1),
    ("labels_u1_column", LABELS.astype("u1").reshape(3, 1), 1),
    ("labels_i4_big_endian", LABELS.astype(">i4"), 1),
]:
    with (HERE / f"{name}.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version=(version, 0))

types = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
tensors = {name: SCORES.astype(dtype) for name, dtype in types.items()}
save_file(tensors | {"labels": LABELS}, HERE / "several.safetensors", {"format": "np"})
save_file({"logits": tensors["bf16"]}, HERE / "scores_bf16.safetensors")

named = pd.DataFrame(SCORES, columns=["cat", "café", 'a "b", c', "sea lion"])
pd.DataFrame(SCORES).to_csv(HERE / "scores_pandas.csv")
named.to_csv(HERE / "scores_pandas_german.csv", sep=";", decimal=",", encoding="cp1252")
named.to_csv(HERE / "scores_pandas_utf16.tsv", sep="\t", index=False, encoding="utf-16")
np.savetxt(HERE / "scores_savetxt.txt", SCORES, header="a b c d")
np.savetxt(HERE / "labels_savetxt.txt", LABELS)
pd.Series(LABELS).to_csv(HERE / "labels_pandas.csv")
