"""Times sample_targets beside torch.topk, and distillation_loss beside cross_entropy.

The losses go forward and backward, and cross_entropy has class indices, its quickest case. The
rivals take turns, and each time is a median. Memory is the peak that a step takes from torch's
allocator. It counts the head's gradient, which both steps must return, unless the head is frozen.
"""

import argparse
import statistics

import torch
import torch.nn.functional as F
from loss_bench import Step, burst_seconds, peak_bytes, print_row
from torch import Tensor

import ksubset.torch as kt

SHAPES = (256, 50_257), (64, 262_144)


def ratio(ours: Step, theirs: Step, rounds: int, device: str) -> str:
    times = [[burst_seconds(step, 2, device) for step in (ours, theirs)] for _ in range(rounds + 1)]
    median = statistics.median(a / b for a, b in times[1:])
    return f"{median:.2f} ({1e3 * statistics.median(a for a, _ in times[1:]):.1f} ms)"


def kernels(logits: Tensor, k: int, rounds: int) -> list[str]:
    device, student = logits.device.type, logits.roll(1, 0).requires_grad_()
    targets, labels = kt.sample_targets(logits, k), logits.argmax(-1)
    return [
        ratio(lambda: kt.sample_targets(logits, k), lambda: logits.topk(k), rounds, device),
        ratio(
            lambda: torch.autograd.grad(kt.distillation_loss(student, targets), student),
            lambda: torch.autograd.grad(F.cross_entropy(student, labels), student),
            rounds,
            device,
        ),
    ]


def fused(rows: int, classes: int, features: int, device: str) -> list[str]:
    x = torch.randn(rows, features, device=device, requires_grad=True)
    head = (3 / features**0.5 * torch.randn(classes, features, device=device)).requires_grad_()
    targets = kt.linear_sample_targets(x.roll(1, 0), head, 16)

    def steps(matrix: Tensor) -> tuple[Step, Step]:
        leaves = (x, matrix) if matrix.requires_grad else x
        return (
            lambda: torch.autograd.grad(kt.linear_distillation_loss(x, matrix, targets), leaves),
            lambda: torch.autograd.grad(kt.distillation_loss(F.linear(x, matrix), targets), leaves),
        )

    pairs = [[peak_bytes(step, device) for step in steps(own)] for own in (head, head.detach())]
    pairs.append([burst_seconds(step, 1, device) for step in steps(head)])
    return [f"{ours / theirs:.2f}" for ours, theirs in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--skip-fused", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print_row(["Shape", "Type", "k", "Over topk", "Over cross_entropy"])
    for rows, classes in SHAPES:
        logits = 3 * torch.randn(rows, classes, device=args.device)
        for dtype in ("float32", "bfloat16"):
            for k in (16, 64):
                found = kernels(logits.to(getattr(torch, dtype)), k, args.rounds)
                print_row([f"{rows} x {classes}", dtype, str(k), *found])
    if args.skip_fused:
        return
    print_row(["Fused over unfused", "Memory", "With a frozen head", "Time"])
    for shape in (*((*shape, 64) for shape in SHAPES), (2048, 50_257, 768)):
        print_row([" x ".join(map(str, shape)), *fused(*shape, args.device)])


if __name__ == "__main__":
    main()
