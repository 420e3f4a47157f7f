"""From the recipe of Adelman et al. to the CNN of sampled_training.py, one change at a time.

    python examples/sampled_ablation.py --results sampled.json

Each row trains the dense network and a top-k one, and shows what evaluating the second with all
its channels would cost. docs/training.md has the findings.
"""

from collections.abc import Sequence
from functools import partial

from experiment import Figures, difference, open_inputs, print_table, summary, training_parser
from sampled_networks import LADDER
from sampled_training import Entry, check_batch, place_of, train
from sampled_variants import Variant
from training_loop import cpu_settings

# A row's label, network and ratio.
ROWS = [
    *((name, name, 0.5) for name in LADDER if name != "cnn"),
    ("batch norm", "cnn", 0.5),
    ("ratio 0.3", "cnn", 0.3),
]
SAMPLED = {"eval()": "accuracy", "still sampling": "still sampling", "all channels": "all channels"}


def cells(dense: list[Figures], sampled: list[Figures]) -> list[str]:
    accuracy = [run["accuracy"] for run in dense]
    gaps = [difference([run[name] for run in sampled], accuracy) for name in SAMPLED.values()]
    unused = summary([run["channels unused"] for run in sampled], ".0f")
    return [summary(accuracy), *gaps, unused]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__, plots=False)
    args = parser.parse_args(arguments)
    data, results = open_inputs(parser, args)
    check_batch(parser, data, list(LADDER))
    place = place_of(data, args)

    def runs(network: str, variant: Variant) -> list[Figures]:
        entry = Entry(str(variant), network, variant, LADDER[network].recipe(data.train))
        return [
            results.get(entry.run_name(seed, place), partial(train, entry, data, seed))
            for seed in range(args.seeds)
        ]

    with cpu_settings(args.threads):
        rows = [
            [label, *cells(runs(network, Variant()), runs(network, Variant("topk", ratio)))]
            for label, network, ratio in ROWS
        ]
    columns = ["change", "dense, %", *SAMPLED, "channels unused, %"]
    print_table("Test accuracy of top-k against dense", columns, rows)


if __name__ == "__main__":
    main()
