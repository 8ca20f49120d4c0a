"""One part of a model, driven by hand in this process."""

import ctypes
import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._arrays import Array, for_engine, take_arrays, view_of, views_of
from ._errors import error, require
from ._library import Owner, library, names_of, to_json
from ._training import PathLike

# baton_model_part.
_OUTPUTS, _INPUT_GRADIENTS, _GRADIENTS, _WEIGHTS = range(4)


class Stage:
    """Forward, backward from external errors, and update, on NumPy arrays.

    `model` is an ONNX file, a dict that describes the model, or a PyTorch module with an `example` of its input. The
    keywords add to the description, whose keys are in docs/library.md: Stage(layers=[...], input=[4], optimizer="sgd").

    The kernels read arrays of float32, int64, uint8 or bool where they are, so leave the inputs of forward() unchanged
    until backward() has returned. Results are the memory that the kernels wrote, and stay valid while you hold them.
    """

    __module__ = "baton"

    def __init__(self, model: Any = None, example: Any = None, **description: Any) -> None:
        self._handle = ctypes.c_void_p()
        self._lock = threading.Lock()
        # The engine may read them again in the backward pass.
        self._inputs: list[Array] = []
        if isinstance(model, str | os.PathLike):
            self._open({"onnx": model, **description})
        elif model is None or isinstance(model, Mapping):
            self._open({**(model or {}), **description})
        elif not hasattr(model, "named_parameters") or example is None:
            hint = "pass an ONNX file, a description, or a torch.nn.Module and an example of its input"
            raise error("usage", f"a Stage cannot be made of this {type(model).__name__} alone", hint)
        else:
            require("onnxscript", "torch")
            from ._pytorch.stage_export import export_stage

            with tempfile.TemporaryDirectory() as folder:
                self._open({"onnx": export_stage(model, example, Path(folder)), **description})
        self.input_names = names_of(library().baton_model_input_name, self._handle)
        self.output_names = names_of(library().baton_model_output_name, self._handle)

    def _open(self, description: dict[str, Any]) -> None:
        library().baton_model_open(to_json({**description, "copy": False}).encode(), self._handle)
        self._owner = Owner(library().baton_model_close, self._handle)

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        """In training mode. Returns the output, or a tuple of them. It is read-only, since backward() may need it."""
        outputs = self._run(library().baton_model_forward, inputs, named_inputs)
        for output in outputs:
            output.flags.writeable = False
        return _one_or_all(outputs)

    def infer(self, *inputs: Any, **named_inputs: Any) -> Any:
        """The same in evaluation mode."""
        return _one_or_all(self._run(library().baton_model_infer, inputs, named_inputs))

    def backward(self, *external_errors: Any) -> Any:
        """Takes the gradient of each float output. Returns that of the input, or a tuple; None where it has none."""
        errors = [for_engine(value, "an external error") for value in external_errors]
        with self._lock:
            library().baton_model_backward(self._handle, views_of(errors), len(errors))
            gradients = self._take(_INPUT_GRADIENTS)
        return _one_or_all([gradients.get(name) for name in self.input_names])

    def update(self, lr: float | None = None) -> None:
        """One step of the optimizer. A learning rate that is given also holds for the later steps."""
        with self._lock:
            if lr is not None:
                library().baton_model_set_rate(self._handle, lr)
            library().baton_model_update(self._handle)

    def train(self, inputs: Any, target: Any) -> float:
        """A whole step with the description's `loss`, which it returns. Several inputs are a tuple."""
        arrays = self._arrays(inputs if isinstance(inputs, tuple) else (inputs,), {})
        labels, loss = for_engine(target, "the target"), ctypes.c_double()
        with self._lock:
            self._inputs = arrays
            library().baton_model_train(self._handle, views_of(arrays), len(arrays), view_of(labels), loss)
        return loss.value

    def gradients(self) -> dict[str, Array]:
        """Copies of the parameters' gradients, between backward() and update()."""
        with self._lock:
            return self._take(_GRADIENTS)

    def weights(self) -> dict[str, Array]:
        """Copies of the weights."""
        with self._lock:
            return self._take(_WEIGHTS)

    def save(self, path: PathLike) -> None:
        """A safetensors file with the weights, the optimizer's state and the step."""
        with self._lock:
            library().baton_model_save(self._handle, os.fsencode(path))

    def restore(self, path: PathLike) -> None:
        with self._lock:
            library().baton_model_restore(self._handle, os.fsencode(path))

    def _arrays(self, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> list[Array]:
        rest = self.input_names[len(inputs) :]
        if len(inputs) > len(self.input_names) or sorted(named_inputs) != sorted(rest):
            got = f"{len(inputs)} by position and {list(named_inputs)} by name"
            raise error("usage", f"the stage takes {self.input_names}, but got {got}")
        values = [*inputs, *(named_inputs[name] for name in rest)]
        return [for_engine(value, f"'{name}'") for name, value in zip(self.input_names, values, strict=True)]

    def _run(self, call: Any, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> list[Array]:
        arrays = self._arrays(inputs, named_inputs)
        with self._lock:
            try:
                call(self._handle, views_of(arrays), len(arrays))
            except BaseException:
                # The engine may still hold the inputs of the last pass, or already these.
                self._inputs += arrays
                raise
            self._inputs = arrays
            outputs = self._take(_OUTPUTS)
        return [outputs[name] for name in self.output_names]

    def _take(self, part: int) -> dict[str, Array]:
        tensors = ctypes.c_void_p()
        library().baton_model_take(self._handle, part, tensors)
        return take_arrays(tensors)


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)
