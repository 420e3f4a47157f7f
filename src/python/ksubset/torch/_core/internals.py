"""The private names of torch, but for those of FSDP. Test on the oldest and the newest torch.

Each has no public equal, or one that costs more than a small batch does: docs/architecture.md.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import Function, forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function
from torch.utils import _pytree
from torch.utils.data import dataloader

# True of fake, batched, sparse and meta tensors and of subclasses, and under any dispatch mode.
_is_watched = torch._C._dispatch_isTensorSubclassLike  # type: ignore[attr-defined]
_below_autograd = torch._C._AutoDispatchBelowAutograd
_in_transform = torch._C._are_functorch_transforms_active
_in_jit_trace = getattr(torch._C, "_is_tracing", lambda: False)  # torch is removing that tracer

# torch.compiler.disable would import the compiler, which takes a second, with this package.
outside_graphs: Callable[[Callable[..., None]], Callable[..., None]] = _disable_dynamo
after_backward = torch.autograd.Variable._execution_engine.queue_callback
version = operator.attrgetter("_version")  # of a tensor; it goes up at each change in place
tree_leaves = _pytree.tree_leaves


def are_plain(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether an operator on these would do no more than record a node and run its kernel."""
    if is_dynamo_compiling() or _in_transform() or _in_jit_trace() or has_torch_function(tensors):
        return False
    for x in tensors:
        # The last two are lazy: their memory does not hold their values.
        if x is not None and (_is_watched(x) or x.is_neg() or x._is_zerotensor()):
            return False
    return forward_ad._current_level < 0


def uncompiled(function: Callable[..., Any], why: str) -> Callable[..., Any]:
    """`function`, whose call ends the graph under torch.compile. The error of `fullgraph=True`
    quotes `why`."""
    if not is_dynamo_compiling():
        return function
    torch._dynamo.graph_break(msg=why)
    return torch.compiler.disable(function)  # type: ignore[no-any-return]


def direct_apply(name: str, methods: dict[str, Any]) -> Callable[..., Any]:
    """`apply` of a Function for plain tensors, without the Python around its two passes."""
    function: Any = type(name, (Function,), methods)
    # The engine calls the node's `apply`, which would look for `backward` or `vjp` each time.
    function._backward_cls.apply = function.backward
    return super(Function, function).apply  # type: ignore


def autograd_kernel(overload: Any, tensors: int, methods_for: Callable[..., Any]) -> Any:
    """For the dispatcher, which comes here once for each level of torch.func, as for torch's own.

    torch.func refuses the Function that `torch.library.register_autograd` makes.
    """

    def below(args: tuple[Any, ...]) -> Any:
        # A Function's forward turns both modes off, but an outer transform needs them.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), _below_autograd():
            return overload(*args)

    # Compiled autograd asks for this, and _SingleLevelFunction has none.
    key = {"_compiled_autograd_key": vars(Function)["_compiled_autograd_key"]}
    function: Any = type(overload.name(), (_SingleLevelFunction,), methods_for(below) | key)

    def kernel(*args: Any) -> Any:
        # A tangent does not show in requires_grad, and must raise, not vanish.
        if forward_ad._current_level >= 0 or any(map(wants_gradient, args[:tensors])):
            with enable_single_level_autograd_function():
                return function.apply((args, None), *args[:tensors])
        with _below_autograd():
            return overload(*args)

    return kernel


def wants_gradient(x: Tensor | None) -> bool:
    return x is not None and x.requires_grad and torch.is_grad_enabled()


def in_backward() -> bool:
    """Whether autograd is running this code, as it does when a checkpoint recomputes."""
    return bool(torch._C._current_graph_task_id() != -1)


def may_overwrite_saved(tensors: tuple[Tensor, ...]) -> bool:
    """In a backward pass: whether it is the last through this node, and nothing records it."""
    last = are_plain(tensors) and not torch.is_grad_enabled()
    return last and not torch._C._autograd._get_current_graph_task_keep_graph()  # type: ignore[attr-defined]


def size_in_bytes(x: Tensor) -> int:
    return x._indices().nbytes + x._values().nbytes if x.is_sparse else x.nbytes


def register_record(kind: type, name: str, tensors: Sequence[str], facts: Sequence[str]) -> None:
    """So that `kind`, which takes these attributes by name, comes whole through vmap and
    torch.export. A tensor may be None."""

    def flattened(x: Any) -> tuple[list[Any], list[Any]]:
        held = [field for field in tensors if getattr(x, field) is not None]
        return [getattr(x, field) for field in held], [held, [getattr(x, f) for f in facts]]

    def with_keys(x: Any) -> Any:
        items, known = flattened(x)
        return [*zip(map(_pytree.GetAttrKey, known[0]), items, strict=True)], known

    def rebuilt(items: Any, known: Any) -> Any:
        return kind(**dict(zip([*known[0], *facts], [*items, *known[1]], strict=True)))

    _pytree.register_pytree_node(
        kind, flattened, rebuilt, serialized_type_name=name, flatten_with_keys_fn=with_keys
    )


def prefetching_loader() -> Callable[[], tuple[int, int]] | None:
    """For a sampler's generator: if a DataLoader with workers has started it, a function that says
    how many batches the loader has asked for, and how many it has handed out. It keeps working once
    the loader's iterator has gone, and does not keep the workers alive."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_globals is vars(dataloader):
            owner = frame.f_locals.get("self")
            if isinstance(owner, dataloader._MultiProcessingDataLoaderIter):
                fields = vars(owner)
                return lambda: (fields["_send_idx"], fields["_num_yielded"])
        frame = frame.f_back
    return None


def uncompiled_model(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


def hook_states(model: Any) -> list[Any]:
    """Of a DistributedDataParallel."""
    return [state for _, state in vars(model).get("_comm_hooks", ())]


def joining(model: Any) -> tuple[bool, bool]:
    """Whether a DistributedDataParallel is under `join`, and whether its mean then counts the ranks
    that have joined. Of several models in one `Join`, only the first learns which have."""
    config = model._join_config
    counts = config.enable and (model._divide_by_initial_world_size or not config.is_first_joinable)
    return config.enable, counts
