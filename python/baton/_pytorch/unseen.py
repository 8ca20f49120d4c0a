"""Warns of what a model does beside its tensors' arithmetic. No export has it, and one step may not show it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._errors import warn
from .reference import attributes_kept, buffers_kept, plain_attributes, undone


def _own_backwards(loss: Tensor) -> set[str]:
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    kinds = {type(node) for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction)}
    # PyTorch's own, such as that of checkpointing, give the gradient of their forward pass.
    return {kind._forward_cls.__name__ for kind in kinds if not kind._forward_cls.__module__.startswith("torch.")}


def _hooks(model: torch.nn.Module, optimizer: Any) -> Iterator[str]:
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"on the gradient of '{name}'"
    for name, module in model.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            yield f"on the backward pass of '{name or type(module).__name__}'"
    if getattr(optimizer, "_optimizer_step_pre_hooks", None) or getattr(optimizer, "_optimizer_step_post_hooks", None):
        yield "on the optimizer's step"


def _differs(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.shape != other.shape or not one.allclose(other, 0, 0, True)
    return type(one) is not type(other) or bool(one != other)


def _attributes_after(calls: int, modules: torch.nn.Module, compute_loss: Callable[[], Tensor]) -> dict[str, Any]:
    """Each call starts from the same buffers."""
    with attributes_kept(modules), torch.no_grad():
        for _ in range(calls):
            with buffers_kept(modules):
                compute_loss()
        return copy.deepcopy(plain_attributes(modules))


def warn_of_the_unseen(
    model: torch.nn.Module, losses: list[Any], optimizer: Any, compute_loss: Callable[[], Tensor]
) -> None:
    modules = torch.nn.ModuleDict({"model": model, "loss": torch.nn.ModuleList(losses)})
    with undone(modules), torch.enable_grad():
        for name in sorted(_own_backwards(compute_loss())):
            warn(f"the backward() of {name} is not used: the run takes the gradient of its forward()")
    for place in _hooks(model, optimizer):
        warn(f"the hook {place} is not called in the run")
    # The first call may fill a cache, which is no change from step to step.
    once, twice = (_attributes_after(calls, modules, compute_loss) for calls in (1, 2))
    for name in [name for name in once if _differs(once[name], twice.get(name))][:1]:
        warn(
            f"{name} changes with each call, but stays as it is in the run. If it counts, make it a buffer of the model"
        )
