"""An MLP and a CNN on Fashion-MNIST, dense and with sampled layers.

    python examples/sampled_training.py --results sampled.json --plot sampled.svg

It reports test accuracy, operations and time. The dense network is also trained for fewer
steps, which is the plain way to save as much.

Both train on all 60,000 images at an untuned learning rate of 0.002, and their first and last
layers stay dense. The MLP is 784 -> 256 -> 512 -> 512 -> 10, and trains for 5 epochs at batch 256.
The CNN has a 5 x 5 convolution to 32 channels, two 3 x 3 to 64, and a linear layer. Each
convolution has batch norm, and the first two have stride 2. It trains for 2 epochs at batch 64.

Operations are those that torch.utils.flop_counter counts, which leaves out norms and gathers.
Measure wall time apart, on an idle machine, with --time-only. The variants then take 28 turns of
three whole steps.

--ways adds sampling by weight norm, and with exact gradients. Those have been measured at one seed,
on the CNN alone.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from experiment import (
    Figures,
    Results,
    difference,
    new_figure,
    open_inputs,
    positive,
    print_table,
    save_figure,
    spread,
    summary,
    training_parser,
)
from fashion_mnist_data import Dataset, Split
from sampled_networks import NETWORKS
from sampled_variants import (
    WAYS,
    Variant,
    add_variant_options,
    chosen_variants,
    count_operations,
    race,
)
from torch import nn
from torch.nn.functional import cross_entropy
from training_loop import Recipe, Trainer, accuracies, cpu_settings

SHORTER = {"3/4": 0.75, "half": 0.5}  # of the dense network's steps


@dataclass(frozen=True)
class Entry:
    """A row of the table."""

    label: str
    network: str
    variant: Variant
    recipe: Recipe

    def trainer(self, data: Dataset, seed: int) -> Trainer:
        torch.manual_seed(seed)
        network = NETWORKS[self.network]
        model = self.variant.convert(network.build())
        return Trainer(model, cross_entropy, network.training_images(data.train), self.recipe, seed)

    def run_name(self, seed: int, place: str) -> str:
        return f"{self.network}, {self.variant}, {self.recipe}, seed {seed}, {place}"


def place_of(data: Dataset, args: argparse.Namespace) -> str:
    """What else a saved figure depends on."""
    return f"{args.threads} thread(s), data {data.checksum():08x}"


def check_batch(parser: argparse.ArgumentParser, data: Dataset, networks: Sequence[str]) -> None:
    batch = max(NETWORKS[network].batch for network in networks)
    if len(data.train) < batch:
        parser.error(f"a batch is {batch} images, but --data has {len(data.train)} to train on")


def entries(network: str, data: Dataset, args: argparse.Namespace) -> list[Entry]:
    recipe = NETWORKS[network].recipe(data.train, args.epochs)
    dense, *sampled = (Entry(str(v), network, v, recipe) for v in chosen_variants(args))
    shorter = [
        replace(dense, label=f"dense, {name} the steps", recipe=replace(recipe, steps=steps))
        for name, part in SHORTER.items()
        for steps in [max(int(part * recipe.steps), 1)]
    ]
    return [dense, *shorter, *sampled]


def evaluate(model: nn.Module, variant: Variant, test: Split) -> Figures:
    """The accuracy under `eval()`. After a sampled forward pass, also that with the layers still
    sampling, and where `eval()` scales the channels, that with all of them at full weight."""
    figures = {"accuracy": accuracies(model, test)[0]}
    if "forward" in variant.keywords:
        figures["still sampling"] = accuracies(model, test, sampling=True)[0]
    unscaled = copy.deepcopy(model)
    scales = [scale for name, scale in unscaled.named_buffers() if name.endswith("running_scale")]
    if scales:
        figures["channels unused"] = 100 * float(torch.cat(scales, 1).eq(0).float().mean())
        for scale in scales:
            scale.fill_(1)
        figures["all channels"] = accuracies(unscaled, test)[0]
    return figures


def train(entry: Entry, data: Dataset, seed: int) -> Figures:
    trainer = entry.trainer(data, seed)
    began = time.process_time()
    trainer.run(entry.recipe.steps)
    seconds = time.process_time() - began
    return {"cpu_seconds": seconds, **evaluate(trainer.model, entry.variant, data.test)}


def measure_steps(rivals: list[Entry], data: Dataset, rounds: int) -> Figures:
    """What a step of the training loop costs each variant, batch and optimiser included."""
    steps = {entry.variant: entry.trainer(data, 0).run for entry in rivals}
    times = race(list(steps.values()), torch.device("cpu"), warm_up=3, rounds=rounds, steps=3)
    figures: Figures = {}
    for (variant, step), (seconds, gain) in zip(steps.items(), times, strict=True):
        figures[f"{variant} operations"] = count_operations(step)
        figures[f"{variant} seconds"], figures[f"{variant} speed-up"] = seconds, gain
    return figures


@dataclass(frozen=True)
class Row:
    entry: Entry
    runs: list[Figures]  # one for each seed
    operations: float  # of a whole run
    step_seconds: float
    speed_up: float  # of a whole run

    def column(self, figure: str) -> list[float]:
        return [run[figure] for run in self.runs]


def compare(network: str, data: Dataset, results: Results, args: argparse.Namespace) -> list[Row]:
    rivals = entries(network, data, args)
    place = place_of(data, args)
    runs: dict[Entry, list[Figures]] = {entry: [] for entry in rivals}
    for seed in range(0 if args.time_only else args.seeds):
        for entry in rivals:
            name = entry.run_name(seed, place)
            runs[entry].append(results.get(name, partial(train, entry, data, seed)))

    name = f"{network}, steps of {', '.join(map(str, chosen_variants(args)))}, {place}"
    measure = partial(measure_steps, rivals, data, args.rounds)
    costs = results.get(name, measure, afresh=args.time_only)
    return [
        Row(
            entry,
            runs[entry],
            costs[f"{entry.variant} operations"] * entry.recipe.steps,
            costs[f"{entry.variant} seconds"],
            costs[f"{entry.variant} speed-up"] * rivals[0].recipe.steps / entry.recipe.steps,
        )
        for entry in rivals
    ]


def cells(row: Row, dense: Row) -> dict[str, str]:
    result = {"training": row.entry.label}
    if row.runs:
        accuracy = row.column("accuracy")
        result["test accuracy, %"] = summary(accuracy)
        gap = "" if row is dense else difference(accuracy, dense.column("accuracy"))
        result["against dense"] = gap
        for other in ("still sampling", "all channels"):
            result[other] = summary(row.column(other)) if other in row.runs[0] else ""
    result["GFLOP"] = f"{row.operations / 1e9:,.0f}"
    result["saved"] = f"{1 - row.operations / dense.operations:.0%}"
    result["ms a step"] = f"{row.step_seconds * 1e3:.1f}"
    result["wall s"] = f"{row.step_seconds * row.entry.recipe.steps:.1f}"
    result["speed-up"] = f"{row.speed_up:.2f}"
    if row.runs:
        result["CPU s"] = summary(row.column("cpu_seconds"), ".1f")
    return result


def plot(tables: dict[str, list[Row]], args: argparse.Namespace) -> None:
    """A line joins the rows of one way to train."""
    figure = new_figure(4.5 * len(tables), 3.6)
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (network, rows) in zip(panels, tables.items(), strict=True):
        styles = ("ko-", "C0s-", "C1^-", "C2D-", "C3v-", "C4P-", "C5X-")
        for way, style in zip(("dense", *WAYS), styles, strict=True):
            line = [row for row in rows if row.entry.variant.way == way]
            if not line:
                continue
            times = [1 / row.speed_up for row in line]
            seeds = [row.column("accuracy") for row in line]
            means = list(map(statistics.mean, seeds))
            axes.errorbar(times, means, list(map(spread, seeds)), fmt=style, ms=4, lw=1, label=way)
            offset = (-17, 3) if way == "systematic" else (5, -11)  # it has the times of topk
            for row, point in zip(line, zip(times, means, strict=True), strict=True):
                text = row.entry.label.removeprefix(way).lstrip(", ")
                axes.annotate(text, point, offset, textcoords="offset points", size="small")
        axes.set(
            title=network.upper(), xlabel="training time over dense", ylabel="test accuracy, %"
        )
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, args.plot)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__)
    add_variant_options(parser)
    add = parser.add_argument
    add("--networks", choices=list(NETWORKS), nargs="+", default=["mlp", "cnn"])
    add("--epochs", type=positive, help="left out, each network's own number")
    add("--rounds", type=positive, default=28, help="how many turns each variant is timed for")
    add("--time-only", action="store_true", help="time the steps afresh, and train nothing")
    args = parser.parse_args(arguments)
    if args.time_only and args.plot:
        parser.error("--plot needs accuracies, which --time-only leaves out")
    data, results = open_inputs(parser, args)
    check_batch(parser, data, args.networks)

    tables = {}
    for network in args.networks:
        with cpu_settings(args.threads):
            rows = tables[network] = compare(network, data, results, args)
        table, recipe = [cells(row, rows[0]) for row in rows], rows[0].entry.recipe
        title = f"{network.upper()}, {recipe.steps:,} steps of {recipe.batch} images"
        columns = [column for column in table[0] if any(row[column] for row in table)]
        print_table(title, columns, [[row[column] for column in columns] for row in table])
    if args.plot:
        plot(tables, args)


if __name__ == "__main__":
    main()
