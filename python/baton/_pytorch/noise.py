"""Random numbers that are no masks, as in Gaussian dropout, RReLU or a VAE.

All are made of Baton's normal noise, which is 0 in evaluation and in the comparison. Each is then its mean. As in
rewriting.py, a replacement takes the arguments of its operator.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .onnx_nodes import add_noise, if_training, stop_gradient

aten = torch.ops.aten
_BELOW_ONE = 1 - 2**-24


def _normal(shape: Sequence[int], **_: Any) -> Tensor:
    return add_noise(torch.zeros(shape))


def _uniform(shape: Sequence[int], **_: Any) -> Tensor:
    """A distribution's own cumulative function makes its values uniform."""
    return ((1 + torch.erf(_normal(shape) / math.sqrt(2))) / 2).clamp(max=_BELOW_ONE)


def _normal_like(x: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
    return mean + std * _normal(x.shape)


def _uniform_like(x: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
    return low + (high - low) * _uniform(x.shape)


def _normal_around(mean: Any, std: Any = 1, size: Sequence[int] = (), **_: Any) -> Tensor:
    """torch.normal passes no gradient to its mean or its deviation."""
    shape = torch.broadcast_shapes(size, *(value.shape for value in (mean, std) if isinstance(value, Tensor)))
    return stop_gradient(mean + std * _normal(shape))


def _bernoulli_of(probabilities: Tensor, **_: Any) -> Tensor:
    drawn = (_uniform(probabilities.shape) < probabilities).to(probabilities.dtype)
    return stop_gradient(if_training(drawn, probabilities))


def _rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, **_: Any) -> Tensor:
    slope = _uniform_like(x, lower, upper) if training else (lower + upper) / 2
    return torch.where(x > 0, x, x * slope)


NOISES: dict[Any, Callable[..., Tensor]] = {
    aten.randn.default: _normal,
    aten.randn_like.default: _normal_like,
    aten.rand.default: _uniform,
    aten.rand_like.default: _uniform_like,
    aten.bernoulli.default: _bernoulli_of,
    aten.rrelu.default: _rrelu,
    **{
        getattr(aten.normal, form): _normal_around
        for form in ("float_float", "float_Tensor", "Tensor_float", "Tensor_Tensor")
    },
}
NOISES_IN_PLACE: dict[Any, Callable[..., Tensor]] = {
    aten.normal_.default: _normal_like,
    aten.uniform_.default: _uniform_like,
    aten.rrelu_.default: _rrelu,
}


def put_mean(operator: Any, arguments: Sequence[Any], result: Tensor) -> None:
    """Replaces what PyTorch has drawn by what Baton takes when its noise is off. Other results stay."""

    def argument(index: int, default: Any) -> Any:
        return arguments[index] if index < len(arguments) else default

    if operator in (aten.randn.default, aten.randn_like.default):
        result.zero_()
    elif operator in (aten.rand.default, aten.rand_like.default):
        result.fill_(0.5)
    elif operator == aten.normal_.default:
        result.fill_(argument(1, 0))
    elif operator == aten.uniform_.default:
        result.fill_((argument(1, 0) + argument(2, 1)) / 2)
    elif NOISES.get(operator) is _normal_around:
        result[...] = arguments[0]
    elif operator == aten.bernoulli.default:
        result.copy_(arguments[0] > 0.5)
    elif operator in (aten.rrelu_with_noise.default, aten.rrelu_with_noise_.default) and argument(4, False):
        # The backward pass reads the slopes from the second argument.
        drawn = arguments[1]
        slopes = torch.where(result > 0, 1, (argument(2, 1 / 8) + argument(3, 1 / 3)) / 2)
        result.mul_(slopes / drawn)
        drawn.copy_(slopes)
