"""A recipe as the files and the keys of an experiment."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._errors import error
from .calls import Outputs, named_state
from .onnx_graph import OnnxGraph
from .recipe import STAND_IN, STUDENT, TEACHER, Recipe, Results, Term, built_in_term
from .reference import changed_buffers, take_step
from .samples import Batch
from .tracing import trace


def frozen_names(model: torch.nn.Module) -> list[str]:
    """All that a saved model has. Other buffers, such as masks, become constants."""
    saved = model.state_dict().keys()
    return [name for name in named_state(model) if name in saved]


def _with_prediction_first(outputs: Outputs) -> dict[str, Tensor]:
    """Baton takes a model's first output for its prediction."""
    return {outputs.prediction(): outputs.tensors[outputs.prediction()]} | outputs.tensors


class Bundle:
    """It writes its files to `folder` at once. They name nothing outside it, so the folder may move."""

    def __init__(
        self, recipe: Recipe, batch: Batch, results: Results, trained: list[str], changed: list[str], folder: Path
    ) -> None:
        """`results` are those of `batch`. `changed` names the buffers that a step changes."""
        self._recipe, self._batch, self._results, self._folder = recipe, batch, results, folder
        self.graphs = {STUDENT: self._export_model(STUDENT, recipe.model, results.student, trained, changed)}
        if results.teacher is not None:
            self.graphs[TEACHER] = self._export_model(TEACHER, recipe.teacher, results.teacher, [], [])
        self._own_terms = [self._term_keys(term) for term in recipe.terms]
        if (own := recipe.own_loss(results.student)) is not None:
            self._own_terms.insert(0, {"type": "output", "name": "loss", "prediction": self._place(STUDENT, own)})

    def _export_model(
        self, name: str, model: torch.nn.Module, outputs: Outputs, trained: list[str], changed: list[str]
    ) -> OnnxGraph:
        run = self._recipe.run_student if name == STUDENT else self._recipe.run_teacher
        graph = trace(
            lambda batch: _with_prediction_first(run(batch)),
            model,
            self._batch,
            list(_with_prediction_first(outputs)),
            "the model" if name == STUDENT else "the teacher",
            changed=changed,
        )
        graph.move_weights_out(self._folder / f"{name}.onnx", trained, frozen_names(model))
        graph.save(self._folder / f"{name}.onnx")
        return graph

    def _place(self, model: str, output: str) -> str:
        return f"{model}.{self.graphs[model].outputs[output]}"

    def _term_keys(self, term: Term) -> dict[str, Any]:
        prediction = self._results.student.prediction()
        keys = built_in_term(term, self._results)
        if keys is not None and self.graphs[STUDENT].gives_logits(prediction):
            return keys | {"prediction": STUDENT, "target": "label"}
        return self._export_term(term)

    def _export_term(self, term: Term) -> dict[str, Any]:
        results, recipe = self._results, self._recipe
        _require_only_arguments(term, results, recipe.model)
        models = {STUDENT: results.student} | ({TEACHER: results.teacher} if results.teacher else {})
        places = {self._place(model, name): (model, name) for model, one in models.items() for name in one.tensors}
        examples = {place: models[model].tensors[name] for place, (model, name) in places.items()} | self._batch

        def compute(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            given = {
                model: dataclasses.replace(
                    one, tensors={name: tensors[self._place(model, name)] for name in one.tensors}
                )
                for model, one in models.items()
            }
            return {
                "value": term.compute(Results(given[STUDENT], given.get(TEACHER), recipe.parts.filled(dict(tensors))))
            }

        owner = term.function if isinstance(term.function, torch.nn.Module) else torch.nn.Module()
        if changed := changed_buffers(owner, lambda: term.compute(results))[1]:
            raise error(
                "unsupported", f"`{term.name}` changes its buffer '{changed[0]}'", "only the model's buffers may change"
            )
        free_axes = {
            place: _batch_axes(self.graphs[model], name, examples[place]) for place, (model, name) in places.items()
        }
        graph = trace(compute, owner, examples, ["value"], f"`{term.name}`", free_axes=free_axes)
        if not graph.free_axes:
            hint = "write x.shape[0] in place of len(x) or int(...), and do not loop over the samples"
            raise error("unsupported", f"`{term.name}` cannot be exported for batches of any size", hint)
        graph.free_first_axes()
        graph.save(self._folder / f"{term.name}.onnx")
        inputs = {name: place for place, name in graph.inputs.items()}
        return {"type": "onnx", "name": term.name, "file": f"{term.name}.onnx", "prediction": STUDENT, "inputs": inputs}

    def _keys(self, folder: Path, suffix: str, terms: list[dict[str, Any]]) -> dict[str, Any]:
        models: dict[str, Any] = {}
        for name, graph in self.graphs.items():
            inputs = {onnx_name: field for field, onnx_name in graph.inputs.items()}
            models[name] = {"onnx": folder / f"{name}{suffix}.onnx", "inputs": inputs}
        if TEACHER in models:
            models[TEACHER]["frozen"] = True
        losses = [term | {"file": folder / term["file"]} if term in self._exported(terms) else term for term in terms]
        return {"models": models, "losses": losses}

    def _exported(self, terms: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [term for term in terms if "file" in term and term not in self._recipe.stated_terms]

    def keys(self, folder: Path) -> dict[str, Any]:
        """`models` and `losses`, for when the files are in this folder."""
        return self._keys(folder, "", self._own_terms + self._recipe.stated_terms)

    def comparison_keys(self, suffix: str) -> dict[str, Any]:
        """The same without random layers, and with the terms of Recipe.compared_loss(). It writes further files."""
        for name, graph in self.graphs.items():
            graph.turn_draws_off()
            graph.save(self._folder / f"{name}{suffix}.onnx")
        stand_in = dataclasses.replace(STAND_IN, name=STAND_IN.name + suffix.replace(".", "_"))
        extra = [self._export_term(stand_in)] if self._recipe.stated_terms else []
        return self._keys(self._folder, suffix, self._own_terms + extra)

    def placement(self, stages: Any) -> Any:
        """With each `until` that names a module turned into that module's last node."""
        if not isinstance(stages, list | tuple) or not all(isinstance(stage, Mapping) for stage in stages):
            raise error(
                "usage", "`placement` must be a list of dicts", 'write [{"device": "a", "until": "layer2"}, ...]'
            )
        placed = []
        for stage in stages:
            if stage.get("keep_weights"):
                raise error("usage", "`fit` brings all weights back into the model, so no stage can keep_weights")
            graph = self.graphs.get(stage.get("model", STUDENT), self.graphs[STUDENT])
            until = {"until": graph.ends[stage["until"]]} if stage.get("until") in graph.ends else {}
            placed.append({"model": STUDENT, **stage, **until})
        return placed


def _batch_axes(graph: OnnxGraph, output: str, example: Tensor) -> list[int]:
    """A model whose export has a fixed batch says nothing of its axes, and then has the batch first."""
    return graph.free_axes.get(output, [0][: example.ndim])


def _require_only_arguments(term: Term, results: Results, model: torch.nn.Module) -> None:
    """A parameter that a term takes from elsewhere would become a constant. `results` were made without gradients."""
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    if read := list(take_step(model, lambda: term.compute(results).mean(), parameters).gradients):
        hint = "compute such a term in the model's forward and return it, or use the optimizer's weight_decay"
        raise error("unsupported", f"`{term.name}` reads parameters that are not among its arguments: {read[:3]}", hint)
