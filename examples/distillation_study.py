"""Students of GPT-2 from dense targets, and from three sparse kinds at equal bytes.

    pip install transformers matplotlib
    python examples/distillation_study.py BOOK.txt --plot out.svg

The sampled targets have k tokens. The others get the least size at which they take no fewer bytes,
with a draw's count in Elias's gamma code. All are drawn once, as a store would hold them. A seed
sets the draws and the student's start, and all students see the batches in one order. All have
train_student.py's model and learning rate, which is not tuned. A seventeenth is held out.
"""

import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from cache_targets import TEACHER, text_windows
from experiment import (
    basic_parser,
    new_figure,
    output_file,
    positive,
    print_table,
    save_figure,
    summary,
)
from torch import Tensor
from train_student import Student
from transformers import AutoModelForCausalLM

import ksubset.torch as kt

LENGTH, BATCH = 128, 4
MEASURES = "KL to the teacher", "Perplexity", "Calibration error, %"
Pair = tuple[Tensor, Tensor]


def sampled(logits: Tensor, size: int) -> Pair:
    targets = kt.sample_targets(logits, size)
    return targets.index, targets.weight


def largest(logits: Tensor, size: int) -> Pair:
    values, index = logits.topk(size)
    return index, values.softmax(-1)


def with_replacement(logits: Tensor, size: int) -> Pair:
    index = kt.sample(logits.softmax(-1), size, design="multinomial").index
    return index, torch.full(index.shape, 1 / size)


SPARSE = {"sampled": sampled, "top-k": largest, "with replacement": with_replacement}


def stored_bytes(
    draw: Callable[[Tensor, int], Pair], size: int, tokens: Tensor, logits: Tensor
) -> float:
    """For each position. The store would spend more on the counts of repeated draws than need be,
    so it gets their indices alone, and the gamma code's bits after its first are added."""
    (index, weight), count_bits = draw(logits, size), 0.0
    if draw is with_replacement:
        repeats = (index[..., None] == index[..., None, :]).sum(-1)
        count_bits = (2 * repeats.log2().floor() / repeats).sum().item()
        index = index.masked_fill(F.pad(index.diff() == 0, (1, 0)), -1)
    with tempfile.TemporaryDirectory() as folder:
        with kt.TargetWriter(folder, size, logits.shape[-1]) as writer:
            writer.append(tokens, (index, weight))
        written = sum(file.stat().st_size for file in Path(folder).iterdir())
    return (written + count_bits / 8) / tokens.numel()


def equal_sizes(
    k: int, kinds: list[str], tokens: Tensor, logits: Tensor
) -> dict[str, tuple[int, float]]:
    sizes = {"sampled": (k, stored_bytes(sampled, k, tokens, logits))}
    for name in (name for name in [*SPARSE][1:] if name in kinds):
        size = max(k // 2, 1)
        while (found := stored_bytes(SPARSE[name], size, tokens, logits)) < sizes["sampled"][1]:
            size += 1
        sizes[name] = size, found
    return sizes


def measure(model: Any, windows: Tensor, teacher_logits: Tensor) -> list[float]:
    """The calibration error is of the likeliest token's probability, in 15 bins of equal count."""
    divergence, surprise, confidence, hits = [], [], [], []
    for rows in torch.arange(len(windows)).split(BATCH):
        own, following = model(windows[rows]).logits.log_softmax(-1), windows[rows, 1:]
        taught = teacher_logits[rows].log_softmax(-1)
        divergence.append(F.kl_div(own, taught, log_target=True, reduction="none").sum(-1))
        surprise.append(-own[:, :-1].gather(-1, following[..., None]))
        best = own[:, :-1].max(-1)
        confidence.append(best.values.exp().flatten())
        hits.append((best.indices == following).flatten())
    gaps = (torch.cat(confidence) - torch.cat(hits).float())[torch.cat(confidence).argsort()]
    error = sum(abs(part.sum().item()) for part in gaps.tensor_split(15)) / len(gaps)
    means = [torch.cat(terms).mean().item() for terms in (divergence, surprise)]
    return [means[0], math.exp(means[1]), 100 * error]


def plot(figures: dict[str, list[list[float]]], paths: list[Path]) -> None:
    figure = new_figure(9, 2.2)
    for column, axes in enumerate(figure.subplots(1, len(MEASURES), sharey=True)):
        for name, runs in reversed(figures.items()):
            axes.plot([run[column] for run in runs], [name] * len(runs), "o", alpha=0.6)
        axes.set_xlabel(MEASURES[column])
        axes.margins(x=0.1, y=0.2)
        axes.grid(axis="x", alpha=0.3)
    save_figure(figure, paths)


def main() -> None:
    parser = basic_parser(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--sequences", type=positive, default=1024, help="of 128 tokens")
    parser.add_argument("-k", type=positive, default=16)
    kinds = ["dense", *SPARSE]
    parser.add_argument("--kinds", choices=kinds, nargs="+", default=kinds)
    parser.add_argument("--epochs", type=positive, default=2)
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--plot", type=output_file, nargs="+", default=[])
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    held = max(args.sequences // 16, 1)
    whole = text_windows(args.text, TEACHER, LENGTH)[:-1]
    if len(whole) < args.sequences + held:
        parser.error(f"{args.text} has {len(whole)} sequences, but needs {args.sequences + held}")
    windows = torch.stack(whole)[torch.randperm(len(whole))[: args.sequences + held]]

    teacher = AutoModelForCausalLM.from_pretrained(TEACHER).eval().requires_grad_(False)
    features = torch.cat([teacher.transformer(x).last_hidden_state for x in windows.split(BATCH)])
    some = slice(min(32, args.sequences))
    sizes = equal_sizes(args.k, args.kinds, windows[some], teacher.lm_head(features[some]))
    print(sizes, file=sys.stderr)

    steps, students = args.epochs * math.ceil(args.sequences / BATCH), {}
    for name in args.kinds:
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            students[name, seed] = Student(teacher.config.vocab_size, LENGTH, steps)
    batches = torch.arange(args.sequences).split(BATCH)
    drawn: dict[tuple[str, int, int], Pair] = {}
    order = [i for _ in range(args.epochs) for i in torch.randperm(len(batches)).tolist()]
    for step, number in enumerate(order, 1):
        tokens, logits = windows[batches[number]], teacher.lm_head(features[batches[number]])
        dense = logits.flatten(0, 1).softmax(-1)
        for (name, seed), student in students.items():
            if name == "dense":
                student.step(F.cross_entropy(student.model(tokens).logits.flatten(0, 1), dense))
                continue
            if (name, seed, number) not in drawn:
                drawn[name, seed, number] = SPARSE[name](logits, sizes[name][0])
            student.step(student.loss(tokens, drawn[name, seed, number]))
        print(f"step {step} of {steps}", file=sys.stderr)

    figures: dict[str, list[list[float]]] = {}
    held_out, taught = windows[-held:], teacher.lm_head(features[-held:])
    with torch.no_grad():
        for (name, _), student in students.items():
            figures.setdefault(name, []).append(measure(student.model, held_out, taught))
    rows = []
    for name, runs in figures.items():
        size = "{}, {:.1f}".format(*sizes[name]) if name in sizes else ""
        kl, perplexity, calibration = zip(*runs, strict=True)
        cells = summary(kl, ".3f"), summary(perplexity, ".0f"), summary(calibration)
        rows.append([name, size, *cells])
    print_table("Held out", ["Targets", "Size, bytes", *MEASURES], rows)
    if args.plot:
        plot(figures, args.plot)


if __name__ == "__main__":
    main()
