"""Compares one step of Baton's with PyTorch's, before a run is trusted with the model.

Baton's step is an ordinary run on a few samples, with SGD at a rate of 0. Its momentum is then the gradient.
"""

import math
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import Array
from .._errors import Error, error, warn
from .._job import Job
from .._library import to_json
from .._run import Run
from .._stage import Stage
from .bundle import Bundle
from .calls import prepared
from .failures import describe_module
from .recipe import STUDENT, TEACHER, Recipe
from .reference import Step, shaken, take_step, undone
from .samples import as_batch, write_arrays

SUFFIX = ".compared"
# Of a tensor's norm. Two orders of summing in float32 stay well below it, unless the model amplifies rounding.
_TOLERANCE = 1e-3
_HINT = "this may be a fault in Baton or in PyTorch's export. check=False trains without the comparison"


def _norm(value: Any) -> float:
    return float(torch.as_tensor(value).double().norm())


def _distance(ours: Any, theirs: Any) -> float:
    """Equal infinities, as in a mask, count as equal."""
    ours, theirs = torch.as_tensor(ours).double(), torch.as_tensor(theirs).detach().double()
    if ours.shape != theirs.shape:
        return math.inf
    return float(torch.where(ours == theirs, 0, ours - theirs).norm().nan_to_num(math.inf, math.inf))


def _share(ours: Any, theirs: Tensor) -> float:
    return _distance(ours, theirs) / max(_norm(theirs.detach().nan_to_num(0, 0, 0)), 1e-6)


def _values_of(step: Step, statistics: set[str]) -> dict[str, Any]:
    """By names that no two share."""
    values: dict[str, Any] = {"/loss": torch.tensor(step.loss)}
    values |= {f"{name}/momentum": gradient for name, gradient in step.gradients.items()}
    return values | {name: buffer for name, buffer in step.buffers.items() if name in statistics}


class Comparison:
    def __init__(self, recipe: Recipe, bundle: Bundle, arrays: Mapping[str, Array], folder: Path) -> None:
        """`folder` is the bundle's."""
        self._recipe, self._bundle, self._arrays, self._folder = recipe, bundle, arrays, folder
        self._batch = as_batch(arrays)

    def require_agreement(
        self, parameters: Mapping[str, Tensor], is_evaluated: bool, real_batches: Iterable[Mapping[str, Array]]
    ) -> None:
        """`real_batches` have the sizes that the run will have."""
        before = set(self._folder.iterdir())
        try:
            keys = self._bundle.comparison_keys(SUFFIX)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                run = self._run_baton(keys, self._arrays, Path(scratch))
                self._compare_step(run, parameters)
                self._compare_teacher(run)
                self._compare_evaluation(run, is_evaluated)
            for arrays in real_batches:
                self._compare_loss(keys, arrays)
        finally:
            for file in set(self._folder.iterdir()) - before:
                file.unlink()

    def _compare_loss(self, keys: dict[str, Any], arrays: Mapping[str, Array]) -> None:
        """An export keeps the way that Python took for its example, as through `if len(x) > 1` or x.split(8)."""
        recipe, count = self._recipe, len(next(iter(arrays.values())))
        try:
            with undone(recipe.model), torch.no_grad():
                theirs = recipe.compared_loss(recipe.run(as_batch(arrays))).item()
        except Exception:
            # PyTorch has no result to differ from, as for batch normalisation of one sample.
            return
        what = f"the export does not hold for a batch of {count}, since the model or its loss branches on that size"
        hint = "let them treat all sizes alike"
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            try:
                ours = self._run_baton(keys, arrays, Path(scratch)).metrics[0]["loss"]
            except Error as failure:
                # The run's own devices may have room for what this machine has not.
                if failure.code in ("shape", "value"):
                    raise error(
                        "unsupported", f"{what}: {str(failure).splitlines()[0].partition(': ')[2]}", hint
                    ) from None
                return
        if math.isfinite(theirs) and not math.isclose(
            math.nan if ours is None else ours, theirs, rel_tol=3e-4, abs_tol=1e-6
        ):
            raise error("unsupported", f"{what}: the loss is {ours}, and {theirs} in PyTorch", hint)

    def _run_baton(self, keys: dict[str, Any], arrays: Mapping[str, Array], scratch: Path) -> Run:
        count = len(next(iter(arrays.values())))
        optimizer = {"type": "sgd", "lr": 0, "momentum": 0.5}
        experiment = {
            "data": {"root": scratch, "train": {"arrays": write_arrays(arrays, scratch, "samples")}},
            **keys,
            "train": {"steps": 1, "batch_size": count, "shuffle": False, "optimizer": optimizer},
            "devices": {"local": {"backend": "cpu"}},
        }
        options = {"file": scratch / "comparison", "text": to_json(experiment), "metrics": "127.0.0.1:0"}
        try:
            Job("run", options | {"out": scratch / "run"}, []).finish()
        except Error as failure:
            # The places in these files mean nothing to the user, and the files will be gone.
            text = str(failure)[str(failure).find("error[") :].replace(f"{self._folder}/", "").replace(SUFFIX, "")
            raise Error(failure.code, text) from None
        return Run(scratch / "run")

    def _pytorch_step(self, parameters: Mapping[str, Tensor]) -> dict[str, Any]:
        recipe = self._recipe
        step = take_step(recipe.model, lambda: recipe.compared_loss(recipe.run(self._batch)), parameters)
        return _values_of(step, self._bundle.graphs[STUDENT].statistics)

    def _compare_step(self, run: Run, parameters: Mapping[str, Tensor]) -> None:
        prefix = f"{STUDENT}." if TEACHER in self._bundle.graphs else ""
        ours: dict[str, Any] = {name.removeprefix(prefix): value for name, value in run.checkpoint().items()}
        loss = run.metrics[0]["loss"]
        ours["/loss"] = torch.tensor(math.nan if loss is None else loss)
        theirs = self._pytorch_step(parameters)
        gradients = [_norm(value) for name, value in theirs.items() if name.endswith("/momentum")]
        # Some gradients are nothing but rounding, as that of a bias before a normalisation.
        floor = 1e-6 * math.hypot(*gradients) + 1e-7
        allowed = {name: _TOLERANCE * _norm(value) + floor for name, value in theirs.items()}
        allowed["/loss"] = 1e-4 * _norm(theirs["/loss"]) + 1e-6

        def differing() -> list[str]:
            distances = {
                name: _distance(ours.get(name, torch.zeros_like(value)), value) for name, value in theirs.items()
            }
            return [name for name in theirs if distances[name] > allowed[name]]

        # A deep model turns rounding into more, as where a ReLU's input changes its sign. PyTorch shows how much.
        for seed in range(3):
            if not differing():
                return
            with shaken(dict(self._recipe.model.named_parameters()), seed):
                for name, value in self._pytorch_step(parameters).items():
                    allowed[name] = max(
                        allowed[name], min(3 * _distance(value, theirs[name]), 0.1 * _norm(value) + 10 * floor)
                    )
        if names := differing():
            raise error("unsupported", self._explain(names, ours, theirs), _HINT)

    def _explain(self, names: list[str], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
        what = "Baton's first step differs from PyTorch's"
        if layer := self._first_differing_layer(STUDENT):
            return f"{what}, first in the output of {layer}"
        if "/loss" in names:
            return f"{what} in the loss, which is {float(ours['/loss']):.6g} and not {float(theirs['/loss']):.6g}"
        # The backward pass comes to the last of them first.
        order = {name: place for place, name in enumerate(self._bundle.graphs[STUDENT].weights_by_use())}
        name = max(names, key=lambda one: order.get(one.removesuffix("/momentum"), -1))
        weight = name.removesuffix("/momentum")
        path = weight.rpartition(".")[0]
        layer = describe_module(path, type(self._recipe.model.get_submodule(path)).__name__)
        share = _share(ours.get(name, torch.zeros_like(theirs[name])), theirs[name])
        subject = f"the gradient of '{weight}'" if name != weight else f"the next value of '{weight}'"
        return f"{what}, first in {layer}: {subject} is off by {share:.1%}"

    def _first_differing_layer(self, name: str, trains: bool = True) -> str | None:
        """Searches by halves, among the modules that run once and give one tensor. None if they all agree."""
        graph = self._bundle.graphs[name]
        model = self._recipe.model if name == STUDENT else self._recipe.teacher
        seen: dict[str, list[Any]] = {}

        def watch(path: str) -> Any:
            def note(_module: Any, _inputs: Any, output: Any) -> None:
                seen.setdefault(path, []).append(output.detach().clone() if isinstance(output, Tensor) else None)

            return model.get_submodule(path).register_forward_hook(note)

        hooks = [watch(path) for path, _ in model.named_modules() if path in graph.ends]
        try:
            with undone(model), torch.no_grad():
                self._recipe.run(self._batch)
        finally:
            for hook in hooks:
                hook.remove()
        layers = [(path, outputs[0]) for path, outputs in seen.items() if len(outputs) == 1 and outputs[0] is not None]

        def share_at(index: int) -> float:
            path, wanted = layers[index]
            stage = Stage(self._folder / f"{name}{SUFFIX}.onnx", until=graph.ends[path], backend="cpu")
            inputs = {onnx: self._arrays[field] for field, onnx in graph.inputs.items() if onnx in stage.input_names}
            return _share((stage.forward if trains else stage.infer)(**inputs), wanted)

        low, high = 0, len(layers)
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if share_at(middle) > _TOLERANCE else (middle + 1, high)
        if low == len(layers):
            return None
        path = layers[low][0]
        return f"{describe_module(path, type(model.get_submodule(path)).__name__)}, by {share_at(low):.1%}"

    def _prediction_differs(self, run: Run, name: str, wanted: Mapping[str, Tensor], output: str) -> bool:
        graph = self._bundle.graphs[name]
        inputs = {onnx: np.ascontiguousarray(self._arrays[field]) for field, onnx in graph.inputs.items()}
        got = Job("predict", {"folder": run.folder, "model": name}, [], inputs=inputs).finish().arrays
        return _share(next(iter(got.values())), wanted[output]) > _TOLERANCE

    def _compare_teacher(self, run: Run) -> None:
        if TEACHER not in self._bundle.graphs:
            return
        with undone(self._recipe.teacher), torch.no_grad():
            outputs = self._recipe.run_teacher(as_batch(self._arrays))
        if self._prediction_differs(run, TEACHER, outputs.tensors, outputs.prediction()):
            place = self._first_differing_layer(TEACHER, trains=False) or "its last operations"
            raise error("unsupported", f"the teacher's output differs from PyTorch's, first in {place}", _HINT)

    def _compare_evaluation(self, run: Run, is_evaluated: bool) -> None:
        """Baton has one graph for both modes, so it cannot follow a model's own `if self.training`."""
        model = self._recipe.model
        with undone(model), torch.no_grad():
            # Baton's step has moved the running statistics.
            self._recipe.run_student(as_batch(self._arrays))
            with prepared(model, trains=False):
                outputs = self._recipe.run_student(as_batch(self._arrays))
        if not self._prediction_differs(run, STUDENT, outputs.tensors, outputs.prediction()):
            return
        what = "in evaluation the model does something else than in training, beyond dropout and normalisation"
        if is_evaluated:
            hint = "leave `test` and `validation` out, and score the trained model in PyTorch"
            raise error("unsupported", f"{what}, so Baton's scores would be wrong", hint)
        warn(f"{what}. It trains as in PyTorch, but the run's predict() and export() give other values than eval()")
