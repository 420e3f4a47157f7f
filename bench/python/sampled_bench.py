"""Times sampled layers beside torch's dense ones.

    python bench/python/sampled_bench.py [--device cpu|cuda] [--threads 1] [--table TABLE]

forward: the whole sampled call at ratio 0.5 against the dense call on half the input channels,
which is the least that it could take. The limit on the CPU is 1.10 times that. On a GPU it is that
plus 1.5 times the time to stream the bytes that the norms and gathers touch, at the rate of a large
copy, and every call is replayed from a CUDA graph.

training: the speed-up of a forward and backward pass, for each of the three ways to train.

matmul: the same for `sampled_linear` on 4,096 x 4,096 matrices.

The rivals take turns. A time is the median of its samples, and a ratio the median of the ratios
within a turn. Exits with status 1 if a limit is missed.
"""

import argparse
import itertools
import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
from loss_bench import Step, burst_seconds, captured, print_row
from torch import Tensor
from torch.nn import functional

from ksubset import Sampling
from ksubset.torch import sampled_conv2d, sampled_linear

LAYERS = [(160, 32), (320, 16), (640, 8)]
FORMATS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
DESIGNS = ["topk", "systematic"]
DTYPES = {"cpu": [torch.float32], "cuda": [torch.float32, torch.bfloat16]}


def take_turns(rivals: list[Step], device: str, rounds: int) -> list[list[float]]:
    """Each rival's seconds in each round. Who goes first changes, since the cache feels it."""
    for step in rivals:
        step()
    if device == "cuda":
        rivals = [captured(step) for step in rivals]
    samples: list[list[float]] = [[] for _ in rivals]
    for turn, place in itertools.product(range(rounds), range(len(rivals))):
        rival = (turn + place) % len(rivals)
        samples[rival].append(burst_seconds(rivals[rival], 50 if device == "cuda" else 1, device))
    return samples


def ratio(first: list[float], second: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


def milliseconds(samples: list[float]) -> str:
    return f"{statistics.median(samples) * 1e3:.4g}"


def print_head(columns: list[str]) -> None:
    print()
    print_row(columns)
    print_row(["---"] * len(columns))


def layer(
    channels: int, outputs: int, size: int, layout: str, dtype: torch.dtype, device: str
) -> tuple[Tensor, Tensor]:
    shapes = (128 if device == "cuda" else 8, channels, size, size), (outputs, channels, 3, 3)
    x, weight = (
        torch.randn(shape, dtype=dtype, device=device).contiguous(memory_format=FORMATS[layout])
        for shape in shapes
    )
    return x, weight


def copy_bytes_a_second() -> float:
    source, target = torch.empty(2, 2**29, dtype=torch.uint8, device="cuda")
    return 2**30 / statistics.median(take_turns([lambda: target.copy_(source)], "cuda", 3)[0])


def forward_table(device: str, dtype: torch.dtype, args: argparse.Namespace) -> bool:
    times = ["dense ms", "half ms", "sampled ms"]
    print_head(["layer", "layout", "design", *times, "over half", "limit", "speed-up"])
    rate = copy_bytes_a_second() if device == "cuda" else None
    met = True
    for (channels, size), layout in itertools.product(LAYERS, args.layouts):
        x, weight = layer(channels, channels, size, layout, dtype, device)
        halves = layer(channels // 2, channels, size, layout, dtype, device)
        rivals = [partial(functional.conv2d, *pair, padding=1) for pair in ((x, weight), halves)]
        rivals += [
            partial(sampled_conv2d, x, weight, padding=1, forward=Sampling(design, 0.5))
            for design in DESIGNS
        ]
        dense, half, *sampled = take_turns(rivals, device, args.rounds)
        # The norms read both operands, and the gathers read and write half of each.
        touched = 2 * (x.nbytes + weight.nbytes)
        limit = 1.10 if rate is None else 1 + 1.5 * touched / rate / statistics.median(half)
        for design, ours in zip(DESIGNS, sampled, strict=True):
            met &= ratio(ours, half) <= limit
            figures = ratio(ours, half), limit, ratio(dense, ours)
            cells = [
                f"({channels}, {size})",
                layout,
                design,
                *map(milliseconds, (dense, half, ours)),
            ]
            print_row(cells + [f"{figure:.3f}" for figure in figures])
    return met


def ways_to_train(design: str) -> dict[str, dict[str, Sampling]]:
    half, exact = Sampling(design, 0.5), Sampling(design, 1)
    return {
        "through the sample": {"forward": half},
        "sampled gradients": {"grad_input": half, "grad_weight": half},
        "exact gradients": {"forward": half, "grad_input": exact, "grad_weight": exact},
    }


def training_cells(
    dense: Callable[..., Tensor],
    sampled: Callable[..., Tensor],
    operands: tuple[Tensor, Tensor],
    design: str,
    rounds: int,
) -> list[str]:
    grad = torch.randn_like(dense(*operands))

    def step(function: Callable[..., Tensor]) -> object:
        leaves = [operand.detach().requires_grad_() for operand in operands]
        return torch.autograd.grad(function(*leaves), leaves, grad)

    functions = [dense, *(partial(sampled, **way) for way in ways_to_train(design).values())]
    rivals: list[Step] = [partial(step, function) for function in functions]
    theirs, *ours = take_turns(rivals, grad.device.type, rounds)
    return [milliseconds(theirs), *(f"{ratio(theirs, way):.2f}" for way in ours)]


def training_table(device: str, dtype: torch.dtype, args: argparse.Namespace) -> bool:
    print_head(["layer", "layout", "design", "dense ms", *ways_to_train("topk")])
    functions = partial(functional.conv2d, padding=1), partial(sampled_conv2d, padding=1)
    for (channels, size), layout, design in itertools.product(LAYERS, args.layouts, DESIGNS):
        operands = layer(channels, channels, size, layout, dtype, device)
        cells = training_cells(*functions, operands, design, args.rounds)
        print_row([f"({channels}, {size})", layout, design, *cells])
    return True


def matmul_table(device: str, dtype: torch.dtype, args: argparse.Namespace) -> bool:
    print_head(["design", "dense ms", "half ms", "sampled ms", "over half", "speed-up"])
    whole, halves = (torch.randn(2, 4096, k, dtype=dtype, device=device) for k in (4096, 2048))
    rivals = [partial(functional.linear, *pair) for pair in (whole, halves)]
    rivals += [partial(sampled_linear, *whole, forward=Sampling(name, 0.5)) for name in DESIGNS]
    dense, half, *sampled = take_turns(rivals, device, min(args.rounds, 5))
    for design, ours in zip(DESIGNS, sampled, strict=True):
        cells = [design, *map(milliseconds, (dense, half, ours))]
        print_row([*cells, f"{ratio(ours, half):.2f}", f"{ratio(dense, ours):.2f}"])
    return True


TABLES = {"forward": forward_table, "training": training_table, "matmul": matmul_table}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=list(DTYPES), help="left out, all that are present")
    parser.add_argument("--table", choices=list(TABLES), help="left out, all")
    parser.add_argument("--layouts", choices=list(FORMATS), nargs="+", default=list(FORMATS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=24)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)

    met = True
    present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    for device in [args.device] if args.device else present:
        for dtype in DTYPES[device]:
            where = f"{args.threads} thread(s)"
            if device == "cuda":
                tf32 = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
                where = f"{torch.cuda.get_device_name()}, TF32 in (conv, matmul): {tf32}"
            print(f"\ntorch {torch.__version__}, {dtype}, {where}")
            for table in [args.table] if args.table else TABLES:
                met &= TABLES[table](device, dtype, args)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
