"""How a model is called with the data's fields, and how its result becomes named tensors and back."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._errors import error
from .samples import Parts


@dataclass(frozen=True)
class Outputs:
    """A model's result, taken apart."""

    tensors: dict[str, torch.Tensor]
    # For each leaf of the result: the name of its tensor, or else its value.
    leaves: list[tuple[str | None, Any]]
    structure: Any
    # Set if the result is a dataclass, which was taken apart as a dict.
    kind: Any = None

    def rebuilt(self, tensors: Mapping[str, torch.Tensor]) -> Any:
        """As the model returned it, but around these tensors."""
        leaves = [value if name is None else tensors[name] for name, value in self.leaves]
        result = pytree.tree_unflatten(leaves, self.structure)
        return result if self.kind is None else self.kind(**result)

    def prediction(self) -> str:
        """The tensor that a loss of PyTorch's own is meant for."""
        names = [name for name, tensor in self.tensors.items() if tensor.ndim > 0] or list(self.tensors)
        return "logits" if "logits" in names else names[0]

    def own_loss(self) -> str | None:
        if "loss" in self.tensors:
            return "loss"
        name, first = next(iter(self.tensors.items()))
        return name if first.ndim == 0 and first.is_floating_point() else None


def _is_cache(value: object) -> bool:
    """Hugging Face's decoders return their keys and values too, which training has no use for."""
    return type(value).__name__.endswith("Cache")


def take_apart(result: Any) -> Outputs:
    kind = type(result) if dataclasses.is_dataclass(result) and pytree.tree_is_leaf(result) else None
    if kind is not None:
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result) if field.init}
    found, structure = pytree.tree_flatten_with_path(result, is_leaf=_is_cache)
    tensors: dict[str, torch.Tensor] = {}
    leaves: list[tuple[str | None, Any]] = []
    for path, leaf in found:
        if not isinstance(leaf, torch.Tensor):
            leaves.append((None, None if _is_cache(leaf) else leaf))
            continue
        words = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]
        name = "_".join(["output", *words] if not words or words[0].isdigit() else words)
        while name in tensors:
            name += "_"
        tensors[name] = leaf
        leaves.append((name, None))
    if not tensors:
        hint = "return a tensor, or a tuple or a dict of them"
        raise error("unsupported", f"the model returns a {type(result).__name__}, in which no tensor is found", hint)
    return Outputs(tensors, leaves, structure, kind)


def _ways_to_pass(inputs: Any) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    if isinstance(inputs, Mapping):
        yield (), dict(inputs)
        if len(inputs) == 1:
            yield tuple(inputs.values()), {}
    elif isinstance(inputs, tuple):
        yield inputs, {}
    yield (inputs,), {}


def call_model(model: torch.nn.Module, parts: Parts, passes_target: bool) -> Any:
    """A dict goes in as keywords and a tuple as arguments, unless `forward` takes it as a whole."""
    signature = inspect.signature(model.forward)
    complaint = None
    for arguments, keywords in _ways_to_pass(parts.inputs):
        if "label" in keywords and "labels" in signature.parameters and "label" not in signature.parameters:
            # Hugging Face's data sets have the one name, and its models the other.
            keywords["labels"] = keywords.pop("label")
        if passes_target and parts.target is not None:
            if "labels" in signature.parameters and "labels" not in keywords:
                keywords = {**keywords, "labels": parts.target}
            else:
                arguments = (*arguments, parts.target)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as failure:
            complaint = complaint or failure
            continue
        return model(*arguments, **keywords)
    hint = "without loss=, the model gets the target too, and must return its loss" if passes_target else ""
    what = f"{type(model).__name__}.forward({', '.join(signature.parameters)}) does not take {list(parts.fields())}"
    raise error("usage", f"{what}: {complaint}", hint)


def named_state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers. A tied one is there once, under its first name."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


@contextlib.contextmanager
def prepared(model: torch.nn.Module, trains: bool) -> Iterator[None]:
    """For a while the model is in float32 on the CPU, and in training or evaluation mode.

    A model that is in training mode already keeps the modes of its parts, such as a batch normalisation in evaluation.
    """
    if lazy := [name for name, tensor in named_state(model).items() if torch.nn.parameter.is_lazy(tensor)]:
        raise error("usage", f"'{lazy[0]}' belongs to a lazy module, and has no shape yet", "call the model once")
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    modes = [(module, module.training) for module in model.modules()]
    places = [(tensor, tensor.data) for tensor in named_state(model).values()]
    try:
        # In evaluation, it would take a transformer layer through nested tensors, which cannot be exported.
        torch.backends.mha.set_fastpath_enabled(False)
        if not (trains and model.training):
            model.train(trains)
        for tensor, data in places:
            tensor.data = data.to("cpu", torch.float32 if data.is_floating_point() else data.dtype)
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        for module, was_training in modes:
            module.training = was_training
        for tensor, data in places:
            tensor.data = data
