"""PyTorch's losses where its own export fails on them, or computes other values than PyTorch does."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .onnx_nodes import stop_gradient

# In the order of the numbers that PyTorch's operators have for them.
REDUCTIONS = ("none", "mean", "sum")


def _reduced(losses: Tensor, weight: Any, reduction: int) -> Tensor:
    losses = losses if weight is None else losses * weight
    return (losses, losses.mean(), losses.sum())[reduction]


def log_sigmoid(x: Tensor) -> Tensor:
    """The converter takes the logarithm of a sigmoid, which is not finite far below 0."""
    return -softplus(-x)


def binary_cross_entropy_with_logits(
    logits: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Tensor:
    yes = target if pos_weight is None else target * pos_weight
    return _reduced(yes * softplus(-logits) + (1 - target) * softplus(logits), weight, reduction)


def binary_cross_entropy(share: Tensor, target: Tensor, weight: Any = None, reduction: int = 1) -> Tensor:
    """Near 0 and 1, PyTorch bounds its value and its gradient each in its own way."""
    fixed = stop_gradient(share)
    value = -target * fixed.log().clamp(min=-100) - (1 - target) * (1 - fixed).log().clamp(min=-100)
    slope = stop_gradient((share - target) / (share * (1 - share)).clamp(min=1e-12))
    return _reduced(value + (share - fixed) * slope, weight, reduction)


def gaussian_nll_loss(mean: Tensor, target: Tensor, var: Any, full: bool, eps: float, reduction: str) -> Tensor:
    """PyTorch's own looks at the values of the variance, to refuse negative ones."""
    var = var if isinstance(var, Tensor) else torch.full_like(mean, var)
    var = var if var.ndim == mean.ndim else var.unsqueeze(-1)
    var = var + stop_gradient(var.clamp(min=eps) - var)
    losses = 0.5 * (var.log() + (mean - target).square() / var + full * math.log(2 * math.pi))
    return _reduced(losses, None, REDUCTIONS.index(reduction))


def cross_entropy(
    logits: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignored: int = -100, smoothing: float = 0
) -> Tensor:
    """The converter knows neither probabilities as targets nor label smoothing."""
    if smoothing == 0 and not target.is_floating_point():
        return torch.ops.aten.cross_entropy_loss(logits, target, weight, reduction, ignored)
    axis = min(1, logits.ndim - 1)
    surprises = -logits.log_softmax(axis).movedim(axis, -1)
    weight = torch.ones(surprises.shape[-1]) if weight is None else weight
    if target.is_floating_point():
        shares = target.movedim(axis, -1)
        counts = torch.ones_like(shares[..., 0])
        is_counted = counts
    else:
        shares = (target.unsqueeze(-1) == torch.arange(surprises.shape[-1])).float()
        is_counted = (target != ignored).float()
        counts = (shares * weight).sum(-1) * is_counted
    losses = (surprises * weight * (shares * (1 - smoothing) + smoothing / surprises.shape[-1])).sum(-1) * is_counted
    return (losses, losses.sum() / counts.sum(), losses.sum())[reduction]
