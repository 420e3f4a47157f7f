"""Compares the top-5 losses with cross-entropy on many classes: clean, noisy and long-tailed.

A bag of words names the kind of a noun from its definition in WordNet. A class has 60 definitions
to train on, 20 to tune on and 20 to test on.

The bag has width 64, and trains for 8 epochs. Each loss tries five learning rates with two values
of its own option: tau of 0.2 or 1 for the smooth loss, and label smoothing of 0 or 0.3 for the
others. Seed 0 tries that grid, and all seeds use its best point on the validation set.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
import wordnet_data
from descent import accuracy, descend
from experiment import (
    Figures,
    basic_parser,
    open_results,
    output_file,
    positive,
    print_table,
    summary,
    tuned,
)
from torch import Tensor, nn

import ksubset.torch as kt

K, WIDTH = 5, 64
SETTINGS = ("clean", "noise among 5", "noise among all", "long tail")
Examples = tuple[Tensor, Tensor]  # words and labels

# Each has one option of its own to tune, beside the learning rate.
LOSSES: dict[str, tuple[Callable[[Tensor, Tensor, float], Tensor], Sequence[float]]] = {
    "cross-entropy": (lambda s, y, own: F.cross_entropy(s, y, label_smoothing=own), (0, 0.3)),
    "smooth": (lambda s, y, own: kt.smooth_topk_loss(s, y, K, tau=own), (0.2, 1)),
    "top-k cross-entropy": (
        lambda s, y, own: kt.topk_cross_entropy(s, y, [1 / K] * K, label_smoothing=own),
        (0, 0.3),
    ),
}


def examples(words: Tensor) -> Examples:
    return words.flatten(0, 1), torch.arange(len(words)).repeat_interleave(words.shape[1])


def spoiled(words: Tensor, setting: str) -> Examples:
    """Noise redraws 60% of the labels. A long tail leaves a class from 2 to 60 examples."""
    (x, labels), (classes, each, _) = examples(words), words.shape
    if setting == "long tail":
        sizes = each * (2 / each) ** (torch.randperm(classes) / (classes - 1))
        kept = (torch.arange(each) < sizes.round()[:, None]).flatten()
        return x[kept], labels[kept]
    if setting == "clean":
        return x, labels
    size = K if setting == "noise among 5" else classes
    redrawn = (labels // size * size + torch.randint_like(labels, size)).clamp(max=classes - 1)
    return x, redrawn.where(torch.rand(len(labels)) < 0.6, labels)


def train(
    words: Tensor,
    setting: str,
    loss: str,
    adjusted: bool,
    epochs: int,
    *,
    rate: float,
    own: float,
    seed: int,
) -> Figures:
    torch.manual_seed(seed)
    x, labels = spoiled(words[:, :60], setting)
    bag = nn.EmbeddingBag(wordnet_data.WORDS, WIDTH, mode="sum")
    model = nn.Sequential(bag, nn.Dropout(0.3), nn.Linear(WIDTH, len(words)))
    nn.init.normal_(bag.weight, std=0.01)
    # Logit adjustment (Menon et al., ICLR 2021). The smooth loss divides its scores by k * tau.
    shift = labels.bincount(minlength=len(words)).log() * (K * own if loss == "smooth" else 1)

    def loss_of(rows: Tensor) -> Tensor:
        scores = model(x[rows])
        return LOSSES[loss][0](scores + shift if adjusted else scores, labels[rows], own)

    descend([{"params": model.parameters(), "lr": rate}], loss_of, len(x), 512, epochs)
    validation, test = examples(words[:, 60:80]), examples(words[:, 80:])
    with torch.no_grad():
        held_out, scores = model.eval()(validation[0]), model(test[0])
    return {
        "validation": accuracy(held_out, validation[1], K),
        "top-1": accuracy(scores, test[1]),
        "top-5": accuracy(scores, test[1], K),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = basic_parser(__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=wordnet_data.DEFAULT_FILE, help="WordNet's data.noun")
    add("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    add("--epochs", type=positive, default=8)
    add("--seeds", type=positive, default=3, help="how many times to repeat each run")
    add("--results", type=output_file, help="a JSON file to save runs in, and to resume from")
    args = parser.parse_args(arguments)
    try:
        words = wordnet_data.load(args.data)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.data}: {error}. Debian's wordnet-base has the file")
    results = open_results(parser, args.results)
    torch.set_num_threads(args.threads)

    rows, checksum = [], zlib.crc32(words.numpy().tobytes())
    for setting in args.settings:
        for adjusted in (False, True) if setting == "long tail" else (False,):
            for loss, (_, own) in LOSSES.items():
                settings, grid = (
                    (setting, loss, adjusted, args.epochs),
                    {"rate": (0.003, 0.005, 0.01, 0.03, 0.1), "own": own},
                )
                run = functools.partial(train, words, *settings)
                point, found = tuned(results, f"{checksum} {settings}", grid, run, args.seeds)
                name = loss + ", adjusted" * adjusted
                rows.append(
                    [setting, name, summary(found["top-5"]), summary(found["top-1"]), point]
                )
    print_table(f"{len(words)} classes", ["Labels", "Loss", "Top-5", "Top-1", "Chosen"], rows)


if __name__ == "__main__":
    main()
