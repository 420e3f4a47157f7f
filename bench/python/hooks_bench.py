"""The communication hooks' bytes, time and error, beside a full all-reduce, with gloo on loopback.

python bench/python/hooks_bench.py [--ranks 2] [--repeats 7]

Every hook gets the same buckets, in turn, and is timed until its result is there. With one rank
nothing travels, so that gives the hooks' own time.

The gradients are those of ResNet-18's sixteen 3 x 3 layers (11.0 million parameters), untrained and
fed noise. For the channel hook the layers use `systematic` at ratio 0.5.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

import ksubset.torch as kt
from ksubset import Sampling

# Those of ResNet-18's 3x3 layers.
WIDTHS = [64] * 5 + [128] * 4 + [256] * 4 + [512] * 4
WARM_UP = 2


@dataclass
class Subject:
    name: str
    hook: Callable[[Any, GradBucket], torch.futures.Future[Tensor]]
    state: kt.SampledHookState | None
    seconds: list[float] = field(default_factory=list)
    squared_error: float = 0.0
    squared_norm: float = 0.0


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in zip([3, *WIDTHS], WIDTHS, strict=False):
        stride = 2 if outputs == 2 * inputs else 1
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTHS[-1], 10))


def is_inner(name: str, layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and name != "0"


def try_each(subjects: list[Subject], bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """The first subject gives the exact mean."""
    gradient, exact = bucket.buffer().clone(), None
    for subject in subjects:
        bucket.buffer().copy_(gradient)
        dist.barrier()
        start = time.perf_counter()
        future = subject.hook(subject.state, bucket)
        mean = future.wait()
        subject.seconds[-1] += time.perf_counter() - start
        exact = mean.clone() if exact is None else exact
        subject.squared_error += float(torch.dist(mean, exact)) ** 2
        subject.squared_norm += float(exact.norm()) ** 2
    return future


def measure(
    title: str, model: DistributedDataParallel, subjects: list[Subject], repeats: int
) -> None:
    subjects = [Subject("full all-reduce", allreduce_hook, None), *subjects]
    model.register_comm_hook(subjects, try_each)
    for _ in range(WARM_UP + repeats):
        for subject in subjects:
            subject.seconds.append(0.0)
        model.zero_grad()
        scores = model(torch.randn(4, 3, 16, 16))
        nn.functional.cross_entropy(scores, torch.randint(10, (4,))).backward()
    if dist.get_rank() > 0:
        return
    elements = sum(parameter.numel() for parameter in model.parameters())
    for subject in subjects:
        state = subject.state
        sent = 1.0 if state is None else state.sent_bytes / state.raw_bytes
        seconds = statistics.median(subject.seconds[WARM_UP:])
        print(
            f"| {title} | {subject.name} | {sent:.2%} | {seconds * 1e3:.1f} "
            f"| {seconds * 1e9 / elements:.2f} "
            f"| {subject.squared_error / subject.squared_norm:.2g} |"
        )


def run(rank: int, ranks: int, repeats: int, store: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    for title, layout in ("NCHW", torch.contiguous_format), ("NHWC", torch.channels_last):
        net = network().to(memory_format=layout)  # type: ignore[call-overload]
        half = Sampling("systematic", 0.5, weights="weight")
        kt.convert_to_sampled(net, is_inner, forward=half)
        model = DistributedDataParallel(net)
        subjects = [
            Subject("channels", kt.channel_hook, kt.ChannelHookState(model)),
            Subject("channels, then 0.1", kt.channel_hook, kt.ChannelHookState(model, 0.1)),
        ]
        measure(f"sampled, {title}", model, subjects, repeats)
    states = {
        "0.1": kt.SampledHookState(0.1),
        "0.01": kt.SampledHookState(0.01),
        "0.1, shared": kt.SampledHookState(0.1, shared=True),
        "0.05, block 1": kt.SampledHookState(0.05, block=1),
    }
    subjects = [Subject(name, kt.sampled_hook, state) for name, state in states.items()]
    measure("dense", DistributedDataParallel(network()), subjects, repeats)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    print("| layers | hook | bytes | ms a step | ns an element | relative variance |")
    print("|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        arguments = options.ranks, options.repeats, os.path.join(folder, "store")
        spawn(run, arguments, options.ranks)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
