"""The time of ksubset's dense convolution over torch's, for each pass, in float32.

The two take turns, so that both meet the same machine, and the table has the median ratio. Both
times include the call from Python and allocating the result.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import ksubset

# batch, channels, size, stride, groups
WIDE = [(8, 160, 32, 1, 1), (8, 320, 16, 1, 1), (8, 640, 8, 1, 1)]
NARROW = [(24, 112, 2), (56, 56, 2), (152, 28, 2), (152, 14, 1), (368, 14, 2), (368, 7, 1)]
LAYERS = {
    "wide": WIDE,
    "grouped": [(1, channels, size, stride, channels // 8) for channels, size, stride in NARROW],
    "depthwise": [(1, 144, 56, 1, 144), (1, 96, 112, 2, 96), (1, 576, 14, 1, 576)],
}

Work = Callable[[], object]


def seconds_of(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(ours: Work, theirs: Work, rounds: int) -> str:
    ours(), theirs()
    pairs = []
    for _ in range(rounds):
        own = seconds_of(ours)
        pairs.append((own, seconds_of(theirs)))
    ratio = statistics.median(own / other for own, other in pairs)
    return f"{ratio:5.2f} of {1e3 * statistics.median(other for _, other in pairs):6.2f} ms"


def passes(layer: tuple[int, ...], layout: str, **how: object) -> list[tuple[Work, Work]]:
    batch, channels, size, stride, groups = layer
    memory = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    x = torch.randn(batch, channels, size, size).contiguous(memory_format=memory)
    w = torch.randn(channels, channels // groups, 3, 3)
    # torch is given the weight in the layout that suits it.
    their_w = w.contiguous(memory_format=memory)
    y = torch.conv2d(x, their_w, None, stride, 1, 1, groups)
    axes = (0, 2, 3, 1) if layout == "nhwc" else (0, 1, 2, 3)
    a, f, b = x.permute(axes).numpy(), w.numpy(), y.permute(axes).numpy()
    options = (stride, 1, 1, groups, layout)

    def backward(*wanted: bool) -> Work:
        return lambda: torch.ops.aten.convolution_backward.default(
            y, x, their_w, None, [stride] * 2, [1, 1], [1, 1], False, [0, 0], groups, wanted
        )

    return [
        (
            lambda: ksubset.conv2d(a, f, None, *options, **how),
            lambda: torch.conv2d(x, their_w, None, stride, 1, 1, groups),
        ),
        (
            lambda: ksubset.conv2d_grad_input(b, f, a.shape, *options, **how),
            backward(True, False, False),
        ),
        (
            lambda: ksubset.conv2d_grad_weight(a, b, f.shape, *options, **how),
            backward(False, True, False),
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--layers", nargs="+", choices=list(LAYERS), default=list(LAYERS))
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print(f"{'layer':28}{'forward':20}{'grad_input':20}grad_weight")
    for kind in arguments.layers:
        for layer in LAYERS[kind]:
            for layout in ("nchw", "nhwc"):
                cells = [
                    compare(*pair, 7 if kind == "wide" else 101)
                    for pair in passes(
                        layer, layout, backend=arguments.backend, threads=arguments.threads
                    )
                ]
                print(f"{kind:10}{layer[1:4]!s:13} {layout}", "  ".join(cells), flush=True)


if __name__ == "__main__":
    main()
