"""PyTorch's optimizer and scheduler as keys of an experiment."""

import copy
import glob
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._arrays import Array
from .._errors import error, warn
from .sizes import Sizes

_ADAM_KEYS = ("betas", "eps")
_KINDS: dict[type, tuple[str, tuple[str, ...]]] = {
    torch.optim.SGD: ("sgd", ("momentum", "nesterov", "dampening")),
    torch.optim.Adam: ("adam", _ADAM_KEYS),
    torch.optim.AdamW: ("adamw", _ADAM_KEYS),
}


def _shared_settings(optimizer: Any, group: Mapping[str, Any]) -> dict[str, Any]:
    """All that Baton's groups cannot have of their own."""
    kind, keys = _KINDS[type(optimizer)]
    for key in ("amsgrad", "maximize"):
        if group.get(key):
            raise error("unsupported", f"Baton's {type(optimizer).__name__} has no {key}")
    kind = "adamw" if group.get("decoupled_weight_decay") else kind
    return {"type": kind} | {key: list(group[key]) if key == "betas" else group[key] for key in keys}


def trained_parameters(model: torch.nn.Module, optimizer: Any) -> dict[str, torch.Tensor]:
    """Those that need a gradient, and that the optimizer has."""
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    if not isinstance(optimizer, torch.optim.Optimizer):
        if optimizer is not None and not isinstance(optimizer, str | Mapping):
            raise error(
                "usage", f"`optimizer` is {optimizer!r}", "pass one such as torch.optim.SGD(model.parameters())"
            )
        return parameters
    if type(optimizer) not in _KINDS:
        raise error("unsupported", f"Baton lacks the optimizer {type(optimizer).__name__}", "use SGD, Adam or AdamW")
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if strangers := len(held - {id(parameter) for parameter in model.parameters()}):
        hint = "make it of this model's parameters. A loss that learns belongs into the model, which then returns it"
        raise error("usage", f"the optimizer has {strangers} tensor(s) that are not the model's", hint)
    for group in optimizer.param_groups:
        ours, first = (_shared_settings(optimizer, one) for one in (group, optimizer.param_groups[0]))
        if differing := [key for key in ours if ours[key] != first[key]]:
            raise error(
                "unsupported", f"the optimizer's groups differ in {differing}, but may only in lr and weight_decay"
            )
    return {name: parameter for name, parameter in parameters.items() if id(parameter) in held}


def _warn_if_meant_for_epochs(scheduler: Any, rates: Array, length: Sizes) -> None:
    epochs = -(-length.steps // length.steps_per_epoch)
    marks = [getattr(scheduler, name, None) for name in ("T_max", "T_0", "step_size", "total_iters", "total_steps")]
    last = max(
        [mark for mark in marks if isinstance(mark, int)] + list(getattr(scheduler, "milestones", [])), default=0
    )
    seems_so = 0 < last <= epochs or isinstance(scheduler, torch.optim.lr_scheduler.ExponentialLR)
    has_died = rates[length.steps // 2 :].max() < 1e-3 * rates.max()
    if (seems_so or has_died) and length.steps_per_epoch > 1 and epochs > 1:
        warn(f"{type(scheduler).__name__} steps after each batch. If it counts epochs, pass scheduler_every='epoch'")


def scheduled_rates(scheduler: Any, every: str | None, length: Sizes) -> Array:
    """[steps, groups], from stepping a copy of the scheduler."""
    name = type(scheduler).__name__
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise error("unsupported", f"Baton lacks {name}, whose rates are not known before the run")
    if every not in (None, "step", "epoch"):
        raise error("value", f"scheduler_every is {every!r}, but must be 'step' or 'epoch'")
    original = scheduler.optimizer
    shared = {id(parameter): parameter for group in original.param_groups for parameter in group["params"]}
    stepped = copy.deepcopy(scheduler, shared | {id(original.state): original.state})

    def others() -> list[Any]:
        return [_shared_settings(original, group) | {"decay": group["weight_decay"]} for group in groups]

    groups = stepped.optimizer.param_groups
    rates, at_first = [], others()
    with warnings.catch_warnings():
        # It warns that the optimizer has not stepped.
        warnings.simplefilter("ignore")
        for step in range(length.steps):
            if step > 0 and (every != "epoch" or step % length.steps_per_epoch == 0):
                try:
                    stepped.step()
                except Exception as failure:
                    raise error("value", f"{name} gives no rate for step {step + 1}: {failure}") from None
            if others() != at_first:
                raise error("unsupported", f"{name} changes more than the learning rate", "pass cycle_momentum=False")
            rates.append([float(group["lr"]) for group in groups])
    table = np.array(rates, dtype=np.float64)
    if every is None:
        _warn_if_meant_for_epochs(scheduler, table, length)
    return table


def warn_if_it_starts_afresh(optimizer: Any, is_scheduled: bool, has_run: bool) -> None:
    """Baton does not step PyTorch's objects, so a second call does not go on where the first has ended."""
    has_state = any(group.get("momentum", 1) != 0 for group in optimizer.param_groups)
    if any(optimizer.state.values()) or (has_run and (has_state or is_scheduled)):
        warn("the optimizer has been used before, but its state and its schedule start afresh. resume=True goes on")


def optimizer_keys(
    optimizer: Any, trained: Mapping[str, torch.Tensor], rates: Array | None
) -> tuple[dict[str, Any], Array | None]:
    """The experiment's `optimizer`, and the factors of its schedule's table, with a column for each group."""
    names = {id(parameter): name for name, parameter in trained.items()}
    groups, columns = [], []
    for index, group in enumerate(optimizer.param_groups):
        if matched := [glob.escape(names[id(parameter)]) for parameter in group["params"] if id(parameter) in names]:
            # A scheduler may have set the first rate to 0, for a warm-up.
            rate = float(group["lr"] if rates is None else group.get("max_lr", group.get("initial_lr", group["lr"])))
            rate = rate if rates is None or rate > 0 else 1.0
            groups.append({"match": matched, "lr": rate, "weight_decay": float(group["weight_decay"])})
            if rates is not None:
                columns.append(rates[:, index] / rate)
    keys = _shared_settings(optimizer, optimizer.param_groups[0]) | {
        key: groups[0][key] for key in ("lr", "weight_decay")
    }
    return keys | ({"groups": groups[1:]} if groups[1:] else {}), np.stack(columns, 1) if columns else None
