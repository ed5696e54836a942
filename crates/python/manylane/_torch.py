"""Pipelines in PyTorch's autograd. Only a call with a tensor imports this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from ._function import Trace


def _plain(argument: Any) -> Any:
    """DLPack knows neither of gradients nor of a negation that is yet to be done."""
    return argument.detach().resolve_neg() if isinstance(argument, torch.Tensor) else argument


class PipelineFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, trace: Trace, *arguments: Any) -> tuple[Any, ...]:
        results = [torch.as_tensor(it) for it in trace.run([_plain(it) for it in arguments])]
        context.trace = trace
        # Saved tensors are checked for changes in place.
        context.save_for_backward(*(it if torch.is_tensor(it) else None for it in arguments))
        context.others = [None if torch.is_tensor(it) else it for it in arguments]
        context.is_real = [it.is_floating_point() for it in results]
        context.mark_non_differentiable(*(it for it in results if not it.is_floating_point()))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *adjoints: Any) -> tuple[Any, ...]:
        pairs = zip(context.saved_tensors, context.others, strict=True)
        arguments = [other if tensor is None else tensor for tensor, other in pairs]
        gradients: list[Any] = [None] * len(arguments)
        wanted = [at for at, needed in enumerate(context.needs_input_grad[1:]) if needed]
        adjoints = tuple(
            it for it, is_real in zip(adjoints, context.is_real, strict=True) if is_real
        )
        # A call cannot have only some of its outputs empty.
        is_empty = any(it.numel() == 0 for it in adjoints)
        for at in wanted:
            if is_empty or arguments[at].numel() == 0:
                gradients[at] = torch.zeros_like(arguments[at])
        wanted = [at for at in wanted if gradients[at] is None]
        if wanted:
            # The gradient is a pipeline like any other, so it can be differentiated in turn.
            found = apply(context.trace.gradient(tuple(wanted)), [*arguments, *adjoints])
            for at, gradient in zip(wanted, found, strict=True):
                gradients[at] = gradient.to(arguments[at].device)
        return None, *gradients


def apply(trace: Trace, arguments: Sequence[Any]) -> Sequence[Any]:
    if torch.is_grad_enabled() and any(getattr(it, "requires_grad", False) for it in arguments):
        return PipelineFunction.apply(trace, *arguments)
    return trace.run([_plain(it) for it in arguments])
