"""The distillation losses, against torch's log_softmax in float64."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.testing import assert_close

import ksubset.torch as kt
from meshes import backward_of, full, message_sizes, placed
from ranks import mesh_of
from teachers import dense_loss

REDUCTIONS = "none", "sum", "mean"


def problem(n, device="cpu", temperature=1.0, rows=(3, 5)):
    """Targets with padding and a position that has none, and a mask."""
    teacher = 3 * torch.randn(*rows, n, device=device)
    teacher.view(-1, n)[1] = teacher.view(-1, n)[2, 2:] = -math.inf
    targets = kt.sample_targets(teacher, 4, temperature=temperature)
    return targets, torch.rand(rows, device=device) < 0.8


def with_gradients(function, *tensors, **options):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
    loss = function(*leaves, **options)
    backward_of(loss)
    return [full(loss).double(), *(full(x.grad).double() for x in leaves)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("n", "temperature"), [(3, 1.0), (512, 0.5), (1001, 3.0)])
def test_the_loss_and_its_gradient(n, temperature, reduction, dtype, device):
    targets, mask = problem(n, device, temperature)
    logits = (4 * torch.randn(n, 3, 5, device=device) + 20).to(dtype).permute(1, 2, 0)
    logits = logits if n == 3 else logits.contiguous()
    options = {"targets": targets, "temperature": temperature, "mask": mask, "reduction": reduction}
    found = with_gradients(kt.distillation_loss, logits, **options)
    expected = with_gradients(dense_loss, logits.double(), **options)
    rtol = 1e-12 if dtype == torch.float64 else max(torch.finfo(dtype).eps, 1e-5)
    assert_close(found, expected, rtol=rtol, atol=1e-14 if dtype == torch.float64 else 2e-6)


def test_the_mean_gradient_over_draws_is_the_dense_one():
    """Within 5 standard errors in each of 300 logits. The k largest are far outside."""
    teacher, student, draws = 2 * torch.randn(300), torch.randn(300), 20_000
    targets = kt.sample_targets(teacher.expand(draws, -1), 8)
    rows = student.expand(draws, -1).clone().requires_grad_()
    kt.distillation_loss(rows, targets, reduction="sum").backward()
    dense = student.softmax(-1) - teacher.softmax(-1)
    limit = 5 * rows.grad.std(0) / draws**0.5 + 3 * targets.weight.min() / draws
    assert ((rows.grad.mean(0) - dense).abs() <= limit).all()
    largest = with_gradients(kt.distillation_loss, student, targets=teacher.softmax(-1).topk(8))[1]
    assert ((largest - dense).abs() > limit).float().mean() > 0.5


def test_plain_targets_in_either_order_and_with_repeats(device):
    logits, p = torch.randn(4, 300, device=device), torch.randn(4, 300, device=device).softmax(-1)
    top, repeats = p.topk(5), torch.tensor([[7, 299, 7, 7]] * 4, device=device)
    for given, pair in [
        (top, (top.indices, top.values)),
        ((top.indices.int(), top.values.bfloat16()),) * 2,
        ((repeats, torch.full((4, 4), 0.25, device=device)),) * 2,
    ]:
        found = with_gradients(kt.distillation_loss, logits, targets=given)
        expected = with_gradients(dense_loss, logits, targets=(pair[0].long(), pair[1]))
        assert_close(found, expected, rtol=1e-5, atol=1e-7)


def test_a_position_of_zero_weights_does_not_count():
    targets = torch.tensor([[1, 2], [0, 0]]), torch.tensor([[0.5, 0.5], [0, 0]])
    assert kt.distillation_loss(torch.zeros(2, 5), targets).item() == pytest.approx(math.log(5))


def test_targets_from_inference_mode_and_from_a_file(tmp_path):
    with torch.inference_mode():
        targets, mask = problem(20)
    layer, options = layer_of(20), {"targets": targets, "mask": mask}
    assert_close(
        with_gradients(fused, *layer, **options)[0],
        with_gradients(kt.distillation_loss, F.linear(*layer), **options)[0],
    )
    torch.save(targets, tmp_path / "targets.pt")
    assert torch.load(tmp_path / "targets.pt").vocab_size == 20


def test_all_tokens_give_cross_entropy(device):
    teacher, student = torch.randn(2, 6, 40, device=device)
    loss = kt.distillation_loss(
        student, kt.sample_targets(teacher, 40, temperature=2), temperature=2
    )
    assert_close(loss, F.cross_entropy(student / 2, (teacher / 2).softmax(-1)))


def test_masks_and_faults_stay_in_their_rows(device):
    logits = torch.zeros(6, 4, device=device)
    logits[0, 3] = logits[1, 0] = logits[5] = -math.inf
    logits[2, 2] = logits[3] = math.nan
    logits[4, 1] = math.inf
    targets = torch.zeros(6, 1, dtype=torch.int64, device=device), torch.ones(6, 1, device=device)
    mask = torch.tensor([1, 1, 1, 0, 1, 1], device=device)
    expected = torch.tensor([math.log(3), math.inf, math.nan, 0, math.nan, math.nan]).double()
    loss, gradient = with_gradients(
        kt.distillation_loss, logits, targets=targets, mask=mask, reduction="none"
    )
    assert_close(loss, expected, equal_nan=True)
    assert gradient.isnan().all(-1).tolist() == expected.isnan().tolist()
    assert gradient[3].tolist() == [0] * 4
    assert kt.distillation_loss(logits, targets, mask=torch.zeros_like(mask)).item() == 0


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"temperature": 2}, ValueError, "drawn at temperature 1.0, but temperature is 2.0"),
        ({"student_logits": torch.zeros(2, 8)}, ValueError, "9 tokens, but this one has 8"),
        ({"student_logits": torch.zeros(3, 9)}, ValueError, r"targets has shape \(2, 3\)"),
        ({"targets": torch.arange(18.0).view(2, 9).topk(3)}, ValueError, "8, but .* not logits"),
        ({"targets": (torch.full((2, 1), 9), torch.ones(2, 1))}, ValueError, "row 0 is 9"),
        ({"targets": torch.ones(2, 9)}, TypeError, "must be SparseTargets"),
        ({"mask": torch.ones(2)}, TypeError, "bool or integers"),
        ({"mask": torch.ones(3, dtype=torch.bool)}, ValueError, r"mask has shape \(3,\)"),
        ({"reduction": "batchmean"}, ValueError, "reduction is"),
    ],
)
def test_bad_arguments(change, error, message):
    call = {"student_logits": torch.zeros(2, 9), "targets": kt.sample_targets(torch.zeros(2, 9), 3)}
    call.update(change)
    with pytest.raises(error, match=message):
        kt.distillation_loss(**call)
    logits = call.pop("student_logits")
    with pytest.raises(error, match=message):
        kt.linear_distillation_loss(logits, torch.eye(logits.shape[1]), **call)


def fused(x, head, bias, **options):
    return kt.linear_distillation_loss(x, head, linear_bias=bias, **options)


def unfused(x, head, bias, softcap=None, chunks=None, **options):
    logits = F.linear(x, head, bias)
    return dense_loss(logits if softcap is None else softcap * (logits / softcap).tanh(), **options)


def layer_of(n, device="cpu"):
    return [torch.randn(shape, device=device).double() for shape in ((3, 5, 6), (n, 6), n)]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("chunks", [None, 4, 20, 299])
@pytest.mark.parametrize("softcap", [None, 3.0])
def test_the_fused_loss(softcap, chunks, reduction, device):
    targets, mask = problem(300, device, 2.0)
    options = {"targets": targets, "mask": mask, "temperature": 2.0, "reduction": reduction}
    options.update(softcap=softcap, chunks=chunks)
    layer = layer_of(300, device)
    assert_close(
        with_gradients(fused, *layer, **options), with_gradients(unfused, *layer, **options)
    )


def test_a_chunk_of_masked_tokens():
    layer = layer_of(40)
    layer[2][:20] = -math.inf
    targets = kt.linear_sample_targets(layer[0].flip(0), layer[1], 4, linear_bias=layer[2])
    options = {"targets": targets, "reduction": "none", "chunks": 4}
    assert_close(
        with_gradients(fused, *layer, **options), with_gradients(unfused, *layer, **options)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype, device):
    (targets, _), (x, head, bias) = problem(300, device), (x.float() for x in layer_of(300, device))
    expected = unfused(x, head, bias, targets=targets).float()
    with torch.autocast(device, dtype):
        losses = (
            kt.distillation_loss(F.linear(x, head, bias), targets),
            fused(x, head, bias, targets=targets),
        )
    assert_close(losses, (expected,) * 2, rtol=1e-2, atol=0)


def test_one_compiled_graph_at_any_shape():
    torch.compiler.reset()

    def step(x, head, teacher, mask):
        targets = kt.linear_sample_targets(teacher, head, 4, seed=1, temperature=2.0)
        again = kt.sample_targets(teacher @ head.T, 3, seed=2)
        loss = kt.linear_distillation_loss(x, head, targets, mask=mask, temperature=2.0)
        return loss + kt.distillation_loss(x @ head.T, again, mask=mask)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    for rows in (5, 7, 9):
        x, head = torch.randn(2, rows, 6), torch.randn(50, 6)
        rest = {"teacher": torch.randn(2, rows, 6), "mask": torch.rand(2, rows) < 0.7}
        assert_close(
            with_gradients(compiled, x, head, **rest), with_gradients(step, x, head, **rest)
        )


def test_targets_go_into_and_out_of_a_graph():
    torch.compiler.reset()
    logits = torch.randn(3, 20)
    options = {"backend": "aot_eager", "fullgraph": True}
    targets = torch.compile(kt.sample_targets, **options)(logits, 4, seed=1)
    assert (targets.temperature, targets.vocab_size) == (1, 20)
    loss = torch.compile(kt.distillation_loss, **options)(logits, targets)
    assert_close(loss, dense_loss(logits, targets).float())


def test_gradients_for_each_sequence_and_no_second_derivative():
    (targets, _), logits = problem(20), torch.randn(3, 5, 20, requires_grad=True)
    each = torch.vmap(torch.func.grad(lambda x, t: kt.distillation_loss(x, t, reduction="sum")))
    loss = kt.distillation_loss(logits, targets, reduction="sum")
    (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
    assert_close(each(logits, targets), gradient)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.square().sum().backward()


def sharded_logits(group):
    mesh = mesh_of(group)
    torch.manual_seed(0)
    (targets, mask), logits = problem(301), torch.randn(3, 5, 301).double()
    for spec, reduction, plain in itertools.product("R012", REDUCTIONS, (True, False)):
        options = {"targets": targets, "mask": mask, "reduction": reduction}
        expected = with_gradients(dense_loss, logits, **options)
        if not plain:
            options["targets"] = targets.map(lambda x: placed(x, mesh, "0"))
        found = with_gradients(kt.distillation_loss, placed(logits, mesh, spec), **options)
        assert_close(found, expected)
    own = placed(logits.requires_grad_(), mesh, "2")
    with message_sizes() as sizes:
        loss = kt.distillation_loss(own, targets)
        loss.backward()
    assert isinstance(loss, DTensor)
    return max(sizes)


def test_dtensor_logits_and_no_gathering(ranks):
    assert ranks.run(sharded_logits) == [4 * 15] * 2


def sharded_head(group):
    mesh = mesh_of(group)
    torch.manual_seed(0)
    (targets, mask), (x, head, bias) = problem(301), layer_of(301)
    for reduction in REDUCTIONS:
        options = {"targets": targets, "mask": mask, "reduction": reduction}
        found = with_gradients(
            fused, x, placed(head, mesh, "0"), placed(bias, mesh, "0"), **options
        )
        assert_close(found, with_gradients(unfused, x, head, bias, **options))
    layer = torch.nn.Linear(6, 301).double()
    expected = with_gradients(unfused, x, layer.weight, layer.bias, targets=targets)[2]
    fully_shard(layer, mesh=mesh)
    backward_of(fused(x.requires_grad_(), layer.weight, layer.bias, targets=targets))
    assert_close(full(layer.weight.grad), expected)


def test_a_head_under_tensor_parallelism_and_fsdp(ranks):
    ranks.run(sharded_head)
