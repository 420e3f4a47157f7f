"""The MNIST recipe of Adelman et al. (NeurIPS 2021) on Fashion-MNIST, dense and with top-k.

    python examples/sampled_paper.py --results paper.json --plot paper.svg

It reports test accuracy, and the time that each takes to reach the dense network's.

The network has 5 x 5 convolutions 1 -> 32 -> 64 with max pooling, then 3,136 -> 1,024 -> 10, with
dropout 0.5 and no batch norm. It trains on 55,000 images by SGD at a constant 0.01, with momentum
0.5 and batch 64. The second convolution is sampled by topk at ratio 0.5.
"""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from experiment import (
    Figures,
    Results,
    difference,
    new_figure,
    open_inputs,
    positive,
    print_table,
    save_figure,
    summary,
    training_parser,
)
from fashion_mnist_data import Dataset
from sampled_networks import NETWORKS
from sampled_training import Entry, check_batch, evaluate, measure_steps, place_of
from sampled_variants import Variant
from training_loop import cpu_settings

NETWORK = "paper"
VARIANTS = Variant(), Variant("topk", 0.5)


def train_by_epoch(entry: Entry, data: Dataset, seed: int, epochs: int) -> Figures:
    """The figures of `evaluate`, each under its name and the epoch."""
    trainer = entry.trainer(data, seed)
    figures: Figures = {}
    for epoch in range(1, epochs + 1):
        trainer.run(entry.recipe.steps // epochs)
        for name, value in evaluate(trainer.model, entry.variant, data.test).items():
            figures[f"{name}, epoch {epoch}"] = value
    return figures


@dataclass(frozen=True)
class Curve:
    variant: Variant
    runs: list[Figures]  # one for each seed
    epochs: int
    epoch_seconds: float

    def at(self, epoch: int, figure: str = "accuracy") -> list[float]:
        """Empty if this variant has no such figure."""
        name = f"{figure}, epoch {epoch}"
        return [run[name] for run in self.runs if name in run]

    def means(self) -> list[float]:
        return [statistics.mean(self.at(epoch)) for epoch in range(1, self.epochs + 1)]

    def time_to(self, accuracy: float) -> str:
        """When the mean over the seeds first reaches `accuracy`."""
        for epoch, mean in enumerate(self.means(), 1):
            if mean >= accuracy:
                return f"{epoch * self.epoch_seconds:,.0f} s, epoch {epoch}"
        return f"not in {self.epochs} epochs"


def curves(data: Dataset, results: Results, args: argparse.Namespace) -> list[Curve]:
    place = place_of(data, args)
    lengths = args.epochs, args.epochs + args.more_epochs
    rivals = {
        Entry(str(variant), NETWORK, variant, NETWORKS[NETWORK].recipe(data.train, epochs)): epochs
        for variant, epochs in zip(VARIANTS, lengths, strict=True)
    }
    runs: dict[Entry, list[Figures]] = {entry: [] for entry in rivals}
    for seed in range(args.seeds):
        for entry, epochs in rivals.items():
            run = partial(train_by_epoch, entry, data, seed, epochs)
            runs[entry].append(results.get(f"{entry.run_name(seed, place)}, by epoch", run))
    measure = partial(measure_steps, list(rivals), data, args.rounds)
    costs = results.get(f"{NETWORK}, steps, {place}", measure)
    dense_seconds = costs["dense seconds"] * NETWORKS[NETWORK].recipe(data.train, 1).steps
    return [
        Curve(
            entry.variant, runs[entry], epochs, dense_seconds / costs[f"{entry.variant} speed-up"]
        )
        for entry, epochs in rivals.items()
    ]


def print_accuracies(dense: Curve, sampled: Curve) -> None:
    """The dense network is also stopped after the time that the sampled one took."""
    last = dense.epochs
    early = min(max(round(last * sampled.epoch_seconds / dense.epoch_seconds), 1), last)
    others = "still sampling", "all channels"
    rows: list[list[str]] = []
    stops = [(dense, last), (dense, early), (sampled, last), (sampled, sampled.epochs)]
    for curve, epoch in stops[: 4 if sampled.epochs > last else 3]:
        gap = difference(curve.at(epoch), dense.at(last)) if rows else ""
        cells = [summary(values) if (values := curve.at(epoch, name)) else "" for name in others]
        seconds = f"{epoch * curve.epoch_seconds:,.0f}"
        rows.append(
            [f"{curve.variant}, {epoch} epochs", summary(curve.at(epoch)), gap, *cells, seconds]
        )
    columns = ["training", "test accuracy, %", "against dense", *others, "wall s"]
    print_table("Accuracy", columns, rows)


def print_times(dense: Curve, sampled: Curve) -> None:
    rows = []
    for epoch in sorted({max(dense.epochs * quarter // 4, 1) for quarter in range(1, 5)}):
        goal = dense.means()[epoch - 1]
        rows.append([str(epoch), f"{goal:.2f}", dense.time_to(goal), sampled.time_to(goal)])
    columns = ["dense epochs", "test accuracy, %", "dense", str(sampled.variant)]
    print_table("Time to the dense network's accuracy", columns, rows)


def plot(both: list[Curve], args: argparse.Namespace) -> None:
    """The mean over the seeds, in a band from the worst to the best."""
    figure = new_figure(5.5, 3.6)
    axes = figure.subplots()
    for curve, colour in zip(both, ("k", "C0"), strict=True):
        epochs = range(1, curve.epochs + 1)
        times = [epoch * curve.epoch_seconds for epoch in epochs]
        axes.plot(times, curve.means(), ".-", color=colour, lw=1, label=str(curve.variant))
        worst, best = ([pick(curve.at(epoch)) for epoch in epochs] for pick in (min, max))
        axes.fill_between(times, worst, best, color=colour, alpha=0.15, lw=0)
    axes.set(xlabel="training time, s", ylabel="test accuracy, %")
    axes.legend(frameon=False, loc="lower right")
    save_figure(figure, args.plot)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__)
    add = parser.add_argument
    add("--epochs", type=positive, default=NETWORKS[NETWORK].epochs)
    add("--more-epochs", type=positive, default=0, help="for the sampled network to catch up in")
    add("--rounds", type=positive, default=28, help="how many turns each variant is timed for")
    args = parser.parse_args(arguments)
    data, results = open_inputs(parser, args)
    check_batch(parser, data, [NETWORK])
    with cpu_settings(args.threads):
        both = curves(data, results, args)
    print_accuracies(*both)
    print_times(*both)
    if args.plot:
        plot(both, args)


if __name__ == "__main__":
    main()
