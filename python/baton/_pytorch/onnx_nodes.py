"""Calls that an export turns into one ONNX node each. They compute nothing outside an export."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def onnx_node(kind: str, inputs: Sequence[Tensor | None], like: Tensor, **attributes: Any) -> Tensor:
    version = 1 if kind.startswith("baton::") else None
    return torch.onnx.ops.symbolic(kind, inputs, attributes, dtype=like.dtype, shape=like.shape, version=version)


def stop_gradient(x: Tensor) -> Tensor:
    return onnx_node("baton::StopGradient", [x], x) if x.is_floating_point() else x


def if_training(in_training: Tensor, in_evaluation: Tensor) -> Tensor:
    return onnx_node("baton::IfTraining", [in_training, in_evaluation], in_training)


def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return onnx_node("Dropout", [x, torch.full((), p)], x) if train and p > 0 else x


def add_noise(x: Tensor) -> Tensor:
    """Of the standard normal distribution, and only in training."""
    return onnx_node("baton::AddNoise", [x, torch.ones(())], x)
