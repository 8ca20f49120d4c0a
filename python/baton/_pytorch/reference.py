"""What PyTorch computes in one step, with each random layer replaced by its mean, as Baton's comparison has it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from .._errors import error
from .calls import named_state
from .noise import put_mean
from .rewriting import ABOVE, ADDITIONS, BELOW, FLOORS, UNIFORM

aten = torch.ops.aten
Result = TypeVar("Result")


class MeanDraws(TorchDispatchMode):
    """All kinds of dropout, stochastic depth and noise draw through these operators."""

    def __init__(self) -> None:
        super().__init__()
        # The tensors from torch.rand, each with the number that has been added to it.
        self._uniform: Any = WeakIdKeyDictionary()
        # The masks of floats that stand for booleans.
        self._compared: Any = WeakIdKeyDictionary()

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        x: Any = arguments[0] if arguments else None
        if operator in (aten.bernoulli_.float, aten.bernoulli.p):
            mask: Any = x if operator == aten.bernoulli_.float else torch.empty_like(x)
            return mask.fill_(arguments[1] if len(arguments) > 1 else 0.5)
        if operator == aten.native_dropout.default:
            return torch.clone(x), torch.ones_like(x, dtype=torch.bool)
        added = self._uniform.pop(x, None) if isinstance(x, Tensor) else None
        if added is not None and operator in BELOW and x.ndim == 0:
            # LayerDrop, which then skips no layer.
            return torch.tensor(False)
        if added is not None and operator in BELOW + ABOVE:
            mask = torch.full_like(x, arguments[1] if operator in BELOW else 1 - arguments[1])
            self._compared[mask] = True
            return mask
        try:
            result = operator(*arguments, **(keywords or {}))
        except (RuntimeError, TypeError):
            if any(isinstance(one, Tensor) and one in self._compared for one in arguments):
                what = f"a random mask goes into {operator}, but evaluation can take its mean only in a product"
                raise error("unsupported", what, "multiply by the mask, or use a dropout layer") from None
            raise
        put_mean(operator, arguments, result)
        if operator in UNIFORM:
            self._uniform[result] = 0
        elif added is not None and operator in ADDITIONS:
            self._uniform[result] = arguments[1]
        elif added is not None and operator in FLOORS:
            result.fill_(added)
        return result


def _is_plain(value: object) -> bool:
    return isinstance(value, int | float | Tensor)


def plain_attributes(model: torch.nn.Module) -> dict[str, Any]:
    """The numbers and tensors that its modules hold beside their parameters and buffers."""
    return {
        f"{path}.{name}": value.detach() if isinstance(value, Tensor) else value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if _is_plain(value)
    }


@contextlib.contextmanager
def attributes_kept(model: torch.nn.Module) -> Iterator[None]:
    kept = [
        (module, name, value, value.detach().clone() if isinstance(value, Tensor) else None)
        for module in model.modules()
        for name, value in vars(module).items()
        if _is_plain(value)
    ]
    try:
        yield
    finally:
        for module, name, value, values in kept:
            vars(module)[name] = value
            if values is not None and not torch.equal(value, values):
                value.data.copy_(values)


@contextlib.contextmanager
def buffers_kept(model: torch.nn.Module) -> Iterator[None]:
    """Whether a buffer is changed or replaced. Meanwhile each random number is its mean."""
    kept = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
    ]
    try:
        with torch.random.fork_rng(devices=[]), MeanDraws():
            yield
    finally:
        for module, name, buffer, values in kept:
            setattr(module, name, buffer)
            buffer.data.copy_(values)


@contextlib.contextmanager
def undone(model: torch.nn.Module) -> Iterator[None]:
    """A trial, which leaves the model and PyTorch's generator as they were."""
    with attributes_kept(model), buffers_kept(model):
        yield


@dataclass
class Step:
    loss: float
    # Of the parameters that the loss reaches.
    gradients: dict[str, Tensor]
    # As they are after the step.
    buffers: dict[str, Tensor]
    # The parameters that the forward pass itself has changed.
    changed_parameters: list[str]


def take_step(model: torch.nn.Module, compute_loss: Callable[[], Tensor], parameters: Mapping[str, Tensor]) -> Step:
    """It changes nothing in the model, not even a `grad`."""
    versions = {name: parameter._version for name, parameter in model.named_parameters()}
    with undone(model), torch.enable_grad():
        loss = compute_loss()
        found = torch.autograd.grad(loss, list(parameters.values()), allow_unused=True) if loss.requires_grad else []
        buffers = {name: buffer.detach().clone() for name, buffer in model.named_buffers()}
    gradients = {name: one.to_dense() for name, one in zip(parameters, found, strict=False) if one is not None}
    state = named_state(model)
    changed = [name for name, version in versions.items() if state[name]._version != version]
    return Step(loss.item(), gradients, buffers, changed)


@contextlib.contextmanager
def shaken(parameters: Mapping[str, Tensor], seed: int) -> Iterator[None]:
    """Moves each weight by about a hundred of its last bits, which shows how much of a result is rounding."""
    generator = torch.Generator().manual_seed(seed)
    kept = [(parameter, parameter.data) for parameter in parameters.values()]
    try:
        for parameter, data in kept:
            parameter.data = data * (1 + 1e-5 * torch.randn(data.shape, generator=generator))
        yield
    finally:
        for parameter, data in kept:
            parameter.data = data


def changed_buffers(model: torch.nn.Module, run: Callable[[], Result]) -> tuple[Result, list[str]]:
    """What `run` gives, and the buffers that it writes to or replaces. They stay as they were."""
    before = {name: (buffer, buffer._version, buffer.clone()) for name, buffer in model.named_buffers()}
    with undone(model), torch.no_grad():
        result = run()
        now = dict(model.named_buffers())
        changed = [
            name
            for name, (buffer, version, values) in before.items()
            # A change through `data` has no version, and a change of other data may have no effect on this.
            if now[name] is not buffer or buffer._version != version or not values.allclose(buffer, 0, 0, True)
        ]
    return result, changed
