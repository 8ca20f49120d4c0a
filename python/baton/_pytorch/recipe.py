"""What `fit` is to minimise: a model, any teacher and the loss's terms, as PyTorch runs them."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import error
from .calls import Outputs, call_model, take_apart
from .samples import Batch, Parts

STUDENT, TEACHER = "net", "teacher"
# Their mean is that of each sample's, so micro-batches change nothing.
_MEANS = (functional.mse_loss, functional.l1_loss, functional.huber_loss, functional.smooth_l1_loss)
_MEAN_MODULES = (torch.nn.MSELoss, torch.nn.L1Loss, torch.nn.HuberLoss, torch.nn.SmoothL1Loss)


@dataclass(frozen=True)
class Results:
    """What a term may read."""

    student: Outputs
    teacher: Outputs | None
    parts: Parts


@dataclass(frozen=True)
class Term:
    """A function of tensors, from the user. It gives one value, or one for each sample."""

    name: str
    function: Callable[..., Any]
    # Its second argument is the teacher's output, and not the data's target.
    reads_teacher: bool = False

    @property
    def is_pytorchs(self) -> bool:
        """Then it takes one tensor, where a user's function takes all that the model returns."""
        function = self.function.func if isinstance(self.function, functools.partial) else self.function
        return str(getattr(function, "__module__", "")).startswith(("torch.", "torchvision."))

    def _argument(self, outputs: Outputs) -> Any:
        return outputs.tensors[outputs.prediction()] if self.is_pytorchs else outputs.rebuilt(outputs.tensors)

    def compute(self, results: Results) -> Tensor:
        arguments = [self._argument(results.student)]
        if self.reads_teacher and results.teacher is not None:
            arguments.append(self._argument(results.teacher))
        elif results.parts.target is not None:
            arguments.append(results.parts.target)
        value = _by_sample(self.function)(*arguments)
        if not isinstance(value, Tensor) or not value.is_floating_point():
            raise error("usage", f"`{self.name}` must return a tensor of floats, but returns {type(value).__name__}")
        return value if value.ndim == 0 else value.reshape(value.shape[0], -1).mean(1)


def _by_sample(function: Any) -> Callable[..., Any]:
    if any(function is mean for mean in _MEANS):
        return functools.partial(function, reduction="none")
    if type(function) in _MEAN_MODULES and function.reduction == "mean":
        unreduced = copy.copy(function)
        unreduced.reduction = "none"
        return unreduced
    return function


def built_in_term(term: Term, results: Results) -> dict[str, Any] | None:
    """Baton's own form of a cross-entropy. That reports accuracy, and counts ignored labels over the whole batch."""
    function, target = term.function, results.parts.target
    if term.reads_teacher or not isinstance(target, Tensor):
        return None
    if function is functional.cross_entropy:
        function = torch.nn.CrossEntropyLoss()
    if function is functional.binary_cross_entropy_with_logits:
        function = torch.nn.BCEWithLogitsLoss()
    if getattr(function, "reduction", None) != "mean":
        return None
    if type(function) is torch.nn.BCEWithLogitsLoss and function.weight is None and function.pos_weight is None:
        return {"type": "binary_cross_entropy"}
    if type(function) is not torch.nn.CrossEntropyLoss or target.is_floating_point():
        return None
    keys = {"type": "cross_entropy", "class_axis": 1, "ignore_label": function.ignore_index}
    keys["label_smoothing"] = function.label_smoothing
    return keys if function.weight is None else keys | {"class_weights": function.weight.tolist()}


def _as_keys(stated: Any, argument: str) -> list[dict[str, Any]]:
    listed = stated if isinstance(stated, Sequence) and not isinstance(stated, str) else [stated]
    if not all(isinstance(term, str | Mapping) for term in listed):
        raise error("usage", f"`{argument}` is {stated!r}", "pass a function of tensors, or a term of an experiment")
    return [{"type": term} if isinstance(term, str) else dict(term) for term in listed]


class Recipe:
    def __init__(self, model: Any, teacher: Any, loss: Any, distill: Any, parts: Parts) -> None:
        self.model, self.teacher, self.parts = model, teacher, parts
        self.terms: list[Term] = []
        # As an experiment has them. PyTorch has nothing to compare these with.
        self.stated_terms: list[dict[str, Any]] = []
        if teacher is None and distill is not None:
            raise error("usage", "`distill` needs a `teacher`")
        # A student without a loss learns from its teacher alone, unless there is a target that it must want.
        self.computes_own_loss = loss is None and (teacher is None or parts.target is not None)
        self._is_given_a_loss = loss is not None
        if isinstance(loss, type):
            raise error("usage", f"`loss` is the class {loss.__name__}", f"pass {loss.__name__}()")
        if callable(loss):
            self.terms.append(Term("loss", loss))
        elif loss is not None:
            self.stated_terms += _as_keys(loss, "loss")
        if callable(distill):
            self.terms.append(Term("distill", distill, reads_teacher=True))
        elif teacher is not None:
            self.stated_terms += [
                {"type": "kd", "target": TEACHER} | term for term in _as_keys(distill or {}, "distill")
            ]

    def loss_modules(self) -> list[torch.nn.Module]:
        return [term.function for term in self.terms if isinstance(term.function, torch.nn.Module)]

    def run_student(self, batch: Batch) -> Outputs:
        return take_apart(call_model(self.model, self.parts.filled(batch), self.computes_own_loss))

    def run_teacher(self, batch: Batch) -> Outputs:
        return take_apart(call_model(self.teacher, self.parts.filled(batch), False))

    def run(self, batch: Batch) -> Results:
        # A model may change its input in place.
        def fresh() -> Batch:
            return {name: tensor.clone() for name, tensor in batch.items()}

        with torch.no_grad():
            teacher = None if self.teacher is None else self.run_teacher(fresh())
        return Results(self.run_student(fresh()), teacher, self.parts.filled(fresh()))

    def own_loss(self, student: Outputs) -> str | None:
        """The name of the output that is the loss, if one counts."""
        if self._is_given_a_loss:
            return None
        name = student.own_loss()
        if self.computes_own_loss and name is None:
            hint = "pass loss=, such as torch.nn.functional.cross_entropy; or return it first, or under the key 'loss'"
            raise error("usage", f"no loss is given, and the model returns none, but {list(student.tensors)}", hint)
        return name

    def users_loss(self, results: Results) -> Tensor:
        """All that PyTorch can compute."""
        values = [term.compute(results).mean() for term in self.terms]
        if (own := self.own_loss(results.student)) is not None:
            values.append(results.student.tensors[own].mean())
        return sum(values, torch.zeros(()))

    def compared_loss(self, results: Results) -> Tensor:
        """For the terms that only Baton has, a stand-in brings a gradient to each output."""
        return self.users_loss(results) + (STAND_IN.compute(results).mean() if self.stated_terms else 0)


def _stand_in(output: Any, *_: Any) -> Tensor:
    floats = [tensor for tensor in take_apart(output).tensors.values() if tensor.is_floating_point()]
    return sum((torch.tanh(tensor + 0.5).mean() for tensor in floats), torch.zeros(()))


STAND_IN = Term("stand_in", _stand_in)
