"""Times the fused losses beside `linear` and then smooth_topk_loss, forward and backward.

    python bench/python/fused_loss_bench.py [--device cpu|cuda] [--dtype float32] [--rounds 3]

The rivals take turns, and each time is a median. Memory is the peak that a step takes from torch's
allocator, with the gradients of the input and the weight. The last column counts those two
themselves as well.

On the CPU the fused steps probably gain from mapping fewer new pages.
"""

import argparse
import statistics

import torch
from loss_bench import Step, burst_seconds, peak_bytes, print_row
from torch import Tensor
from torch.nn.functional import linear

from ksubset.torch import linear_smooth_topk_loss, linear_topk_cross_entropy, smooth_topk_loss


def steps_for(x: Tensor, matrix: Tensor, target: Tensor, softcap: float | None) -> dict[str, Step]:
    def unfused() -> Tensor:
        scores = linear(x, matrix)
        return smooth_topk_loss(
            scores if softcap is None else (scores / softcap).tanh() * softcap, target
        )

    def smooth(reduction: str) -> Tensor:
        return linear_smooth_topk_loss(x, matrix, target, reduction=reduction, softcap=softcap)

    losses = {
        "unfused": unfused,
        "fused": lambda: smooth("mean"),
        'fused, reduction="none"': lambda: smooth("none").mean(),
        "fused top-k cross-entropy": lambda: linear_topk_cross_entropy(
            x, matrix, target, [0.2] * 5, softcap=softcap
        ),
    }
    return {
        name: lambda loss=loss: torch.autograd.grad(loss(), (x, matrix))
        for name, loss in losses.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--rows", type=int, default=2_048)
    parser.add_argument("--classes", type=int, default=50_257)
    parser.add_argument("--features", type=int, default=768)
    parser.add_argument("--softcap", type=float)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)

    dtype = getattr(torch, args.dtype)
    x = torch.randn(args.rows, args.features).to(args.device, dtype).requires_grad_()
    matrix = 3 / args.features**0.5 * torch.randn(args.classes, args.features)
    matrix = matrix.to(args.device, dtype).requires_grad_()
    steps = steps_for(
        x, matrix, torch.randint(args.classes, (args.rows,), device=args.device), args.softcap
    )

    peaks = [peak_bytes(step, args.device) for step in steps.values()]  # also the warm-up
    burst = 10 if args.device == "cuda" else 1
    samples = [
        [burst_seconds(step, burst, args.device) for step in steps.values()]
        for _ in range(args.rounds)
    ]
    times = [statistics.median(column) for column in zip(*samples, strict=True)]

    print(f"torch {torch.__version__}, {args.device}, {args.dtype}, {args.threads} thread(s)\n")
    columns = ["step", "time", "ratio", "peak", "ratio", "with the operands"]
    print_row(columns)
    print_row(["---"] * len(columns))
    held = x.nbytes + matrix.nbytes
    for name, seconds, peak in zip(steps, times, peaks, strict=True):
        cells = [name, f"{seconds * 1e3:,.1f} ms", f"{seconds / times[0]:.2f}"]
        cells += [f"{peak / 2**20:.0f} MiB", f"{peak / peaks[0]:.2f}"]
        print_row([*cells, f"{(peak + held) / (peaks[0] + held):.2f}"])


if __name__ == "__main__":
    main()
