"""One description of a native kernel serves torch's dispatcher, autograd and torch.func.

`torch.library.register_autograd` is not used: torch.func refuses the Function that it makes, and
it costs tens of microseconds a call. Every private name of torch's dispatch machinery that this
package relies on is in this file.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("ksubset", "DEF")  # type: ignore[no-untyped-call]


def _all_keys_but(*names: str) -> int:
    keys = DispatchKeySet(DispatchKey.Undefined)
    for name in names:
        keys = keys.add(getattr(DispatchKey, name))
    return ~keys.raw_repr()


# A key outside these marks a tensor that is not simply its memory (fake, batched, negated, ...) or
# a thread on which something is watching (a dispatch mode, a transform, the tracer).
_SPECIAL_TENSOR = _all_keys_but(
    "CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA"
)
_SPECIAL_THREAD = _all_keys_but("BackendSelect", "ADInplaceOrView")
_tensor_keys = torch._C._dispatch_keys
_thread_keys = torch._C._dispatch_tls_local_include_set


class Operator:
    """The operator `torch.ops.ksubset.<name>`. Calling an instance is calling that.

    The schema lists the tensors first. On plain tensors with nothing watching, a call skips the
    dispatcher, whose round trips through Python take longer than a small batch does on a GPU.
    """

    name: ClassVar[str]
    schema: ClassVar[str]

    def allocate(self, *args: Any) -> Any:
        """The outputs, unwritten. This also runs on fake tensors with symbolic sizes."""
        raise NotImplementedError

    def compute(self, outputs: Any, *args: Any) -> None:
        """Writes the outputs."""
        raise NotImplementedError

    def batch(self, size: int, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
        """The rule for vmap: the outputs, and where their batch axes are."""
        raise NotImplementedError

    def keep(self, ctx: Any, outputs: Any) -> tuple[Tensor, ...]:
        """The outputs that `backward` needs."""
        return ()

    def backward(self, grads: Any, kept: Sequence[Tensor], *args: Any) -> tuple[Any, ...]:
        """The gradients of the leading arguments."""
        raise NotImplementedError(
            f"ksubset: {self.name} is not differentiable. The losses and log_esp have two "
            "derivatives, and marginals has one."
        )

    def run_registered(self, *args: Any) -> Any:
        """The kernel that the dispatcher calls."""
        return self._run(*args)

    def __init__(self) -> None:
        _LIBRARY.define(self.name + self.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(torch.ops.ksubset, self.name).default
        self._tensors = sum("Tensor" in str(arg.type) for arg in self.overload._schema.arguments)
        self._record_direct = self._recorder(self._run)
        self._record_dispatched = self._recorder(self._below_autograd)
        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(self.name, self.run_registered, device)
        _LIBRARY.impl(self.name, self._autograd_kernel, "Autograd")
        torch.library.register_fake(self.overload, lambda *args: self.allocate(*args), lib=_LIBRARY)
        torch.library.register_vmap(
            self.overload,
            lambda info, dims, *args: self.batch(info.batch_size, dims, *args),
            lib=_LIBRARY,
        )

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.overload(*args)
        tensors = args[: self._tensors]
        if (
            _thread_keys().raw_repr() & _SPECIAL_THREAD
            or torch.overrides.has_torch_function(tensors)
            or forward_ad._current_level >= 0
        ):
            return self.overload(*args)
        wanted = False
        for tensor in tensors:
            if tensor is not None:
                if _tensor_keys(tensor).raw_repr() & _SPECIAL_TENSOR:
                    return self.overload(*args)
                wanted = wanted or tensor.requires_grad
        if wanted and torch.is_grad_enabled():
            return self._record_direct(*args)
        return self._run(*args)

    def _run(self, *args: Any) -> Any:
        outputs = self.allocate(*args)
        self.compute(outputs, *args)
        return outputs

    def _autograd_kernel(self, *args: Any) -> Any:
        # A tangent does not show in requires_grad, and must raise, not vanish.
        if forward_ad._current_level >= 0 or (
            torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        ):
            with enable_single_level_autograd_function():
                return self._record_dispatched(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload(*args)

    def _below_autograd(self, *args: Any) -> Any:
        # A Function's forward turns both modes off, but an outer torch.func transform needs them.
        with (
            torch.enable_grad(),
            forward_ad._set_fwd_grad_enabled(True),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return self.overload(*args)

    def _recorder(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, leaving a node in the autograd graph."""
        count = self._tensors

        def forward(ctx: Any, *args: Any) -> Any:
            outputs = run(*args)
            ctx.save_for_backward(*args[:count], *self.keep(ctx, outputs))
            ctx.options = args[count:]
            return outputs

        def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            saved, options = ctx.saved_tensors, ctx.options
            leading = self.backward(grads, saved[count:], *saved[:count], *options)
            return leading + (None,) * (count + len(options) - len(leading))

        def jvp(ctx: Any, *tangents: Any) -> Any:
            raise NotImplementedError(
                f"ksubset: {self.name} has no forward-mode derivative; use grad, vjp or jacrev"
            )

        methods = {method.__name__: staticmethod(method) for method in (forward, backward, jvp)}
        function = type(type(self).__name__.lstrip("_"), (torch.autograd.Function,), methods)
        # Function.apply only adds the hand-over to torch.func, which the dispatcher does here.
        return super(torch.autograd.Function, function).apply  # type: ignore[arg-type,misc,no-any-return]


def batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """For a vmap rule: `tensor` with its batch axis in front, or with a new one there."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
