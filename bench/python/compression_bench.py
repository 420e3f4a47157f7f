"""Size against damage and time, for pretrained models: ksubset's settings, and nncodec.

    pip install huggingface_hub matplotlib nncodec safetensors scikit-image timm transformers
    python bench/python/compression_bench.py [--models resnet18 ...] [--settings default ...]
    python bench/python/compression_bench.py --curves --plot docs/compression.svg

A setting is `default`, `ratio=R`, `bits=N`, `nncodec=QP` or `nncodec-tuned=QP`. Results are kept in
--cache, so delete that after a change to the method. Times are CPU seconds, on one thread. It fails
if a target is missed.

Images are 40 crops of five photographs. Text is 2,048 tokens of Python's reference manual, or for
DistilBERT 576 masked ones of 4,096. nncodec's own steps ruin ResNet-50, so `nncodec-tuned` gives it
a step for each tensor, a scale for each filter and a finer table of tokens.
"""

import argparse
import json
import math
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from model_answers import MODELS, Model, Weights
from safetensors.torch import load_file

import ksubset

Result = dict[str, float]

# The least ratio, and the most KL divergence.
TARGETS = {
    ("timm/resnet18.a1_in1k", "default"): (4.5, 0.005),
    ("timm/resnet18.a1_in1k", "ratio=7.3"): (7.3, 0.01),
    ("microsoft/resnet-50", "default"): (4.5, 0.005),
    ("distilbert/distilgpt2", "default"): (4, 0.005),
    ("google/vit-base-patch16-224", "default"): (4, 0.005),
    ("distilbert/distilbert-base-uncased", "default"): (4, 0.005),
}
CURVES = {
    "timm/resnet18.a1_in1k": "default ratio=6 ratio=7.3 ratio=10 bits=8 bits=6 bits=5"
    " nncodec=-34 nncodec=-28 nncodec-tuned=-18 nncodec-tuned=-10",
    "microsoft/resnet-50": "default ratio=6 ratio=7.3 ratio=10 bits=8 bits=6 bits=5"
    " nncodec=-34 nncodec-tuned=-18 nncodec-tuned=-10",
    "distilbert/distilgpt2": "default ratio=6 ratio=7.3 ratio=10 bits=8 bits=6 bits=5"
    " nncodec-tuned=-18 nncodec-tuned=-10",
}
METHODS = {
    "ksubset: no options, --ratio": ("default", "ratio"),
    "ksubset --bits (k-means)": ("bits",),
    "nncodec, its own allocation": ("nncodec",),
    "nncodec, steps set for it": ("nncodec-tuned",),
}


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def by_ksubset(model: Model, setting: str, packed: Path) -> tuple[Weights, float, float]:
    name, _, value = setting.partition("=")
    options = {name: json.loads(value)} if value else {}
    restored = packed.with_name("restored")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        there = cpu_seconds(lambda: ksubset.compress(model.file, packed, **options))
    back = cpu_seconds(lambda: ksubset.decompress(packed, restored))
    return load_file(restored), there, back


def filter_scales(quarter_octaves: np.ndarray) -> np.ndarray:
    return np.exp2(quarter_octaves / 4).astype(np.float32).reshape(-1, 1, 1, 1)


def by_nncodec(model: Model, setting: str, packed: Path) -> tuple[Weights, float, float]:
    """With dependent quantisation. It is spared the integers and masks, which count as no bytes.

    `nncodec` lets it allot its steps. `nncodec-tuned` gives it one for each tensor: 2^(QP/4) times
    the standard deviation and the square root of the size over the model's typical size, where a
    long matrix counts as twice its square. It also divides each convolution's filters by their RMS,
    which are coded beside them; otherwise ResNet-50's weak filters drown. A table of tokens gets a
    step 4 times finer still.
    """
    from nncodec import nnc

    name, _, qp = setting.partition("=")
    weights = load_file(model.file)
    arrays = {
        key: tensor.numpy()
        for key, tensor in weights.items()
        if tensor.is_floating_point() and not key.endswith(".attn.bias")
    }
    options = {"qp": int(qp), "opt_qp": True}
    scaled = [key for key, array in arrays.items() if array.ndim == 4 and name == "nncodec-tuned"]
    for key in scaled:
        rms = np.sqrt(np.square(arrays[key], dtype=np.float64).mean((1, 2, 3))).clip(1e-30)
        arrays[f"{key}.log_rms"] = np.int32(np.round(4 * np.log2(rms)))
        arrays[key] = arrays[key] / filter_scales(arrays[f"{key}.log_rms"])
    if name == "nncodec-tuned":
        matrices = {key: array for key, array in arrays.items() if array.ndim > 1}
        sizes = {
            key: math.log2(a.size * min(1, 2 * min(a.shape[:2]) / max(a.shape[:2])))
            for key, a in matrices.items()
        }
        total = sum(array.size for array in matrices.values())
        typical = sum(array.size * sizes[key] for key, array in matrices.items()) / total
        steps = {
            key: int(qp) + round(4 * math.log2(array.std()) + 2 * (sizes[key] - typical))
            for key, array in matrices.items()
        }
        for key, array in matrices.items():
            steps[key] -= 8 if array.ndim == 2 and len(array) > 16 * array.shape[1] else 0
        options = {"qp_per_tensor": steps}
    there = cpu_seconds(lambda: nnc.compress(arrays, str(packed), use_dq=True, **options))
    back = cpu_seconds(lambda: arrays.update(nnc.decompress(str(packed))))
    for key in scaled:
        arrays[key] = arrays[key] * filter_scales(arrays.pop(f"{key}.log_rms"))
    return weights | {key: torch.from_numpy(array) for key, array in arrays.items()}, there, back


def measure(model: Model, setting: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "packed")
        codec = by_nncodec if setting.startswith("nncodec") else by_ksubset
        weights, there, back = codec(model, setting, packed)
        ratio = model.file.stat().st_size / packed.stat().st_size
        divergence, same = model.compare(weights)
    return {"ratio": ratio, "kl": divergence, "same": same, "compress": there, "restore": back}


def plot(results: dict[str, dict[str, Result]], path: Path) -> None:
    from matplotlib import pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0"})
    figure, panels = plt.subplots(1, len(CURVES), figsize=(11, 3.9), sharey=True, sharex=True)
    for panel, (name, settings) in zip(panels, CURVES.items(), strict=True):
        for (label, kinds), marker in zip(METHODS.items(), "os^v", strict=True):
            points = [results[name][s] for s in settings.split() if s.partition("=")[0] in kinds]
            points.sort(key=lambda point: point["ratio"])
            ratios, divergences = ([point[key] for point in points] for key in ("ratio", "kl"))
            panel.semilogy(ratios, divergences, marker=marker, label=label)
        panel.axhline(0.005, color="grey", linestyle=":", label="KL 0.005")
        panel.set(title=name.partition("/")[2], xlabel="times smaller")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("KL divergence, nats (lower is better)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="lower center", ncols=5)
    figure.tight_layout(rect=(0, 0.08, 1, 1))
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--settings", nargs="+", default=["default"])
    parser.add_argument("--curves", action="store_true", help="the plot's models and settings")
    parser.add_argument("--plot", type=Path, help="with --curves")
    parser.add_argument("--cache", type=Path, default=Path("build/compression_bench"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    saved = arguments.cache / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}

    print("| Model | Setting | Ratio | KL | Same top 1 | Compress, s | Restore, s |")
    print("|---|---|---|---|---|---|---|")
    missed = []
    for name in CURVES if arguments.curves else MODELS:
        if not any(part in name for part in arguments.models):
            continue
        model = Model(name, arguments.cache)
        for setting in CURVES[name].split() if arguments.curves else arguments.settings:
            if setting not in results.setdefault(name, {}):
                results[name][setting] = measure(model, setting)
                saved.write_text(json.dumps(results))
            row = results[name][setting]
            print(
                f"| {name} | {setting} | {row['ratio']:.2f} | {row['kl']:.2g} | {row['same']:.1%} "
                f"| {row['compress']:.2f} | {row['restore']:.2f} |",
                flush=True,
            )
            least_ratio, most_divergence = TARGETS.get((name, setting), (0, math.inf))
            if not (row["ratio"] >= least_ratio and row["kl"] <= most_divergence):
                missed.append(f"{name}, {setting}")
    if arguments.plot:
        plot(results, arguments.plot)
    if missed:
        sys.exit("targets missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
