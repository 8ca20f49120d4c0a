"""Puts what ONNX would lose into an exported graph, before that is converted.

Each replacement takes the arguments of the operator whose node it takes over. It runs when the converter traces the
graph again. A random layer becomes ONNX's Dropout, which Baton turns off in evaluation. Each mask is then
its mean.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from . import losses
from .failures import refuse_node
from .noise import NOISES, NOISES_IN_PLACE
from .onnx_nodes import dropout, if_training, onnx_node, stop_gradient
from .recurrent import RECURRENT

aten = torch.ops.aten
# Marks a batch normalisation that is in training mode, until the graph's roles are written. The converter would remove
# ONNX's own `training_mode`.
MOVES_STATISTICS = "moves_statistics"


def _kept(shape: Sequence[int], probability: float) -> Tensor:
    """Exactly 1 with that probability, and else 0. Where dropout is off, it is the probability."""
    ones = torch.ones(shape)
    if not 0 < probability < 1:
        return ones * probability
    scaled = dropout(ones, 1 - probability, True)
    return torch.where(scaled == 1, probability, scaled.sign())


def _by_channel(x: Tensor) -> list[int]:
    return [*x.shape[:2], *[1] * (x.ndim - 2)]


def _feature_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return x * dropout(torch.ones(_by_channel(x)), p, True) if train and p > 0 else x


def _alpha_dropout(x: Tensor, p: float, train: bool, shape: Sequence[int] | None = None) -> Tensor:
    """A dropped value becomes SELU's least, and a scale and a shift then restore the mean and the variance."""
    if not train or p == 0:
        return x
    least = -1.7580993408473766
    kept = _kept(x.shape if shape is None else shape, 1 - p)
    scale = 0 if p == 1 else ((1 - p) * (1 + p * least**2)) ** -0.5
    return if_training((x * kept + (1 - kept - p) * least) * scale, x)


def _feature_alpha_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return _alpha_dropout(x, p, train, _by_channel(x))


def _bernoulli(x: Tensor, p: float = 0.5, *, generator: object = None) -> Tensor:
    return _kept(x.shape, p).to(x.dtype)


def _in_place(replacement: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def change(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        result = replacement(x, *arguments, **keywords)
        return x if result is x else x.copy_(result)

    return change


def _embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, *_: bool) -> Tensor:
    rows = aten.embedding(weight, indices)
    return rows if padding_idx < 0 else torch.where((indices == padding_idx).unsqueeze(-1), stop_gradient(rows), rows)


def _along_channels(vector: Tensor, x: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def normalized(x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
    y = (x - _along_channels(mean, x)) / _along_channels(torch.sqrt(variance + eps), x)
    y = y if weight is None else y * _along_channels(weight, x)
    return y if bias is None else y + _along_channels(bias, x)


def moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance, and the variance without bias."""
    variance = (x - x.mean(axes, keepdim=True)).square().mean(axes)
    count = torch.ones_like(x).sum(axes)
    return x.mean(axes), variance, variance * count / (count - 1)


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float, _: bool
) -> Tensor:
    if mean is None:
        return normalized(x, *moments(x, [0, *range(2, x.ndim)])[:2], weight, bias, eps)
    weight = torch.ones(x.shape[1]) if weight is None else weight
    bias = torch.zeros(x.shape[1]) if bias is None else bias
    attributes = {"epsilon": eps, "momentum": 1.0 - momentum, MOVES_STATISTICS: int(training)}
    return onnx_node("BatchNormalization", [x, weight, bias, mean, variance], x, **attributes)


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, uses_own: bool, momentum: float, eps: float, _: bool
) -> Tensor:
    if not uses_own:
        return normalized(x, mean, variance, weight, bias, eps)
    y = aten.instance_norm(x, weight, bias, None, None, True, momentum, eps, False)
    if mean is None:
        return y
    means, _biased, variances = moments(x, list(range(2, x.ndim)))
    for statistic, observed in ((mean, means), (variance, variances)):
        y = onnx_node("baton::Track", [y, statistic, observed.mean(0)], y, rate=float(momentum))
    return if_training(y, normalized(x, mean, variance, weight, bias, eps))


def _attention(*arguments: Any, **keywords: Any) -> Tensor:
    """The converter keeps its dropout, but traces it twice, each time with other strides."""
    return aten.scaled_dot_product_attention(*arguments, **keywords).clone(memory_format=torch.contiguous_format)


def _adaptive_average(operator: Any) -> Callable[..., Tensor]:
    def pool(x: Tensor, sizes: list[int]) -> Tensor:
        """To one pixel, the converter may write it with control flow."""
        return x.mean(list(range(-len(sizes), 0)), keepdim=True) if set(sizes) == {1} else operator(x, sizes)

    return pool


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    aten.dropout.default: dropout,
    aten.dropout_.default: _in_place(dropout),
    aten.feature_dropout.default: _feature_dropout,
    aten.feature_dropout_.default: _in_place(_feature_dropout),
    aten.alpha_dropout.default: _alpha_dropout,
    aten.alpha_dropout_.default: _in_place(_alpha_dropout),
    aten.feature_alpha_dropout.default: _feature_alpha_dropout,
    aten.feature_alpha_dropout_.default: _in_place(_feature_alpha_dropout),
    aten.bernoulli.p: _bernoulli,
    aten.bernoulli_.float: _in_place(_bernoulli),
    **NOISES,
    **{operator: _in_place(replacement) for operator, replacement in NOISES_IN_PLACE.items()},
    aten.detach.default: stop_gradient,
    aten.detach_.default: _in_place(stop_gradient),
    aten.embedding.default: _embedding,
    aten.batch_norm.default: _batch_norm,
    aten.instance_norm.default: _instance_norm,
    **{getattr(aten, name).input: replacement for name, replacement in RECURRENT.items()},
    aten.scaled_dot_product_attention.default: _attention,
    aten.cross_entropy_loss.default: losses.cross_entropy,
    aten.log_sigmoid.default: losses.log_sigmoid,
    aten.binary_cross_entropy.default: losses.binary_cross_entropy,
    aten.binary_cross_entropy_with_logits.default: losses.binary_cross_entropy_with_logits,
    **{
        pool.default: _adaptive_average(pool)
        for pool in (aten.adaptive_avg_pool1d, aten.adaptive_avg_pool2d, aten.adaptive_avg_pool3d)
    },
    # The strides may no longer be those for which a view was written.
    aten.view.default: aten.reshape.default,
}
UNIFORM = (aten.rand.default, aten.rand_like.default)
ADDITIONS = (aten.add.Tensor, aten.add_.Tensor)
FLOORS = (aten.floor.default, aten.floor_.default)
BELOW, ABOVE = (aten.lt.Scalar, aten.le.Scalar), (aten.gt.Scalar, aten.ge.Scalar)


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _has_number(node: Node) -> bool:
    return len(node.args) == 2 and isinstance(node.args[1], float | int) and not node.kwargs


def _replace_uniform_mask(draw: Node) -> bool:
    """Stochastic depth is also written as floor(rand + p), or as rand < p."""
    last = _only_user(draw)
    if last is None or not _has_number(last):
        return False
    probability: Any = last.args[1]
    floor = _only_user(last)
    if last.target in ADDITIONS and floor is not None and floor.target in FLOORS and 0 <= probability <= 1:
        last.replace_all_uses_with(draw)
        draw.graph.erase_node(last)
        last = floor
    elif last.target in ABOVE:
        probability = 1 - probability
    elif last.target not in BELOW:
        return False
    probability = min(max(probability, 0), 1)
    is_like = draw.target == aten.rand_like.default
    draw.target, draw.args, draw.kwargs = _bernoulli if is_like else _kept, (draw.args[0], probability), {}
    last.replace_all_uses_with(draw)
    draw.graph.erase_node(last)
    return True


def _replace_gradient_mode(node: Node, owner: GraphModule) -> None:
    """The exporter has put each `with torch.no_grad()` into a graph of its own, which this node calls."""
    is_enabled, source = cast(tuple[bool, Any], node.args[:2])
    body = owner.get_submodule(source.target)

    def run_body(*arguments: Any) -> tuple[Any, ...]:
        with torch.set_grad_enabled(is_enabled):
            results = torch.fx.Interpreter(body).run(*arguments)
        return tuple(stop_gradient(one) if isinstance(one, Tensor) and not is_enabled else one for one in results)

    node.target, node.args = run_body, node.args[2:]
    owner.graph.erase_node(source)


def _changed_by(node: Any) -> str:
    """The name of the tensor at the start of a row of additions in place."""
    return _changed_by(node.args[0]) if node.target == aten.add_.Tensor else str(node)


def _is_superfluous(node: Node) -> bool:
    # The assertion would refuse a mask of floats in place of one of booleans.
    if node.target == aten._assert_tensor_metadata.default:
        return True
    # The converter fails on this change of a buffer if a module has two names.
    return not node.users and node.target == aten.add_.Tensor and _changed_by(node).endswith("num_batches_tracked")


def _rewrite_node(node: Node, owner: GraphModule, buffers: set[str]) -> None:
    target = node.target
    if target == aten.embedding.default and any(node.args[3:4]):
        refuse_node(node, "scale_grad_by_freq is not supported")
    # A buffer has no gradient, and `buffer.data` must remain a way to change it.
    if target == aten.detach.default and str(node.args[0]) in buffers:
        return
    is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        _replace_gradient_mode(node, owner)
    elif target in UNIFORM and _replace_uniform_mask(node):
        return
    elif target in _REPLACEMENTS:
        node.target = _REPLACEMENTS[target]
    elif is_random:
        refuse_node(node, "Baton draws only masks, and normal or uniform noise", target)


def rewrite(program: GraphModule, buffers: set[str]) -> None:
    """`buffers` has the names of their placeholders."""
    for owner in [module for module in program.modules() if isinstance(module, GraphModule)]:
        for node in reversed(owner.graph.nodes):
            if _is_superfluous(node):
                owner.graph.erase_node(node)
        for node in owner.graph.nodes:
            if node.op == "call_function":
                _rewrite_node(node, owner, buffers)
        owner.recompile()
