"""Exports a function of tensors, with the module that it uses, as a graph of ONNX."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules import transformer
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from .._errors import Error, error
from .calls import named_state
from .failures import WRAPPED, conversion_failure, quiet, refuse_node, tracing_failure
from .layer_drop import layers_masked, require_plain_skips
from .losses import REDUCTIONS, cross_entropy, gaussian_nll_loss
from .onnx_graph import OnnxGraph
from .onnx_nodes import if_training
from .recurrent import RECURRENT
from .reference import attributes_kept
from .rewriting import moments, normalized, rewrite

Function = Callable[[dict[str, Tensor]], dict[str, Tensor]]
_OPSET = 20
_RECURRENT_CALLS = {getattr(torch, name): replacement for name, replacement in RECURRENT.items()}


class _Flat(torch.nn.Module):
    """Takes and returns plain tensors. After the function's results come the buffers that it has changed."""

    def __init__(
        self, function: Function, owner: torch.nn.Module, names: Sequence[str], changed: Sequence[str]
    ) -> None:
        super().__init__()
        self.add_module(WRAPPED, owner)
        self.function, self.names, self.changed = function, names, changed

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = self.function(dict(zip(self.names, tensors, strict=True)))
        return (*results.values(), *(self.get_buffer(f"{WRAPPED}.{name}").clone() for name in self.changed))


class _Exporting(torch.overrides.TorchFunctionMode):
    """Steps in where the exporter would fail, or record something wrong, before there is a graph to rewrite."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function == Tensor.data.__get__:
            return arguments[0].detach()
        if function == Tensor.data.__set__:
            return arguments[0].copy_(arguments[1].detach())
        if function is torch.nn.functional.cross_entropy and arguments[1].is_floating_point():
            # PyTorch's own fixes the batch's size.
            reduction = REDUCTIONS.index(keywords["reduction"])
            return cross_entropy(
                arguments[0], arguments[1], keywords["weight"], reduction, smoothing=keywords["label_smoothing"]
            )
        if function is torch.nn.functional.gaussian_nll_loss:
            function = gaussian_nll_loss
        if function in _RECURRENT_CALLS:
            function = _RECURRENT_CALLS[function]
        return function(*arguments, **(keywords or {}))


def _averaging_batch_norm(module: Any, x: Tensor) -> Tensor:
    """With momentum=None, PyTorch's own forward turns its counter into a Python number, which cannot be exported."""
    mean, variance, unbiased = moments(x, [0, *range(2, x.ndim)])
    running = normalized(x, module.running_mean, module.running_var, module.weight, module.bias, module.eps)
    module.num_batches_tracked.add_(1)
    for statistic, observed in ((module.running_mean, mean), (module.running_var, unbiased)):
        statistic.add_((observed.detach() - statistic) / module.num_batches_tracked)
    return if_training(normalized(x, mean, variance, module.weight, module.bias, module.eps), running)


def _averages(module: torch.nn.Module) -> bool:
    return isinstance(module, _BatchNorm) and module.momentum is None and module.track_running_stats and module.training


def _is_stated_causal(_mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    return bool(is_causal)


@contextlib.contextmanager
def _exportable(owner: torch.nn.Module) -> Iterator[None]:
    averaging = [
        module for module in owner.modules() if _averages(module) and type(module).forward is _BatchNorm.forward
    ]
    with contextlib.ExitStack() as patches:
        for module in averaging:
            patches.enter_context(
                mock.patch.object(module, "forward", functools.partial(_averaging_batch_norm, module))
            )
        # These look at values only to choose a faster way, or to refuse bad ones.
        patches.enter_context(mock.patch.object(transformer, "_detect_is_causal_mask", _is_stated_causal))
        patches.enter_context(mock.patch.object(torch.distributions.Distribution, "_validate_args", False))
        patches.enter_context(attributes_kept(owner))
        yield


def _watched(function: Function, owner: torch.nn.Module) -> Function:
    """It refuses Python's own random numbers, of which the export would keep one draw for all steps."""

    def watched(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        with _Exporting(), layers_masked(owner):
            results = function(inputs)
        if before != (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]):
            raise error(
                "unsupported", "it draws from `random` or `numpy.random`", "turn that off, or draw in a Dataset"
            )
        return results

    return watched


def _has_fixed_batch(program: Any, free_axes: Sequence[Sequence[int]]) -> bool:
    names = program.graph_signature.user_inputs
    values = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in names]
    sizes = [value.shape[axis] for value, axes in zip(values, free_axes, strict=True) for axis in axes]
    return any(isinstance(size, int) or size.node.expr.is_number for size in sizes)


def _export(flat: _Flat, examples: tuple[Tensor, ...], free_axes: Sequence[Sequence[int]], strict: bool) -> Any:
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes)
    return torch.export.export(flat, examples, dynamic_shapes=(shapes,), strict=strict)


def _free_axes_of_outputs(program: Any) -> list[list[int]]:
    outputs = next(node for node in program.graph.nodes if node.op == "output").args[0]
    shapes = [output.meta["val"].shape for output in outputs]
    return [[axis for axis, size in enumerate(shape) if not isinstance(size, int)] for shape in shapes]


def _refuse_unknown_shapes(program: Any) -> None:
    for node in program.graph.nodes:
        if node.meta.get("unbacked_bindings") and isinstance(node.meta.get("val"), Tensor | tuple | list):
            refuse_node(node, "the shape of its result depends on the values in a tensor; multiply by a mask instead")


def trace(
    function: Function,
    owner: torch.nn.Module,
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    subject: str,
    *,
    changed: Sequence[str] = (),
    free_axes: Mapping[str, Sequence[int]] | None = None,
) -> OnnxGraph:
    """`changed` names the owner's buffers that a step changes. `free_axes` has the batch's axes, if not 0."""
    # Normalisation has operators that move its statistics.
    own = [module for module in owner.modules() if isinstance(module, _NormBase) and not _averages(module)]
    left_out = {id(buffer) for module in own for buffer in module.buffers(recurse=False)}
    changed = [name for name in changed if id(owner.get_buffer(name)) not in left_out]
    axes = [(free_axes or {}).get(name, [0]) for name in examples]
    # The exporter would take two inputs that are one tensor for one input.
    tensors = tuple(example.detach().clone() for example in examples.values())
    with quiet(), _exportable(owner):
        try:
            require_plain_skips(owner, lambda: function(dict(examples)))
            program = _export(_Flat(_watched(function, owner), owner, list(examples), changed), tensors, axes, False)
        except Exception as failure:
            raise tracing_failure(failure, owner, subject) from None
        if _has_fixed_batch(program, axes):
            # len(x) fixes the batch's size, except for the stricter exporter. If that fails, Baton tries to free it.
            with contextlib.suppress(Exception):
                program = _export(_Flat(function, owner, list(examples), changed), tensors, axes, True)
        _refuse_unknown_shapes(program)
        output_axes = _free_axes_of_outputs(program)
        rewrite(program.graph_module, set(program.graph_signature.inputs_to_buffers))
        try:
            converted = torch.onnx.export(program, opset_version=_OPSET, optimize=False, verbose=False)
        except Error:
            raise
        except Exception as failure:
            raise conversion_failure(failure, subject) from None
    first_names = {id(tensor): name for name, tensor in named_state(owner).items()}
    every_name = [*owner.named_parameters(remove_duplicate=False), *owner.named_buffers(remove_duplicate=False)]
    names = {f"{WRAPPED}.{name}": first_names[id(tensor)] for name, tensor in every_name}
    buffers = {name: owner.get_buffer(name).detach().numpy() for name in changed}
    graph = OnnxGraph(converted.model, names, list(examples), outputs, buffers)
    if not _has_fixed_batch(program, axes):
        graph.free_axes = dict(zip(outputs, output_axes, strict=False))
    return graph
