"""Cross-entropy against the smooth top-k loss on Fashion-MNIST, with noisy labels.

    python examples/label_noise.py --results noise.json --plot noise.svg

At noise p, each training and validation label is redrawn, with probability p, from its group of k
similar classes. The test labels stay clean. Both losses try the same recipes, and the validation
images choose among them.

By default k is 2, and an MLP with 256 hidden units trains for 40 epochs at tau = alpha = 1. It gets
only 4,500 images, since a loss can only protect a network that is able to learn the wrong labels by
heart. Another 5,000 are for validation. The CIFAR-100 experiment of Berrada, Zisserman and Kumar
has groups of 5, a DenseNet, clean validation labels and one recipe.

Untuned is the last epoch at a learning rate of 0.003, with no weight decay. Tuned lets seed 0 try
learning rates 0.003 and 0.001 with weight decays 0, 1 and 3. Every seed then uses the recipe with
the best top-k validation accuracy, and keeps the best of ten checkpoints.
"""

import argparse
import copy
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from experiment import (
    Figures,
    Results,
    difference,
    fraction,
    new_figure,
    open_inputs,
    positive,
    print_table,
    save_figure,
    spread,
    summary,
    training_parser,
)
from fashion_mnist_data import CLASSES, Dataset, Split
from torch import Tensor
from torch.nn.functional import cross_entropy
from training_loop import Loss, Recipe, Trainer, accuracies, cpu_settings, mlp

from ksubset.torch import smooth_topk_loss

GROUPS = {
    # T-shirt and shirt, pullover and coat, trouser and dress, sneaker and boot, sandal and bag.
    2: [[0, 6], [2, 4], [1, 3], [7, 9], [5, 8]],
    # What is worn on the upper body, and the rest.
    5: [[0, 2, 3, 4, 6], [1, 5, 7, 8, 9]],
}
LOSSES = ("cross-entropy", "smooth")
WIDTH = 256
BATCH = 100
CHECKS = 10  # times that a run looks at the validation images
UNTUNED, TUNED = "First recipe, last epoch", "Recipe and epoch picked by validation"

# By noise and loss, a result for each seed.
Outcome = dict[tuple[float, str], list[Figures]]


@dataclass(frozen=True)
class Task:
    """What the two losses have in common."""

    k: int
    noise: float
    train: int
    validation: int
    seed: int


def shuffle_labels(labels: Tensor, k: int, noise: float, generator: torch.Generator) -> Tensor:
    """A redrawn label may come out as it was, so a share `noise * (k - 1) / k` of them change."""
    group_of = torch.empty(CLASSES, k, dtype=torch.int64)
    for group in GROUPS[k]:
        group_of[group] = torch.tensor(group)
    redrawn = group_of[labels, torch.randint(k, labels.shape, generator=generator)]
    return torch.where(torch.rand(labels.shape, generator=generator) < noise, redrawn, labels)


def noisy_splits(data: Split, task: Task) -> tuple[Split, Split]:
    """Training and validation images, which do not overlap."""
    generator = torch.Generator().manual_seed(task.seed)
    drawn = data[torch.randperm(len(data), generator=generator)[: task.train + task.validation]]
    noisy = Split(drawn.images, shuffle_labels(drawn.labels, task.k, task.noise, generator))
    return noisy[: task.train], noisy[task.train :]


def run(data: Dataset, task: Task, loss_name: str, recipe: Recipe) -> Figures:
    """Scores the network at the last step, and at the check where validation was best."""
    train, validation = noisy_splits(data.train, task)
    loss: Loss = cross_entropy
    if loss_name == "smooth":
        loss = partial(smooth_topk_loss, k=task.k)
    torch.manual_seed(task.seed)
    model = mlp(WIDTH)
    trainer = Trainer(model, loss, train, recipe, task.seed)

    figures = {"learning_rate": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    best = model
    stops = sorted({recipe.steps * check // CHECKS for check in range(CHECKS + 1)})
    for start, stop in itertools.pairwise(stops):
        trainer.run(stop - start)
        figures["last_validation"] = score = accuracies(model, validation, task.k)[1]
        if score > figures.get("best_validation", -1):
            best = copy.deepcopy(model)
            figures |= {"best_validation": score, "best_progress": stop / recipe.steps}
    figures["last_progress"] = 1
    for when, network in (("last", model), ("best", best)):
        figures[f"{when}_top1"], figures[f"{when}_topk"] = accuracies(network, data.test, task.k)
        figures[f"{when}_fit"] = accuracies(network, train)[0]
    return figures


def seen_at(when: str, figures: Figures) -> Figures:
    """A run's figures, with those of its last or its best check also under plain names."""
    return figures | {name.removeprefix(f"{when}_"): value for name, value in figures.items()}


def tune(
    trial: Callable[[int, Recipe], Figures], recipes: Sequence[Recipe], seeds: int
) -> tuple[list[Figures], list[Figures]]:
    """Each seed's untuned and tuned results. Seed 0 tries every recipe, and picks one for all."""
    picked = max(recipes, key=lambda recipe: trial(0, recipe)["best_validation"])
    return (
        [seen_at("last", trial(seed, recipes[0])) for seed in range(seeds)],
        [seen_at("best", trial(seed, picked)) for seed in range(seeds)],
    )


def compare(data: Dataset, results: Results, args: argparse.Namespace) -> dict[str, Outcome]:
    def trial(noise: float, loss: str, seed: int, recipe: Recipe) -> Figures:
        task = Task(args.k, noise, args.train, args.validation, seed)
        name = f"{loss}, {task}, data {data.checksum():08x}, {recipe}"
        return results.get(name, partial(run, data, task, loss, recipe))

    steps = args.epochs * (args.train // BATCH)
    grid = itertools.product(args.learning_rates, args.weight_decays)
    recipes = [Recipe(steps, BATCH, rate, decay) for rate, decay in grid]
    untuned: Outcome = {}
    tuned: Outcome = {}
    for case in itertools.product(args.noise, LOSSES):
        untuned[case], tuned[case] = tune(partial(trial, *case), recipes, args.seeds)
    return {UNTUNED: untuned, TUNED: tuned}


def column(outcome: Outcome, noise: float, loss: str, figure: str) -> list[float]:
    return [figures[figure] for figures in outcome[noise, loss]]


def print_accuracies(reading: str, outcome: Outcome, args: argparse.Namespace) -> None:
    columns = ["noise"]
    for metric in (f"top-{args.k}", "top-1"):
        columns += [*(f"{metric}, {loss}" for loss in LOSSES), "difference"]
    rows = []
    for noise in args.noise:
        row = [f"{noise:g}"]
        for figure in ("topk", "top1"):
            theirs, ours = (column(outcome, noise, loss, figure) for loss in LOSSES)
            row += [summary(theirs), summary(ours), difference(ours, theirs)]
        fits = (statistics.mean(column(outcome, noise, loss, "fit")) for loss in LOSSES)
        rows.append([*row, ", ".join(f"{fit:.0f}" for fit in fits)])
    print_table(f"{reading}: test accuracy, %", [*columns, "training labels fitted"], rows)


def print_picks(outcome: Outcome, args: argparse.Namespace) -> None:
    def cell(seeds: list[Figures]) -> str:
        epochs = ", ".join(f"{figures['progress'] * args.epochs:.3g}" for figures in seeds)
        return f"{seeds[0]['learning_rate']:g}; {seeds[0]['weight_decay']:g}; {epochs}"

    rows = [[f"{p:g}", *(cell(outcome[p, loss]) for loss in LOSSES)] for p in args.noise]
    print_table("Picked: learning rate; weight decay; each seed's epoch", ["noise", *LOSSES], rows)


def plot(outcomes: dict[str, Outcome], args: argparse.Namespace) -> None:
    figure = new_figure(9, 3.6)
    panels = zip(figure.subplots(1, 2), ("topk", "top1"), (args.k, 1), strict=True)
    for axes, metric, k in panels:
        for (reading, outcome), line in zip(outcomes.items(), ("--", "-"), strict=True):
            for loss, style in zip(LOSSES, ("C0o", "C1s"), strict=True):
                seeds = [column(outcome, noise, loss, metric) for noise in args.noise]
                means, bars = list(map(statistics.mean, seeds)), list(map(spread, seeds))
                label = f"{loss}: {reading.lower()}"
                axes.errorbar(args.noise, means, bars, fmt=style + line, ms=4, label=label)
        axes.set(xlabel="label noise", ylabel=f"top-{k} test accuracy, %", xticks=args.noise)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False, handlelength=3)
    save_figure(figure, args.plot)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__)
    add = parser.add_argument
    add("-k", type=int, choices=list(GROUPS), default=2, help="the size of a group")
    add("--noise", type=fraction, nargs="+", default=[0.0, 0.25, 0.5, 0.75, 1.0])
    add("--train", type=positive, default=4500, help="how many images to train on")
    add("--validation", type=positive, default=5000, help="how many others to tune on")
    add("--epochs", type=positive, default=40)
    add("--learning-rates", type=fraction, nargs="+", default=[3e-3, 1e-3])
    add("--weight-decays", type=float, nargs="+", default=[0.0, 1.0, 3.0])
    args = parser.parse_args(arguments)
    args.noise = sorted(set(args.noise))
    if not all(decay >= 0 for decay in args.weight_decays):
        parser.error("--weight-decays must be at least 0")
    data, results = open_inputs(parser, args)
    if args.train < BATCH or args.train + args.validation > len(data.train):
        parser.error(
            f"--train must be at least {BATCH}, and with --validation at most the "
            f"{len(data.train)} training images"
        )

    with cpu_settings(args.threads):
        outcomes = compare(data, results, args)
    for reading, outcome in outcomes.items():
        print_accuracies(reading, outcome, args)
    print_picks(outcomes[TUNED], args)
    if args.plot:
        plot(outcomes, args)


if __name__ == "__main__":
    main()
