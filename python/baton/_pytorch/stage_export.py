"""A PyTorch module as the ONNX file of a Stage."""

from pathlib import Path
from typing import Any

import torch

from .._arrays import for_engine
from .._errors import Error
from .bundle import frozen_names
from .calls import call_model, prepared, take_apart
from .failures import running_failure
from .reference import changed_buffers
from .samples import Batch, Parts, as_batch
from .tracing import trace


def export_stage(model: Any, example: Any, folder: Path) -> Path:
    parts = Parts(example)
    arrays = {name: for_engine(value, f"'{name}'") for name, value in parts.fields().items()}
    # The exporter takes a batch of one for a fixed size.
    batch = as_batch({name: array[[0, -1, 0]] for name, array in arrays.items()})

    def run(inputs: Batch) -> dict[str, torch.Tensor]:
        return take_apart(call_model(model, parts.filled(inputs), False)).tensors

    with prepared(model, trains=True):
        try:
            outputs, changed = changed_buffers(model, lambda: run(as_batch({k: v.numpy() for k, v in batch.items()})))
        except Error:
            raise
        except Exception as failure:
            raise running_failure(failure, model, "the model") from failure
        graph = trace(run, model, batch, list(outputs), "the model", changed=changed)
        trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
        graph.move_weights_out(folder / "stage.onnx", trained, frozen_names(model))
    graph.save(folder / "stage.onnx")
    return folder / "stage.onnx"
