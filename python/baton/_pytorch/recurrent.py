"""PyTorch's recurrent layers as ONNX's.

PyTorch's own export drops the dropout between the layers. Some of its versions also unroll the steps, or give an LSTM's
last state an axis too many.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import error
from .onnx_nodes import dropout


def _recurrent_layer(kind: str, x: Tensor, states: list[Tensor], directions: list[Sequence[Tensor]]) -> Any:
    """Each direction has its weights for the input and the state, and then any biases."""
    # PyTorch's gates in ONNX's order.
    gates = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}.get(kind, (0,))
    size = directions[0][1].shape[1]

    def stacked(*places: int) -> Tensor:
        rows = [[own[at][gate * size : (gate + 1) * size] for at in places for gate in gates] for own in directions]
        return torch.stack([torch.cat(parts) for parts in rows])

    attributes: dict[str, Any] = {"hidden_size": size, "direction": ["forward", "bidirectional"][len(directions) - 1]}
    if kind == "GRU":
        attributes["linear_before_reset"] = 1
    if kind in ("Tanh", "Relu"):
        kind, attributes["activations"] = "RNN", [kind] * len(directions)
    inputs = [x, stacked(0), stacked(1), stacked(2, 3) if len(directions[0]) == 4 else None, None, *states]
    shapes = [(x.shape[0], len(directions), x.shape[1], size), *(state.shape for state in states)]
    y, *last = torch.onnx.ops.symbolic_multi_out(
        kind, inputs, attributes, dtypes=[x.dtype] * len(shapes), shapes=shapes
    )
    return y.transpose(1, 2).flatten(2), last


def _recurrent(kind: str) -> Callable[..., tuple[Tensor, ...]]:
    def run(x: Tensor, first: Any, weights: list[Tensor], has_biases: Any, *options: Any) -> tuple[Tensor, ...]:
        if not isinstance(has_biases, bool):
            raise error("unsupported", "a PackedSequence has a shape that depends on the data", "pad, and use a mask")
        if kind == "LSTM" and weights[1].shape[0] != 4 * weights[1].shape[1]:
            raise error("unsupported", "an LSTM's proj_size is not supported")
        layers, rate, train, is_bidirectional, batch_first = options
        ways = 2 if is_bidirectional else 1
        each = len(weights) // (layers * ways)
        directions: list[Sequence[Tensor]] = [weights[at : at + each] for at in range(0, len(weights), each)]
        x = x.transpose(0, 1) if batch_first else x
        ends = []
        for at in range(0, layers * ways, ways):
            states = [state[at : at + ways] for state in (first if kind == "LSTM" else [first])]
            x, last = _recurrent_layer(kind, dropout(x, rate, train and at > 0), states, directions[at : at + ways])
            ends.append(last)
        return (x.transpose(0, 1) if batch_first else x, *(torch.cat(state) for state in zip(*ends, strict=True)))

    return run


# By the name of PyTorch's operator.
RECURRENT = {
    "lstm": _recurrent("LSTM"),
    "gru": _recurrent("GRU"),
    "rnn_tanh": _recurrent("Tanh"),
    "rnn_relu": _recurrent("Relu"),
}
