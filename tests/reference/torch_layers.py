"""Builds the PyTorch twin of a list of Baton layers, with the same parameter names.

The reference values and the benchmark's peer both come from it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Spec = dict[str, Any]

PLAIN: dict[str, Callable[[], nn.Module]] = {
    "flatten": nn.Flatten,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


class Join(nn.Module):
    """The `add` layer, or with an axis the `concat` layer."""

    def __init__(self, axis: int | None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, first: Tensor, *rest: Tensor) -> Tensor:
        return sum(rest, first) if self.axis is None else torch.cat((first, *rest), self.axis)


class GlobalAveragePool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(tuple(range(2, x.dim())))


class Residual(nn.Module):
    def __init__(self, spec: Spec, example: Tensor) -> None:
        super().__init__()
        self.layers = Layers(spec["layers"], example)
        self.shortcut = Layers(spec.get("shortcut", []), example)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.layers(x) + self.shortcut(x)
        return result


class Apply(nn.Module):
    """A layer without parameters."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Embedding(nn.Embedding):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.long())


class PositionEmbedding(nn.Module):
    def __init__(self, length: int, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(length, units))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight[: x.shape[1]]


def causal_mask(spec: Spec, x: Tensor) -> Tensor | None:
    return torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1) if spec.get("causal") else None


class Attention(nn.MultiheadAttention):
    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__(width, spec["heads"], batch_first=True, **options(spec, "bias", "dropout"))
        self.spec = spec

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        asked = x if other is None else other
        return super().forward(x, asked, asked, need_weights=False, attn_mask=causal_mask(self.spec, x))[0]


class Transformer(nn.TransformerEncoderLayer):
    def __init__(self, spec: Spec, width: int) -> None:
        chosen = options(spec, "dropout", "activation", "norm_first")
        super().__init__(width, spec["heads"], spec.get("hidden", 2048), batch_first=True, **chosen)
        self.spec = spec

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x, causal_mask(self.spec, x))


def recurrent(kind: Any, spec: Spec, inputs: int) -> nn.Module:
    class Recurrent(kind):
        def forward(self, x: Tensor) -> Tensor:
            sequence, state = super().forward(x)
            if not spec.get("last"):
                return sequence
            final = state[0] if kind is nn.LSTM else state
            return torch.cat((final[-2], final[-1]), 1) if self.bidirectional else final[-1]

    chosen = options(spec, "bidirectional", "bias", "dropout")
    return Recurrent(inputs, spec["units"], spec.get("depth", 1), batch_first=True, **chosen)


def repeat(spec: Spec, x: Tensor) -> nn.Module:
    parts = nn.Sequential()
    for _ in range(spec["times"]):
        parts.append(Layers(spec["layers"], x))
        with torch.no_grad():
            x = parts[-1].eval()(x)
    return parts


def options(spec: Spec, *keys: str) -> Spec:
    return {key: spec[key] for key in keys if key in spec}


def make_layer(spec: Spec, x: Tensor) -> nn.Module:
    """The module for one layer, whose first input looks like `x`."""

    def spatial(family: str, *arguments: int, **keywords: object) -> nn.Module:
        module: nn.Module = getattr(nn, f"{family}{max(x.dim() - 2, 1)}d")(*arguments, **keywords)
        return module

    window = options(spec, "stride", "padding", "dilation", "ceil_mode", "count_include_pad", "groups", "bias")
    makers: dict[str, Callable[[], nn.Module]] = {
        **PLAIN,
        "dense": lambda: nn.Linear(x.shape[-1], spec["units"], **options(spec, "bias")),
        "conv": lambda: spatial("Conv", x.shape[1], spec["filters"], spec["kernel"], **window),
        "max_pool": lambda: spatial("MaxPool", spec["kernel"], **window),
        "avg_pool": lambda: spatial("AvgPool", spec["kernel"], **window),
        "global_avg_pool": GlobalAveragePool,
        "batch_norm": lambda: spatial("BatchNorm", x.shape[1], **options(spec, "eps", "momentum")),
        "leaky_relu": lambda: nn.LeakyReLU(spec.get("slope", 0.01)),
        "softmax": lambda: nn.Softmax(spec.get("axis", -1)),
        "dropout": lambda: nn.Dropout(spec.get("p", 0.5)),
        "add": lambda: Join(None),
        "concat": lambda: Join(spec.get("axis", 1)),
        "residual": lambda: Residual(spec, x),
        "repeat": lambda: repeat(spec, x),
        "layer_norm": lambda: nn.LayerNorm(x.shape[-1], **options(spec, "eps")),
        "group_norm": lambda: nn.GroupNorm(spec["groups"], x.shape[1], **options(spec, "eps")),
        "embedding": lambda: Embedding(spec["vocabulary"], spec["units"]),
        "position_embedding": lambda: PositionEmbedding(spec.get("length", x.shape[1]), x.shape[2]),
        "attention": lambda: Attention(spec, x.shape[2]),
        "transformer": lambda: Transformer(spec, x.shape[2]),
        "lstm": lambda: recurrent(nn.LSTM, spec, x.shape[2]),
        "gru": lambda: recurrent(nn.GRU, spec, x.shape[2]),
        "tokens": lambda: Apply(lambda x: x.flatten(2).transpose(1, 2)),
        "mean": lambda: Apply(lambda x: x.mean(spec.get("axis", 1))),
        "select": lambda: Apply(lambda x: x.select(spec.get("axis", 1), spec["index"])),
        "reshape": lambda: Apply(lambda x: x.reshape(x.shape[0], *spec["shape"])),
    }
    return makers[spec["type"]]()


class Layers(nn.Module):
    """A list of layers, built by running them on `example`."""

    def __init__(self, specs: list[Spec | str], example: Tensor) -> None:
        super().__init__()
        self.sources: dict[str, list[str]] = {}
        values = {"input": example}
        previous = "input"
        for position, given in enumerate(specs):
            spec = {"type": given} if isinstance(given, str) else given
            name = str(spec.get("name", position))
            self.sources[name] = [str(source) for source in spec.get("from", [previous])]
            inputs = [values[source] for source in self.sources[name]]
            layer = make_layer(spec, inputs[0])
            if "tie" in spec:
                layer.weight = self.get_submodule(spec["tie"]).weight
            with torch.no_grad():
                values[name] = layer.eval()(*inputs)
            self.add_module(name, layer.train())
            previous = name
        self.chain = all("from" not in spec for spec in specs if isinstance(spec, dict))

    def forward(self, x: Tensor) -> Tensor:
        values = {"input": x}
        for name, layer in self.named_children():
            if self.chain:
                x = layer(x)
            else:
                x = values[name] = layer(*(values[source] for source in self.sources[name]))
        return x
