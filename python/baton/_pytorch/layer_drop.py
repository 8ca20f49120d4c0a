"""LayerDrop, which Hugging Face's models write as `if torch.rand([]) < p: continue` before a layer's call.

An export has no branches. So the layer always runs, and a random mask chooses between its output and its input.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import Error, error
from .reference import undone

# From a layer's input, its output, and the chance that it is skipped: what stands for the output.
Choice = Callable[[Tensor, Tensor, float], Tensor]


def _refusal(why: str) -> Error:
    return error("unsupported", f"it branches on torch.rand([]), {why}", "set the model's layerdrop to 0")


@dataclass
class _Draw:
    """Stands for the result of torch.rand([])."""

    compare: Callable[[float], bool]

    def __lt__(self, probability: float) -> bool:
        return probability > 0 and self.compare(probability)


class _Draws(torch.overrides.TorchFunctionMode):
    """`skips` gets each draw's number, and says whether the model takes the branch that skips."""

    def __init__(self, skips: Callable[[int], bool]) -> None:
        super().__init__()
        self._skips = skips
        self.count = 0
        # Set from a draw that skips nothing until the call of its layer.
        self.probability: float | None = None

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.rand and len(arguments) == 1 and arguments[0] in ([], ()):
            return _Draw(self._compare)
        return function(*arguments, **(keywords or {}))

    def _compare(self, probability: float) -> bool:
        self.count += 1
        skips = self._skips(self.count - 1)
        self.probability = None if skips else float(probability)
        return skips


class _RandomCalls(TorchDispatchMode):
    """Lists them, since a trial replaces their numbers by means, and so cannot show them."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[Any] = []

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in operator.tags:
            self.operators.append(operator)
        return operator(*arguments, **(keywords or {}))


@contextlib.contextmanager
def _choosing(
    model: torch.nn.Module, draws: _Draws, choose: Choice, begin: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """The first module that is called after a draw is its layer. `begin` is called before it, and `choose` after."""
    running: dict[torch.nn.Module, tuple[Tensor, float]] = {}

    def before(module: torch.nn.Module, arguments: Any, keywords: Any) -> None:
        if draws.probability is None:
            return
        if any(isinstance(part, _NormBase) and part.training and part.track_running_stats for part in module.modules()):
            raise _refusal("to skip a layer with running statistics, which would move all the same")
        running[module] = ([*arguments, *keywords.values(), None][0], draws.probability)
        draws.probability = None
        begin()

    def after(module: torch.nn.Module, _arguments: Any, output: Any) -> Any:
        if module not in running:
            return None
        given, probability = running.pop(module)
        result = output[0] if isinstance(output, tuple) else output
        if not (isinstance(given, Tensor) and isinstance(result, Tensor) and given.shape == result.shape):
            raise _refusal("but not to skip a layer that keeps the shape of its input")
        chosen = choose(given, result, probability)
        return (chosen, *output[1:]) if isinstance(output, tuple) else chosen

    with contextlib.ExitStack() as hooks, draws:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(after))
        yield


def _by_mask(given: Tensor, result: Tensor, probability: float) -> Tensor:
    return torch.where(torch.nn.functional.dropout(torch.ones(()), probability) > 0, result, given)


def layers_masked(model: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
    """For the export."""
    return _choosing(model, _Draws(lambda _: False), _by_mask)


def require_plain_skips(model: torch.nn.Module, run: Callable[[], dict[str, Tensor]]) -> None:
    """Shows in PyTorch that each branch does no more than hand its layer's input on."""

    def results(number: int, takes_branch: bool) -> tuple[dict[str, Tensor], list[Any], int]:
        draws, calls = _Draws(lambda index: takes_branch and index == number), _RandomCalls()
        starts: list[int] = []

        def choose(given: Tensor, result: Tensor, _: float) -> Tensor:
            start = starts.pop()
            if draws.count - 1 != number:
                return result
            del calls.operators[start:]
            return given

        choosing = _choosing(model, draws, choose, lambda: starts.append(len(calls.operators)))
        with undone(model), torch.no_grad(), choosing, calls:
            return run(), calls.operators, draws.count

    for number in range(results(-1, False)[2]):
        (skipped, drawn, _), (handed_on, drawn_around, _) = results(number, True), results(number, False)
        same = [
            torch.allclose(skipped[name], handed_on[name], rtol=1e-4, atol=1e-6, equal_nan=True) for name in skipped
        ]
        if drawn != drawn_around or not all(same):
            raise _refusal("to do more than skip the next layer")
