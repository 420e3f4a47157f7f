"""sampled_conv2d and sampled_linear against torch's dense calls."""

import math
import random

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from ksubset import Sampling, count_from_ratio
from ksubset.torch import sampled_conv2d, sampled_linear

BIASED = ["topk", "first"]
UNBIASED = [
    "uniform",
    "uniform_replace",
    "multinomial",
    "successive",
    "priority",
    "poisson",
    "systematic",
    "pivotal",
    "conditional_poisson",
]
DESIGNS = BIASED + UNBIASED
SOURCES = ["both", "weight", "probe", "uniform"]
PASSES = ["forward", "grad_input", "grad_weight"]
FORMATS = [torch.contiguous_format, torch.channels_last]


def passes(function, x, weight, bias, grad, *args, **options):
    """The output, and the gradients of the input, the weight and any bias."""
    leaves = [t.detach().requires_grad_() for t in (x, weight, bias) if t is not None]
    output = function(*leaves[:2], None if bias is None else leaves[2], *args, **options)
    return output.detach(), *torch.autograd.grad(output, leaves, grad)


def random_layer(number, device):
    """Operands in double, in any layout or cropped, and stride, padding, dilation and groups."""
    draw = random.Random(number).randint
    groups = draw(1, 3)
    kernel, stride, dilation = ((draw(1, 3), draw(1, 3)) for _ in range(3))
    padding = draw(0, 2), draw(0, 2)
    image = [(k - 1) * d + draw(1, 9) for k, d in zip(kernel, dilation, strict=True)]
    channels = draw(2, 12)

    def tensor(*shape):
        margin = draw(0, 1)
        whole = torch.randn([size + margin for size in shape], dtype=torch.float64, device=device)
        whole = whole.contiguous(memory_format=FORMATS[draw(0, 1)])
        return whole[margin:, margin:, margin:, margin:]

    x = tensor(draw(2, 6), groups * channels, *image)
    weight = tensor(groups * draw(2, 7), channels, *kernel)
    bias = torch.randn_like(weight[:, 0, 0, 0]) if draw(0, 1) else None
    geometry = stride, padding, dilation, groups
    grad = tensor(*functional.conv2d(x, weight, bias, *geometry).shape)
    return x, weight, bias, grad, geometry


def read_pixels(x, weight, geometry):
    """`x`, with zeros where the convolution never looks: autograd knows where."""
    ones = torch.ones_like(x, requires_grad=True)
    output = functional.conv2d(ones, torch.ones_like(weight), None, *geometry)
    return x * (torch.autograd.grad(output.sum(), ones)[0] > 0)


def top_half(weights):
    """A mask of each row's larger half, flattened."""
    order = weights.argsort(dim=-1, descending=True, stable=True)
    return (order.argsort(-1) < weights.shape[-1] // 2).flatten().to(weights.dtype)


def norms(x, *kept):
    return torch.linalg.vector_norm(x, dim=[axis for axis in range(x.ndim) if axis not in kept])


@pytest.mark.parametrize("number", range(40))
def test_topk_is_torch_on_the_largest_slices_in_all_three_passes(number, device):
    x, weight, bias, grad, geometry = random_layer(number, device)
    groups, seen = geometry[-1], read_pixels(x, weight, geometry)
    by_group = weight.unflatten(0, (groups, -1))
    inputs = top_half(norms(seen, 1).view(groups, -1) * norms(by_group, 0, 2)).view(-1, 1, 1)
    outputs = top_half((norms(grad, 1) * norms(weight, 0)).view(groups, -1)).view(-1, 1, 1)
    batch = top_half(norms(seen, 0) * norms(grad, 0)).view(-1, 1, 1, 1)
    dense = functional.conv2d
    expected = list(passes(dense, x, weight, bias, grad, *geometry))
    expected[0] = dense(x * inputs, weight, bias, *geometry)
    expected[1] = passes(dense, x, weight, bias, grad * outputs, *geometry)[1]
    expected[2] = passes(dense, x, weight, bias, grad * batch, *geometry)[2]
    options = dict.fromkeys(PASSES, Sampling("topk", 0.5))
    assert_close(passes(sampled_conv2d, x, weight, bias, grad, *geometry, **options), expected)


@pytest.mark.parametrize("number", range(40))
def test_the_returned_sample_explains_the_output_and_its_gradients(number, device):
    x, weight, bias, grad, geometry = random_layer(100 + number, device)
    size = {"share": 0.7} if number % 3 == 0 else {"ratio": 0.6}
    sampling = Sampling(DESIGNS[number % 10], weights=SOURCES[number // 10], **size)
    options = {"forward": sampling, "seed": number}
    _, index, scale = sampled_conv2d(x, weight, bias, *geometry, return_sample=True, **options)
    for row, scales in zip(index.tolist(), scale.tolist(), strict=True):
        kept = sorted(set(row) - {-1})
        assert row == kept + [-1] * (len(row) - len(kept))
        assert not any(scales[len(kept) :])
    factor = x.new_zeros(len(index), weight.shape[1]).scatter_add(1, index.clamp(min=0), scale)

    def scaled(x, *rest):
        return functional.conv2d(x * factor.view(-1, 1, 1), *rest)

    arguments = x, weight, bias, grad, *geometry
    through, dense = passes(scaled, *arguments), passes(functional.conv2d, *arguments)
    assert_close(passes(sampled_conv2d, *arguments, **options), through)
    for position in (1, 2):
        expected = [*through[:position], dense[position], *through[position + 1 :]]
        exact = {PASSES[position]: Sampling("poisson", 1)}
        assert_close(passes(sampled_conv2d, *arguments, **options, **exact), expected)


@pytest.mark.parametrize("design", DESIGNS)
def test_ratio_one_is_dense(design, device):
    x, weight, bias, grad, geometry = random_layer(DESIGNS.index(design), device)
    arguments = x, weight, bias, grad, *geometry
    options = dict.fromkeys(PASSES, Sampling(design, 1.0))
    assert_close(
        passes(sampled_conv2d, *arguments, **options), passes(functional.conv2d, *arguments)
    )
    everything = Sampling(design, share=1.0)
    output = sampled_conv2d(x, weight, bias, *geometry, forward=everything)
    assert_close(output, functional.conv2d(x, weight, bias, *geometry))


def assert_mean_is(draws, expected):
    """Within 5.5 standard errors everywhere, which chance misses once in 2e7 elements."""
    for values, exact in zip(zip(*draws, strict=True), expected, strict=True):
        spread, mean = torch.std_mean(torch.stack(values), 0)
        assert ((mean - exact).abs() <= 5.5 * spread / math.sqrt(len(draws)) + 1e-9).all()


@pytest.mark.parametrize(
    ("sampling", "save_memory"),
    [(Sampling(design, 0.5, epsilon=0.3), design != "pivotal") for design in UNBIASED]
    + [(Sampling("systematic", 0.5, epsilon=0.3, weights=w), True) for w in SOURCES[1:]]
    + [(Sampling("multinomial", share=0.8, epsilon=0.3), False)],
)
def test_unbiased_designs_converge_to_dense_with_groups(sampling, save_memory, device):
    # Positive operands make a wrong scale show in every element.
    x, weight, grad = (
        torch.rand(shape, dtype=torch.float64, device=device) + 0.1
        for shape in [(6, 12, 2, 1), (12, 6, 2, 1), (6, 12, 1, 1)]
    )
    x *= torch.linspace(0.5, 2, 12, device=device).view(-1, 1, 1)
    arguments = x, weight, None, grad, 1, 0, 1, 2
    options = dict.fromkeys(PASSES, sampling) | {"save_memory": save_memory}
    draws = [passes(sampled_conv2d, *arguments, **options) for _ in range(200)]
    assert not any(map(torch.equal, draws[0], passes(functional.conv2d, *arguments)))
    assert_mean_is(draws, passes(functional.conv2d, *arguments))


def test_passes_and_groups_draw_independently(device):
    x, weight = torch.ones(2, 4, 1, 1, device=device), torch.ones(4, 2, 1, 1, device=device)
    grad = torch.tensor([[1.0, 2, 0, 0], [0, 0, 0, 0]], device=device).view(2, 4, 1, 1)
    options = dict.fromkeys(PASSES, Sampling("uniform", 0.5)) | {"groups": 2}
    outcomes = set()
    for seed in range(150):
        _, index, _ = sampled_conv2d(x, weight, return_sample=True, seed=seed, **options)
        _, for_x, for_weight = passes(sampled_conv2d, x, weight, None, grad, seed=seed, **options)
        outcomes.add((*index.flatten().tolist(), for_x.sum().item(), for_weight.sum().item()))
    assert len(outcomes) == 16


@pytest.mark.parametrize("shape", [(20,), (9, 20), (3, 4, 20)])
@pytest.mark.parametrize("transposed", [False, True])
def test_linear_is_a_convolution_with_one_tap(shape, transposed, device):
    x, weight, bias, grad = (
        torch.randn(size, dtype=torch.float64, device=device)
        for size in [shape, (14, 20), (14,), (*shape[:-1], 14)]
    )
    if transposed:
        x, weight = (t.transpose(0, -1).contiguous().transpose(0, -1) for t in (x, weight))

    def as_convolution(x, weight, bias, **options):
        output = sampled_conv2d(x.reshape(-1, 20, 1, 1), weight[..., None, None], bias, **options)
        return output.view(grad.shape)

    for names in (PASSES[:1], PASSES[1:], PASSES):
        options = dict.fromkeys(names, Sampling("systematic", 0.5)) | {"seed": 3}
        expected = passes(as_convolution, x, weight, bias, grad, **options)
        assert_close(passes(sampled_linear, x, weight, bias, grad, **options), expected)
    dense = passes(functional.linear, x, weight, bias, grad)
    assert_close(passes(sampled_linear, x, weight, bias, grad), dense)


def test_second_derivatives_are_those_of_the_forward_sample(device):
    x, weight, grad = (
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(2, 4, 2, 1), (4, 2, 2, 1), (2, 4, 1, 1)]
    )
    options = {"forward": Sampling("uniform", 0.5), "seed": 1, "groups": 2}
    function = lambda x, weight: sampled_conv2d(x, weight, **options)  # noqa: E731
    assert torch.autograd.gradgradcheck(function, (x, weight), (grad,), fast_mode=True)


@pytest.mark.parametrize("save_memory", [True, False])
@pytest.mark.parametrize("sampled", [0, 1])
def test_only_a_gradient_that_was_not_sampled_can_be_differentiated(sampled, save_memory, device):
    leaves = [torch.ones(4, 4, device=device, requires_grad=True) for _ in range(2)]

    def second(layer, which, **options):
        loss = layer(*leaves, **options).square().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return torch.autograd.grad(first[which].sum(), leaves)

    options = {PASSES[1 + sampled]: Sampling("systematic", 0.5), "save_memory": save_memory}
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        second(sampled_linear, sampled, **options)
    # All items are alike, so an estimate that uses its sample once is exact.
    expected = second(torch.nn.functional.linear, 1 - sampled)
    assert_close(second(sampled_linear, 1 - sampled, **options), expected)


def test_a_finite_gradient_whose_sum_overflows_spoils_nothing(device):
    weight = torch.ones(64, 1, device=device, requires_grad=True)
    x = torch.full((128, 1), 1e-3, device=device)
    y = sampled_linear(x, weight, grad_weight=Sampling("systematic", 0.5))
    y.backward(torch.full_like(y, 1e35))
    assert_close(weight.grad, torch.full_like(weight, 128e32), rtol=1e-5, atol=0)


def picked(x, weight, sampling, **options):
    return sampled_conv2d(x, weight, forward=sampling, return_sample=True, **options)[1].tolist()


def channels(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device).view(1, -1, 1, 1)


def test_each_source_of_weights_looks_where_it_says(device):
    x = torch.ones(1, 4, 3, 3, device=device)
    x[0, 1, 0, 0], x[0, 2, 1, 1] = 100, 5
    weight = channels([1, 1, 1, 2], device)
    found = [picked(x, weight, Sampling("topk", 0.25, weights=source)) for source in SOURCES]
    assert found == [[[1]], [[3]], [[2]], [[0]]]


def test_counts_from_ratios():
    for n in range(1, 120):
        for ratio in (0.0, 0.07, 0.29, 1 / 3, 0.57, 0.58, 0.7, 1.0):
            most = max(k for k in range(n + 1) if k / n <= ratio)
            assert count_from_ratio(n, ratio, min_k=2) == min(max(most, 2), n)
    x, weight = torch.ones(1, 100, 1, 1), torch.ones(1, 100, 1, 1)
    assert picked(x, weight, Sampling("first", 0.29)) == [list(range(29))]
    assert picked(x, weight, Sampling("first", 0.0, min_k=0)) == [[-1]]
    assert picked(x, weight, Sampling("first", share=0.01, min_k=3)) == [[0, 1, 2]]
    assert sampled_conv2d(x, weight, forward=Sampling("uniform", 0.29, scaled=False)) == 29


@pytest.mark.parametrize("design", UNBIASED)
def test_input_gradient_of_two_groups(design, device):
    x, weight = torch.ones(1, 2, 1, 1, device=device), torch.ones(4, 1, 1, 1, device=device)
    # With one draw, these two have no finite variance; copies of the filters give it four.
    copies = 4 if design in ("successive", "priority") else 1
    grad = channels([10, 9, 1, 2], device).repeat_interleave(copies, 1) / copies
    many = 2_000  # independent layers, as further groups
    operands = x.repeat(1, many, 1, 1), weight.repeat(many * copies, 1, 1, 1), None
    options = {"grad_input": Sampling(design, 0.5), "groups": 2 * many}
    draws = passes(sampled_conv2d, *operands, grad.repeat(1, many, 1, 1), **options)[1]
    expected = torch.tensor([19.0, 3.0], device=device)
    assert_mean_is([(draw,) for draw in draws.view(many, 2)], [expected])


def test_an_empty_poisson_sample_gives_the_bias(device):
    ones, bias = torch.ones(1, 4, 1, 1, device=device), torch.full((1,), 0.5, device=device)
    draws = [
        sampled_conv2d(ones, ones, bias, forward=Sampling("poisson", 0.25)) for _ in range(500)
    ]
    assert_mean_is([(draw,) for draw in draws], [4.5])
    assert 0.2 < sum(draw.item() == 0.5 for draw in draws) / 500 < 0.43  # 0.75^4 = 0.32


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("epsilon", [0.0, 0.1])
def test_zero_operands_give_the_bias_and_zero_weights_learn(design, epsilon, device):
    x, weight = torch.zeros(2, 4, 3, 3, device=device), torch.zeros(3, 4, 1, 1, device=device)
    bias = torch.randn(3, device=device)
    for size in ({"ratio": 0.5}, {"share": 0.5}):
        sampling = Sampling(design, epsilon=epsilon, **size)
        output = sampled_conv2d(x, weight, bias, forward=sampling)
        assert torch.equal(output, bias.view(3, 1, 1).expand(2, 3, 3, 3))
        slopes = [
            passes(sampled_conv2d, x + 1, weight, bias, output, forward=sampling)[2]
            for _ in range(6)
        ]
        assert sum(slopes).any()


def test_adaptive_counts_are_each_groups_own(device):
    ones = channels([1, 1, 1, 1], device)
    assert picked(ones, ones, Sampling("systematic", share=0.9)) == [[0, 1, 2, 3]]
    x = channels([1, 50, 1, 1, 9, 1, 9, 9], device)
    found = picked(x, ones.repeat(2, 1, 1, 1), Sampling("topk", share=0.9), groups=2)
    assert found == [[1, -1, -1], [0, 2, 3]]


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(
    ("dtype", "of_x", "of_weight"),
    [
        (torch.float32, 1e20, 1e-20),
        (torch.float32, 1e-26, 1.0),
        (torch.bfloat16, 1e-26, 1e-10),
        (torch.float64, 1e200, 1e-200),
        (torch.float64, 1e-200, 1e250),
    ],
)
def test_norms_neither_overflow_nor_vanish(dtype, of_x, of_weight, memory_format, device):
    x = (channels([1, 1, 100, 100], device, dtype) * of_x).repeat(2, 1, 9, 9)
    x = x.contiguous(memory_format=memory_format)
    weight = torch.full((3, 4, 3, 3), of_weight, dtype=dtype, device=device)
    assert picked(x, weight, Sampling("topk", 0.5)) == [[2, 3]]
    assert sampled_conv2d(x, weight, forward=Sampling("systematic", 0.5)).isfinite().all()


def test_a_large_float16_input(device):
    x = torch.full((32, 64, 32, 32), 2.0, dtype=torch.float16, device=device)
    weight = torch.full((1, 64, 1, 1), 0.25, dtype=torch.float16, device=device)
    sampling = Sampling("systematic", 0.5)
    output, _, scale = sampled_conv2d(x, weight, forward=sampling, return_sample=True)
    assert_close(1 / scale, torch.full_like(scale, 0.5))
    assert output.dtype == torch.float16
    assert (output == 32).all()


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("value", [1e6, math.nan])
def test_pixels_that_are_never_read_have_no_weight(value, memory_format, device):
    x = channels([1, 2], device).repeat(2, 1, 6, 6).contiguous(memory_format=memory_format)
    x[:, 0, 1::2], x[:, 0, :, 1::2] = value, value
    weight = channels([1, 1], device)
    assert picked(x, weight, Sampling("topk", 0.5), stride=2) == [[1]]
    assert (sampled_conv2d(x, weight, stride=2, forward=Sampling("topk", 0.5)) == 2).all()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_non_finite_operand_spoils_the_passes_that_use_it(design, value, device):
    for size in ({"ratio": 0.25}, {"share": 0.25}):
        for operand, spoilt in enumerate([(0, 2), (0, 1), (1, 2)]):
            x, weight, grad = operands = [torch.ones(4, 4, 1, 1, device=device) for _ in range(3)]
            operands[operand][3, 3] = value
            options = dict.fromkeys(PASSES, Sampling(design, **size))
            results = passes(sampled_conv2d, x, weight, None, grad, **options)
            assert tuple(i for i in range(3) if not results[i].isfinite().all()) == spoilt


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("memory_format", FORMATS)
def test_type_and_layout_are_kept(dtype, memory_format, device):
    x, weight, grad = (
        torch.randint(-2, 3, shape, device=device).to(dtype, memory_format=memory_format)
        for shape in [(4, 24, 5, 5), (18, 24, 3, 3), (4, 18, 3, 3)]
    )
    # Small integers times 2 add up exactly.
    options = dict.fromkeys(PASSES[::2], Sampling("uniform", 0.5)) | {"seed": 5}
    results = passes(sampled_conv2d, x, weight, None, grad, **options)
    wide = [t.double().contiguous() for t in (x, weight, grad)]
    expected = passes(sampled_conv2d, *wide[:2], None, wide[2], **options)
    assert_close(results, tuple(t.to(dtype) for t in expected), rtol=0, atol=1e-3)
    assert all(t.is_contiguous(memory_format=memory_format) for t in results)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize(
    ("width", "size", "stride"),
    [(24, 112, 2), (56, 56, 2), (152, 28, 2), (152, 14, 1), (368, 14, 2), (368, 7, 1)],
)
def test_grouped_layers(width, size, stride, memory_format, device, two_threads):
    x, weight = (
        torch.randn(shape, dtype=torch.float64, device=device).to(memory_format=memory_format)
        for shape in [(1, width, size, size), (width, 8, 3, 3)]
    )
    geometry = stride, 1, 1, width // 8
    mask = top_half(norms(x, 1).view(-1, 8) * norms(weight.unflatten(0, (-1, 8)), 0, 2))
    masked = lambda x, *rest: functional.conv2d(x * mask.view(-1, 1, 1), *rest)  # noqa: E731
    arguments = x, weight, None, torch.randn_like(masked(x, weight, None, *geometry)), *geometry
    results = passes(sampled_conv2d, *arguments, forward=Sampling("topk", 0.5))
    assert_close(results, passes(masked, *arguments))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_what_else_conv2d_takes(device):
    x, weight = torch.randn(4, 6, 7, device=device), torch.randn(2, 4, 2, 3, device=device)
    x[2:] = 0
    half = Sampling("topk", 0.5)
    for padding in ("same", "valid", [1, 2], (1,)):
        expected = functional.conv2d(x, weight, padding=padding)
        assert_close(sampled_conv2d(x, weight, padding=padding, forward=half), expected)
    assert sampled_conv2d(x.new_empty(0, 4, 6, 7), weight, forward=half).shape == (0, 2, 5, 5)
    depthwise = weight.view(8, 1, 2, 3)
    expected = functional.conv2d(x, depthwise, groups=4)
    assert_close(sampled_conv2d(x, depthwise, groups=4, forward=half), expected)
    on_meta = sampled_conv2d(x.to("meta"), weight.to("meta"), forward=Sampling("poisson", 0.5))
    assert on_meta.shape == (2, 5, 5)


@pytest.mark.parametrize(
    ("x", "weight", "options", "why"),
    [
        ((1, 5, 4, 4), (2, 2, 1, 1), {"groups": 2}, "5 input channels do not divide into 2 groups"),
        ((1, 4, 4, 4), (3, 2, 1, 1), {"groups": 2}, "3 filters do not divide"),
        ((1, 4, 4, 4), (2, 3, 1, 1), {}, "must have 4 channels"),
        ((1, 4, 4, 4), (2, 4, 3, 3), {"dilation": 2}, "larger than the padded image"),
        ((1, 4, 4, 4), (2, 4, 0, 1), {}, "at least one tap"),
        ((4, 4), (2, 4, 1, 1), {}, "3 or 4 axes"),
        ((3, 4), (2, 5), None, "(outputs, features)"),
    ],
)
def test_bad_shapes_are_both_named(x, weight, options, why):
    function = sampled_linear if options is None else sampled_conv2d
    with pytest.raises(ValueError, match="input is") as error:
        function(torch.ones(x), torch.ones(weight), forward=Sampling("topk", 0.5), **options or {})
    assert all(part in str(error.value) for part in (str(x), str(weight), why))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"bias": torch.ones(3)}, ValueError, r"bias has shape \(3,\).* weight is \(2, 4, 1, 1\)"),
        ({"bias": torch.ones(2).double()}, TypeError, "bias has dtype torch.float64, but input"),
        ({"bias": torch.ones(2, device="meta")}, ValueError, "bias is on meta"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"stride": (1, 1, 1)}, ValueError, "a number or a pair"),
        ({"padding": "same", "stride": 2}, ValueError, "padding is 'same'"),
        ({"dilation": 1.5}, TypeError, "dilation must be an integer"),
        ({"grad_input": "topk"}, TypeError, "grad_input must be a ksubset.Sampling"),
        ({"forward": Sampling("uniform", 0.5), "seed": -1}, ValueError, "seed is -1"),
    ],
)
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=f"^sampled_conv2d: .*{message}"):
        sampled_conv2d(torch.ones(1, 4, 4, 4), torch.ones(2, 4, 1, 1), **options)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"ratio": None}, ValueError, "exactly one of ratio and share"),
        ({"share": 0.5}, ValueError, "exactly one of ratio and share"),
        ({"ratio": 50}, ValueError, "ratio is 50.0"),
        ({"ratio": None, "share": math.nan}, ValueError, "share is nan"),
        ({"epsilon": -0.1}, ValueError, "epsilon is -0.1"),
        ({"min_k": -1}, ValueError, "min_k is -1"),
        ({"ratio": "half"}, TypeError, "ratio must be a real number"),
        ({"design": "best"}, ValueError, "design is 'best', but must be one of topk, first"),
        ({"weights": "input"}, ValueError, "weights is 'input'"),
    ],
)
def test_bad_samplings(options, kind, message):
    with pytest.raises(kind, match=message):
        Sampling(**{"design": "topk", "ratio": 0.5} | options)


def test_channels_that_differ_are_refused_without_values():
    x, weight = torch.ones(2, 6, 5, 5, device="meta"), torch.ones(6, 4, 3, 3, device="meta")
    with pytest.raises(ValueError, match="channels differ"):
        sampled_conv2d(x, weight, forward=Sampling("systematic", 0.5))
