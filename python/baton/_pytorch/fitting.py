"""`fit`, step by step: from PyTorch's objects to an experiment, and from its run back into the model."""

import contextlib
import dataclasses
import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._errors import Error, error
from .._job import Job, Supply
from .._run import Run
from .._training import RunOptions, Training
from .bundle import Bundle
from .calls import named_state, prepared
from .comparison import Comparison
from .failures import running_failure
from .optimizers import optimizer_keys, scheduled_rates, trained_parameters, warn_if_it_starts_afresh
from .recipe import STUDENT, Recipe
from .reference import attributes_kept, changed_buffers, take_step, undone
from .run_inputs import RATES_FILE, RunInputs, new_run_folder
from .samples import ArraySamples, Batch, Label, Layout, Samples, as_batch, read_samples, spread_rows, write_arrays
from .sizes import Sizes
from .unseen import warn_of_the_unseen

# The export's batch and the comparison's differ, so that the comparison finds a size that has become a constant.
_EXPORTED_SAMPLES, _COMPARED_SAMPLES = 3, 4
# With these, the run's weights would not be the model's.
_RESHAPING_KEYS = tuple(f"models.{STUDENT}.{key}" for key in ("lora", "layers", "until", "output", "onnx", "quantize"))
_HAVE_RUN: weakref.WeakSet[Any] = weakref.WeakSet()


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `fit`, apart from those that `run` has too."""

    model: Any
    # By the keys of an experiment's `data`.
    sources: dict[str, Any]
    label: Label
    loss: Any
    optimizer: Any
    scheduler: Any
    scheduler_every: str | None
    teacher: Any
    distill: Any
    # Keys of an experiment's `train`, and of its top level.
    train: dict[str, Any]
    top: dict[str, Any]
    check: bool


class Fitting:
    def __init__(self, request: Request, options: RunOptions) -> None:
        for name, module in (("model", request.model), ("teacher", request.teacher)):
            if not isinstance(module, torch.nn.Module) and (name == "model" or module is not None):
                raise error("usage", f"`{name}` is a {type(module).__name__}, but must be a torch.nn.Module")
        if options.resume and options.out is None:
            raise error("usage", "resume=True needs the run's folder", "pass it as `out`")
        if changed := [key for key in options.set or {} if key.startswith(_RESHAPING_KEYS)]:
            raise error("usage", f"with {changed[0]}, the weights would not fit the model", "change it in PyTorch")
        self._request = request
        # torch.compile wraps a model, and would put its own name before that of each weight.
        self._model = getattr(request.model, "_orig_mod", request.model)
        folder = Path(options.out or new_run_folder(type(self._model).__name__)).absolute()
        self._options = dataclasses.replace(options, out=folder)
        self._inputs = RunInputs(folder, options.resume)
        self._optimizer = request.optimizer or getattr(request.scheduler, "optimizer", None)
        self._layout = Layout(request.label, wants_target=request.loss is not None)
        self._teacher = getattr(request.teacher, "_orig_mod", request.teacher)
        self._samples, self._recipe = self._read()
        self._sizes = Sizes.of(request.train, request.top.get("clients"), options.set, self._samples["train"].count)
        # What the run changes, and so what comes back into the model.
        self._trained: dict[str, Tensor] = {}
        self._statistics: set[str] = set()
        # Batch normalisation counts its batches, without reading the count. This is what a batch adds to each.
        self._counts: dict[str, int] = {}

    def _read(self) -> tuple[dict[str, Samples], Recipe]:
        request = self._request
        samples = {name: read_samples(data, self._layout, _argument_of(name)) for name, data in request.sources.items()}
        return samples, Recipe(self._model, self._teacher, request.loss, request.distill, samples["train"].parts)

    def start(self) -> Run:
        with self._inputs.staging() as staged:
            experiment, supplies = self._prepare(staged)
            self._inputs.take(staged, self._layout.columns)
        try:
            training = Training(experiment, self._options, supplies, self._load_weights)
        except BaseException:
            self._inputs.discard_if_unused()
            raise
        return Run(training.folder, training)

    def _prepare(self, staged: Path) -> tuple[dict[str, Any], dict[str, Supply]]:
        request = self._request
        candidates = trained_parameters(self._model, self._optimizer)
        rates = self._scheduled_rates()
        self._say("Exporting the model" + (", and comparing a step with PyTorch's" if request.check else ""))
        with contextlib.ExitStack() as modes:
            if self._teacher is not None:
                _require_apart(self._model, self._teacher)
                modes.enter_context(prepared(self._teacher, trains=False))
            modes.enter_context(prepared(self._model, trains=True))
            modes.enter_context(attributes_kept(torch.nn.ModuleList(self._recipe.loss_modules())))
            self._fit_label_column()
            bundle = self._export(candidates, staged)
            self._check(bundle, staged)
        data, supplies = self._data_keys(staged)
        train = request.train | self._optimizer_keys(rates, staged)
        top = _device_keys(request.top)
        if "placement" in top:
            top["placement"] = bundle.placement(top["placement"])
        return {"data": data, **bundle.keys(self._inputs.folder), "train": train, **top}, supplies

    def _fit_label_column(self) -> None:
        """A column has no shape of its own, and [batch] against a prediction of [batch, 1] would broadcast."""
        if self._layout.columns is None or self._recipe.parts.target is None or self._request.loss is None:
            return
        with self._in_pytorch(), undone(self._model), torch.no_grad():
            outputs = self._recipe.run_student(as_batch(spread_rows(self._samples["train"], _EXPORTED_SAMPLES)))
        shape = tuple(outputs.tensors[outputs.prediction()].shape[1:])
        if shape in ((), (1,)):
            self._layout.label_shape = shape
            self._samples, self._recipe = self._read()

    def _check(self, bundle: Bundle, staged: Path) -> None:
        recipe, samples = self._recipe, self._samples["train"]
        arrays = spread_rows(samples, _COMPARED_SAMPLES)
        if self._request.check:
            sizes = sorted(self._sizes.of_micro_batches() - {_EXPORTED_SAMPLES, _COMPARED_SAMPLES})
            real_batches = (spread_rows(samples, size) for size in sizes)
            Comparison(recipe, bundle, arrays, staged).require_agreement(
                self._trained, len(self._samples) > 1, real_batches
            )
        batch = as_batch(arrays)
        warn_of_the_unseen(
            self._model, recipe.loss_modules(), self._optimizer, lambda: recipe.compared_loss(recipe.run(batch))
        )
        if isinstance(self._optimizer, torch.optim.Optimizer) and not self._inputs.goes_on:
            warn_if_it_starts_afresh(self._optimizer, self._request.scheduler is not None, self._optimizer in _HAVE_RUN)

    def _say(self, text: str) -> None:
        for listener in dataclasses.replace(self._options, tensorboard=False).listeners():
            listener({"event": "text", "text": text})

    @contextlib.contextmanager
    def _in_pytorch(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as failure:
            subject = "the model or its loss" if self._recipe.teacher is None else "the model, its teacher or a loss"
            raise running_failure(failure, self._model, subject) from failure

    def _export(self, candidates: Mapping[str, Tensor], staged: Path) -> Bundle:
        model, recipe = self._model, self._recipe
        batch = as_batch(spread_rows(self._samples["train"], _EXPORTED_SAMPLES))
        if not candidates:
            raise error("usage", "no parameter of the model both needs a gradient and is the optimizer's")
        with self._in_pytorch():
            results, changed = changed_buffers(model, lambda: recipe.run(batch))
            step = take_step(model, lambda: recipe.compared_loss(recipe.run(batch)), candidates)
            if self._sizes.micro_batches > 1:
                self._require_a_mean(batch)
        if step.changed_parameters:
            what = f"the forward pass changes the parameter '{step.changed_parameters[0]}', as max_norm does"
            raise error("unsupported", what, "only the optimizer may change a parameter")
        if not step.gradients:
            raise error("usage", "the loss reaches none of the parameters that are to be trained")
        if not math.isfinite(step.loss) and self._request.check:
            raise error("data", f"the loss is {step.loss} in PyTorch too, on samples from all over the data")
        # As in PyTorch, a parameter without a gradient stays as it is, even under weight decay.
        self._trained = {name: parameter for name, parameter in candidates.items() if name in step.gradients}
        bundle = Bundle(recipe, batch, results, list(self._trained), changed, staged)
        graph = bundle.graphs[STUDENT]
        if lost := [name for name in self._trained if name not in graph.weights]:
            hint = "let the model compute all that reads its parameters, and use them only as its attributes"
            raise error("unsupported", f"'{lost[0]}' has a gradient in PyTorch, but is no part of the export", hint)
        self._statistics = graph.statistics
        for name in set(changed) - graph.statistics:
            if not name.endswith("num_batches_tracked"):
                raise error("unsupported", f"the model changes its buffer '{name}' in a way that cannot be exported")
            self._counts[name] = int(step.buffers[name] - model.get_buffer(name))
        return bundle

    def _require_a_mean(self, batch: Batch) -> None:
        """Baton weighs the micro-batches' losses by their samples, which would shrink a sum."""
        values = []
        for copies in (1, 2):
            with undone(self._model), torch.no_grad():
                repeated = {name: torch.cat([tensor] * copies) for name, tensor in batch.items()}
                values.append(self._recipe.users_loss(self._recipe.run(repeated)).item())
        if values[0] != 0 and math.isclose(values[1], 2 * values[0], rel_tol=1e-3):
            hint = "use reduction='mean', or one micro-batch"
            raise error("usage", "the loss is a sum over the samples, but with micro_batches it must be a mean", hint)

    def _scheduled_rates(self) -> Any:
        request = self._request
        scheduler = request.scheduler
        if scheduler is None or isinstance(scheduler, str | Mapping):
            if request.scheduler_every is not None:
                raise error("usage", "`scheduler_every` needs one of PyTorch's schedulers")
            return None
        if not hasattr(scheduler, "step") or getattr(scheduler, "optimizer", None) is not self._optimizer:
            raise error("usage", f"the scheduler, a {type(scheduler).__name__}, is not one of `optimizer`")
        if request.scheduler_every == "epoch" and "clients" in request.top:
            raise error("usage", "clients have epochs of different lengths, so the scheduler must count steps")
        return scheduled_rates(scheduler, request.scheduler_every, self._sizes)

    def _optimizer_keys(self, rates: Any, staged: Path) -> dict[str, Any]:
        keys = {"optimizer": self._optimizer, "lr_schedule": self._request.scheduler}
        if isinstance(self._optimizer, torch.optim.Optimizer):
            keys["optimizer"], factors = optimizer_keys(self._optimizer, self._trained, rates)
            if factors is not None:
                np.save(staged / RATES_FILE, factors)
                keys["lr_schedule"] = {"type": "table", "file": self._inputs.folder / RATES_FILE}
        return {key: value for key, value in keys.items() if value is not None}

    def _data_keys(self, staged: Path) -> tuple[dict[str, Any], dict[str, Supply]]:
        keys: dict[str, Any] = {"root": self._inputs.folder}
        supplies = {}
        for name, samples in self._samples.items():
            if isinstance(samples, ArraySamples):
                keys[name] = {"arrays": write_arrays(samples.arrays, staged, name)}
            else:
                keys[name], supplies[name] = {"supplied": name}, samples.supply()
        return keys | ({} if self._layout.classes is None else {"classes": self._layout.classes}), supplies

    def _load_weights(self, training: Training) -> None:
        """Those of the end, or of the checkpoint at which the run has been stopped."""
        run = Run(training.folder)
        if run.status != "finished" and not any((training.folder / "checkpoints").glob("[!.]*")):
            return
        weights = Job("weights", {"folder": training.folder, "model": STUDENT}, []).finish().arrays
        state = named_state(self._model)
        names = [*self._trained, *self._statistics]
        if misfits := [name for name in names if name not in weights or weights[name].shape != state[name].shape]:
            raise error(
                "shape", f"the weights in {training.folder} do not fit the model, which is unchanged: {misfits}"
            )
        batches, earlier = (step * self._sizes.micro_batches for step in (run.summary["steps"], training.first_step))
        with torch.no_grad():
            for name in names:
                state[name].copy_(torch.from_numpy(weights[name]))
            for name, count in self._counts.items():
                # A model that is new to a resumed run has not counted the earlier batches.
                state[name].fill_(max(int(state[name]) - count * earlier, 0) + count * batches)
        if isinstance(self._optimizer, torch.optim.Optimizer):
            _HAVE_RUN.add(self._optimizer)


def _argument_of(source: str) -> str:
    return "the data" if source == "train" else f"`{source}`"


def _require_apart(model: torch.nn.Module, teacher: torch.nn.Module) -> None:
    if {id(module) for module in model.modules()} & {id(module) for module in teacher.modules()}:
        raise error("usage", "the model and its teacher share a module", "give the model a copy.deepcopy of it")


def _device_keys(top: Mapping[str, Any]) -> dict[str, Any]:
    """A number of devices stands for so many local agents, which are named as `count` names them."""
    keys = dict(top)
    devices = keys.get("devices")
    if isinstance(devices, int | np.integer):
        keys["devices"] = {"device": {"count": devices}}
        if "clients" not in keys:
            keys["split"] = "even"
    elif isinstance(devices, list | tuple):
        keys["devices"] = {name: {} for name in devices}
    return keys
