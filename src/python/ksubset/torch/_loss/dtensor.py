"""The losses of DTensors, plain and fused.

Each axis of the mesh splits the rows, splits the classes, or neither. A rank takes the loss of its
own rows, with those who share their classes, and a sum or a mean is then added up over the rows'
ranks. No score of a class shard is gathered.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from ksubset.torch._core import dtensors
from ksubset.torch._core.collectives import Groups, summed
from ksubset.torch._core.dtensors import Axes, Placements, local, sharded_axis, whole
from ksubset.torch._core.internals import wants_gradient
from ksubset.torch._core.tensors import Layer
from ksubset.torch._loss.call import LossCall, class_axis
from ksubset.torch._loss.interface import Call
from ksubset.torch._loss.operators import topk_loss
from ksubset.torch._loss.parts import TopkParts
from ksubset.torch._loss.sharded import loss_of_shards
from ksubset.torch._loss.sharded_hard import hard_loss_of_shards
from ksubset.torch._loss.shards import ClassShards, agree

Run = Callable[..., Tensor]


def topk(function: str, scores: Tensor, call: LossCall, dtype: torch.dtype) -> Tensor:
    def run(own: Tensor, call: LossCall, shards: ClassShards | None, dtype: torch.dtype) -> Any:
        if shards is None or not shards.groups:
            return topk_loss(own, *call, dtype, wants_gradient(own))[0]
        if call.kind == "hard":
            return hard_loss_of_shards(function, own, call, shards).to(dtype)
        return loss_of_shards(own, call, TopkParts(call, shards, 1), dtype)

    return loss(function, run, scores, class_axis(scores), call, dtype)


def loss(function: str, run: Run, scores: Tensor, axis: int, call: Call, dtype: Any) -> Tensor:
    """Any of the tensors may be a DTensor. The loss is one if the scores are.
    `run(scores, call, shards, dtype)` takes plain tensors."""
    if not isinstance(scores, DTensor):
        return run(scores, call.mapped(whole, whole), None, dtype)
    mesh = scores.device_mesh
    dtensors.check_mesh(function, mesh, target=call.target)
    by_class = [type(p) is Shard and p.dim == axis for p in scores.placements]
    rows = dtensors.rows_only(scores.placements, axis)
    own = local(scores, mesh, _where(by_class, Shard(axis), rows))
    split = _Split(function, mesh, by_class, scores.shape[axis], own.shape[axis])
    return split.loss(run, own, call, dtensors.without_axis(rows, axis), dtype)


def linear_loss(function: str, run: Run, layer: Layer, call: Call, dtype: Any) -> Tensor:
    """The weight's placements decide: where it is sharded, the ranks split the classes, and
    elsewhere they keep the input's rows. `run(layer, call, shards, dtype)` takes plain tensors."""
    input, weight, bias = layer
    mesh = next((x.device_mesh for x in layer if isinstance(x, DTensor)), None)
    if mesh is None:
        return run(layer, call.mapped(whole, whole), None, dtype)
    dtensors.check_mesh(function, mesh, linear_weight=weight, linear_bias=bias, target=call.target)
    everywhere = [Replicate()] * mesh.ndim
    by_class = [sharded_axis(p) is not None for p in getattr(weight, "placements", everywhere)]
    rows = dtensors.rows_only(getattr(input, "placements", everywhere), input.ndim - 1)
    rows = _where(by_class, Replicate(), rows)
    of_layer = mesh, _where(by_class, Shard(0), everywhere), [not p.is_replicate() for p in rows]
    input, own = local(input, mesh, rows, shared=by_class), local(weight, *of_layer)
    layer = input, own, None if bias is None else local(bias, *of_layer)
    split = _Split(function, mesh, by_class, len(weight), len(own))
    return split.loss(run, layer, call, rows, dtype)


def annotated_input(input: Tensor, weight: Any, rows: Any) -> Tensor:
    """A plain input of a tensor-parallel layer as a DTensor, if its shape shows it to be a shard:
    of the features, for a row-wise layer, or of an axis of the `rows`, as a sequence may be."""
    mesh = weight.device_mesh
    if weight.ndim != 2 or rows is None or len(rows) != input.ndim - 1:
        return input
    shape = [*rows, weight.shape[1]]
    short = [axis for axis in range(input.ndim) if input.shape[axis] != shape[axis]]
    chosen = [sharded_axis(p) is not None for p in weight.placements]
    if short == [input.ndim - 1]:
        chosen = [sharded_axis(p) == 1 for p in weight.placements]
        fits = input.shape[-1] == weight.to_local().shape[1]
    else:
        ranks = math.prod(mesh.size(dim) for dim, on in enumerate(chosen) if on)
        fits = len(short) == 1 and input.shape[short[0]] * ranks == shape[short[0]]
    if not fits:
        return input
    placements = _where(chosen, Shard(short[0]), [Replicate()] * mesh.ndim)
    return dtensors.distributed(input, mesh, placements, shape)


class _Split(NamedTuple):
    """How a mesh splits the classes, of which this rank has `width`."""

    function: str
    mesh: DeviceMesh
    by_class: Axes
    classes: int
    width: int

    def loss(self, run: Run, own: Any, call: Call, rows: Placements, dtype: Any) -> Tensor:
        """`rows` are the placements that the target must have."""
        mesh, shape = self.mesh, call.rows()
        call = call.mapped(lambda x: local(x, mesh, rows), whole)
        groups = dtensors.groups_of(mesh, [not p.is_replicate() for p in rows])
        if call.reduction == "none":
            return dtensors.distributed(run(own, *self._agreed(call), dtype), mesh, rows, shape)
        if groups:
            total = self._over_rows(run, own, call, groups).to(dtype)
        else:
            total = run(own, *self._agreed(call), dtype)
        return dtensors.distributed(total, mesh, [Replicate()] * mesh.ndim, ())

    def _agreed(self, call: Call) -> tuple[Call, ClassShards]:
        function, mesh, by_class, classes, width = self
        groups = dtensors.groups_of(mesh, by_class)
        shards = ClassShards(groups, dtensors.shard_widths(classes, mesh, by_class))
        # A GPU is not waited for: as torch's own operators do, this then trusts the placements.
        if groups and call.target.is_cpu:
            shards = agree(function, groups, call, width, classes)
        if width != (given := shards.widths[shards.place]):
            held = f"this rank holds {width} of the {classes} classes"
            raise ValueError(f"{function}: {held}, but the placements give it {given}")
        return shards.compared(function, call), shards

    def _over_rows(self, run: Run, own: Any, call: Call, groups: Groups) -> Any:
        """The sum or the mean of all ranks' rows. One that finds a bad label tells the others."""
        counted = call.total_weight()
        try:
            total = run(own, *self._agreed(call._replace(reduction="sum")), torch.float64)
        except ValueError as error:
            summed(counted.new_ones(3), groups)
            raise ValueError(f"{error} (in this rank's shard of the rows)") from None
        total, counted, failed = summed(torch.stack([total, counted, total.new_zeros(())]), groups)
        if call.target.is_cpu and failed > 0:
            raise ValueError(f"{self.function}: another rank's rows are bad; its error says why")
        counted = counted.detach()
        factor = counted.reciprocal().where(counted != 0, 0) if call.reduction == "mean" else 1
        return total.masked_fill(failed > 0, torch.nan) * factor


def _where(chosen: Axes, placement: Placement, others: Placements) -> list[Placement]:
    return [placement if on else other for on, other in zip(chosen, others, strict=True)]
