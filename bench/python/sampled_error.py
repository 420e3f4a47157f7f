"""Error against time for each design, on a pretrained ResNet-18's weights and activations.

    pip install huggingface_hub matplotlib safetensors scikit-image
    python bench/python/sampled_error.py [--plot docs/sampled-error.svg] [--part PART] [--threads 1]

The weights are timm/resnet18.a1_in1k's. The batch is eight photographs that scikit-image ships.
The error is |sampled - dense| / |dense| over a layer's whole output, as the root mean square of
several draws, 8 by default. The time is that of the whole sampled forward pass over the dense
one's, which takes turns with it.
"""

import argparse
import itertools
import statistics
from functools import partial
from typing import NamedTuple

import matplotlib
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from loss_bench import print_row
from matplotlib.figure import Figure
from safetensors.torch import load_file
from sampled_bench import milliseconds, print_head, ratio, take_turns
from torch import Tensor
from torch.nn import functional

from ksubset import Sampling
from ksubset.torch import sampled_conv2d

DESIGNS = ["topk", "first", "uniform", "uniform_replace", "multinomial", "successive", "poisson"]
DESIGNS += ["systematic", "pivotal", "conditional_poisson"]
RATIOS = [0.125, 0.25, 0.5, 0.75]
PLOTTED = ["layer1.1.conv1", "layer3.1.conv1", "layer4.1.conv2"]


class Layer(NamedTuple):
    x: Tensor
    weight: Tensor
    stride: int = 1
    groups: int = 1

    def run(self, sampling: Sampling | None = None) -> Tensor:
        arguments = (
            self.x,
            self.weight,
            None,
            self.stride,
            self.weight.shape[2] // 2,
            1,
            self.groups,
        )
        if sampling is None:
            return functional.conv2d(*arguments)
        return sampled_conv2d(*arguments, forward=sampling)

    def describe(self) -> str:
        batch, channels, size, _ = self.x.shape
        outputs, _, taps, _ = self.weight.shape
        extra = [f"stride {self.stride}"] * (self.stride > 1)
        extra += [f"{self.groups} groups"] * (self.groups > 1)
        return ", ".join([f"{batch}×{channels}×{size}² → {outputs}", f"{taps}×{taps}", *extra])  # noqa: RUF001

    def error(self, sampling: Sampling, draws: int) -> float:
        dense = self.run()
        count = 1 if sampling.design in ("topk", "first") else draws
        squares = [(self.run(sampling) - dense).square().sum().item() for _ in range(count)]
        return (statistics.mean(squares) / dense.square().sum().item()) ** 0.5


def photographs() -> Tensor:
    """Central squares, in the form that the model was trained on."""
    data = skimage.data
    colour = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    colour += [data.stereo_motorcycle()[0], data.hubble_deep_field(), data.retina()]
    squares = []
    for picture in [*colour, data.camera()[..., None].repeat(3, 2)]:
        image = torch.tensor(picture).permute(2, 0, 1)[None] / 255
        side = min(image.shape[2:])
        top, left = ((size - side) // 2 for size in image.shape[2:])
        square = image[..., top : top + side, left : left + side]
        squares.append(functional.interpolate(square, 224, mode="bicubic", antialias=True))
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (torch.cat(squares) - mean) / spread


def resnet_layers() -> dict[str, Layer]:
    """Every convolution, with the input that it gets from the exact network."""
    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    layers = {}

    def unit(x: Tensor, conv: str, norm: str, stride: int) -> Tensor:
        operands = (t.to(memory_format=torch.channels_last) for t in (x, state[f"{conv}.weight"]))
        layers[conv] = Layer(*operands, stride)
        parts = (
            state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(layers[conv].run(), *parts)

    x = functional.max_pool2d(unit(photographs(), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, block in itertools.product(range(1, 5), range(2)):
        name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
        inner = unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        inner = unit(inner, f"{name}.conv2", f"{name}.bn2", 1)
        if stride == 2:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        x = (x + inner).relu()
    classes = functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).argmax(1)
    print("ImageNet classes of the photographs:", classes.tolist())
    return layers


def relative_times(layer: Layer, samplings: list[Sampling], rounds: int) -> list[float]:
    dense, *sampled = take_turns([partial(layer.run, s) for s in [None, *samplings]], "cpu", rounds)
    return [ratio(ours, dense) for ours in sampled]


def designs_part(layers: dict[str, Layer], args: argparse.Namespace) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for name, axes in zip(PLOTTED, figure.subplots(1, len(PLOTTED)), strict=True):
        print_head([name, *(f"ratio {value}" for value in RATIOS)])
        for design, marker in zip(DESIGNS, "osv^<>xD+*", strict=True):
            samplings = [Sampling(design, value) for value in RATIOS]
            times = relative_times(layers[name], samplings, args.rounds)
            errors = [layers[name].error(sampling, args.draws) for sampling in samplings]
            print_row(
                [design, *(f"{e:.2f} in {t:.2f}" for e, t in zip(errors, times, strict=True))]
            )
            axes.plot(times, errors, marker=marker, markersize=4, linewidth=1, label=design)
        axes.set(title=f"{name}\n{layers[name].describe()}", xlabel="time / dense time")
        axes.set(xlim=(0, 1.1), ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("relative error")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    if args.plot:
        matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ksubset"})
        for path in args.plot:
            figure.savefig(path, metadata={"Date": None})


def sources_part(layers: dict[str, Layer], args: argparse.Namespace) -> None:
    print_head(["systematic, ratio 0.5", *PLOTTED])
    samplings = [
        Sampling("systematic", 0.5, weights=source)
        for source in ("both", "probe", "weight", "uniform")
    ]
    times = [relative_times(layers[name], samplings, args.rounds) for name in PLOTTED]
    for i, sampling in enumerate(samplings):
        errors = [layers[name].error(sampling, args.draws) for name in PLOTTED]
        cells = (f"{e:.2f} in {t[i]:.2f}" for e, t in zip(errors, times, strict=True))
        print_row([sampling.weights, *cells])


def shapes_part(layers: dict[str, Layer], args: argparse.Namespace) -> None:
    """One of each of the network's shapes, and some that it lacks, which have random operands."""
    shapes = {layer.describe(): (name, layer) for name, layer in layers.items()}
    last = layers[PLOTTED[-1]]
    others = [last._replace(x=last.x[:1])]
    for x, weight, groups in [
        ((8, 256, 56, 56), (64, 256, 1, 1), 1),
        ((8, 256, 14, 14), (1024, 256, 1, 1), 1),
        ((8, 152, 14, 14), (152, 8, 3, 3), 19),
        ((1, 16, 8, 8), (16, 16, 3, 3), 1),
    ]:
        operands = (torch.randn(s).to(memory_format=torch.channels_last) for s in (x, weight))
        others.append(Layer(*operands, groups=groups))
    print_head(["layer", "shape", "dense ms", "time at ratio 0.5"])
    for name, layer in [*shapes.values(), *(("", layer) for layer in others)]:
        rivals = [layer.run, partial(layer.run, Sampling("systematic", 0.5))]
        dense, sampled = take_turns(rivals, "cpu", 3 * args.rounds)
        print_row([name, layer.describe(), milliseconds(dense), f"{ratio(sampled, dense):.2f}"])


PARTS = {"designs": designs_part, "sources": sources_part, "shapes": shapes_part}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--part", choices=list(PARTS), help="left out, all")
    parser.add_argument("--plot", nargs="+", help="SVG or PNG files to draw the designs' curves in")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--draws", type=int, default=8)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    layers = resnet_layers()
    for part in [args.part] if args.part else PARTS:
        PARTS[part](layers, args)


if __name__ == "__main__":
    main()
