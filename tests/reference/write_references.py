"""Writes PyTorch's values for the tables of cases below. Run it with scripts/references.

Each fixture is a safetensors file. Its metadata maps a case's name to its settings as JSON, and the
case's tensors are stored as "CASE/WHAT".
"""

import copy
import fnmatch
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import distillation
import label_losses
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch_layers import Layers, Spec

Tensors = dict[str, Tensor]


def conv(filters: int, kernel: int | list[int], **more: object) -> Spec:
    return {"type": "conv", "filters": filters, "kernel": kernel, **more}


def dense(units: int, **more: object) -> Spec:
    return {"type": "dense", "units": units, **more}


def pool(kind: str, kernel: int | list[int], **more: object) -> Spec:
    return {"type": f"{kind}_pool", "kernel": kernel, **more}


def layers(shape: list[int], *specs: Spec | str, scale: float = 1) -> Spec:
    return {"shape": shape, "layers": list(specs), "scale": scale}


EMBEDDING = {"type": "embedding", "vocabulary": 7, "units": 4, "name": "words"}
TRANSFORMER = {"type": "transformer", "heads": 2, "hidden": 6, "dropout": 0}

LAYER_CASES = {
    "dense": layers([3, 7], dense(5)),
    "dense_no_bias": layers([1, 19], dense(17, bias=False)),
    "dense_sequence": layers([2, 3, 4], dense(5)),
    "conv": layers([2, 3, 6, 5], conv(4, 3)),
    "conv_one_channel": layers([3, 1, 6, 6], conv(5, 3, padding="same")),
    "conv_same_even": layers([2, 2, 5, 5], conv(3, [2, 4], padding="same")),
    "conv_stride": layers([2, 3, 7, 8], conv(4, 3, stride=[2, 3], padding=[1, 2], bias=False)),
    "conv_dilation": layers([1, 2, 8, 7], conv(3, 3, dilation=[2, 3], padding=2)),
    "conv_groups": layers([2, 6, 4, 4], conv(4, 3, groups=2, padding=1)),
    "conv_depthwise": layers([2, 19, 4, 3], conv(19, 3, groups=19, padding=1, stride=2)),
    "conv_multiplier": layers([2, 3, 4, 4], conv(6, 3, groups=3)),
    "conv_pointwise": layers([2, 17, 3, 3], conv(18, 1, stride=2)),
    "conv_wide_padding": layers([1, 2, 3, 3], conv(2, 1, padding=2)),
    "conv_1d": layers([2, 3, 9], conv(4, 3, stride=2, padding=1)),
    "conv_3d": layers([2, 2, 3, 4, 4], conv(3, [2, 3, 2], padding=[0, 1, 1])),
    "max_pool": layers([2, 3, 5, 6], pool("max", 2)),
    "max_pool_overlap": layers([1, 17, 5, 4], pool("max", 3, stride=2, padding=1)),
    "max_pool_ceil": layers([2, 2, 6, 7], pool("max", 2, stride=2, dilation=2, ceil_mode=True)),
    "max_pool_ties": layers([2, 2, 4, 4], "relu6", pool("max", 2), scale=12),
    "max_pool_1d": layers([2, 3, 7], pool("max", 3, stride=2)),
    "avg_pool": layers([2, 3, 5, 6], pool("avg", 2)),
    "avg_pool_padding": layers([1, 3, 6, 6], pool("avg", 3, stride=2, padding=1, ceil_mode=True)),
    "avg_pool_inner": layers([1, 3, 5, 5], pool("avg", 3, stride=1, padding=1, count_include_pad=False)),
    "avg_pool_3d": layers([1, 2, 4, 4, 4], pool("avg", 2)),
    "global_avg_pool": layers([2, 3, 4, 5], conv(4, 1), "global_avg_pool"),
    "batch_norm": layers([4, 3, 4, 2], {"type": "batch_norm", "momentum": 0.3, "eps": 0.01}),
    "batch_norm_features": layers([5, 7], "batch_norm"),
    "flatten": layers([2, 2, 3, 3], conv(3, 2), "flatten", dense(2)),
    **{name: layers([3, 21], name, scale=4) for name in ("relu", "relu6", "gelu", "silu", "sigmoid", "tanh")},
    "leaky_relu": layers([3, 21], {"type": "leaky_relu", "slope": 0.2}),
    "softmax": layers([3, 37], "softmax", scale=3),
    "softmax_channels": layers([2, 3, 2, 2], conv(4, 1), {"type": "softmax", "axis": 1}),
    "add": layers([2, 4], dense(4, name="a"), "tanh", {"type": "add", "from": ["input", "a", "1"]}),
    "add_broadcast": layers([2, 3, 2, 2], pool("avg", 2), {"type": "add", "from": ["input", "0"]}),
    "concat": layers([2, 2, 3, 3], conv(3, 1), conv(2, 1), {"type": "concat", "from": ["0", "1"]}),
    "concat_last": layers([2, 3, 2], dense(3), {"type": "concat", "from": ["input", "0"], "axis": -1}),
    "residual": layers([2, 5], {"type": "residual", "layers": [dense(5), "tanh"]}),
    "residual_shortcut": layers(
        [3, 2, 4, 4],
        {
            "type": "residual",
            "layers": [conv(3, 3, stride=2, padding=1, bias=False), "batch_norm", "tanh"],
            "shortcut": [conv(3, 1, stride=2)],
        },
    ),
    "layer_norm": layers([2, 3, 19], {"type": "layer_norm", "eps": 0.01}),
    "group_norm": layers([2, 6, 3, 2], conv(6, 1), {"type": "group_norm", "groups": 2}),
    "repeat": layers([2, 3], {"type": "repeat", "times": 3, "layers": [dense(4), "tanh"]}),
    "tokens_mean": layers([2, 3, 2, 2], conv(4, 1), "tokens", {"type": "position_embedding", "length": 6}, "mean"),
    "reshape_select": layers([2, 12], {"type": "reshape", "shape": [-1, 4]}, {"type": "select", "index": -1}),
    "embedding": {**layers([2, 5], EMBEDDING), "tokens": 7},
    "embedding_tied": {**layers([2, 5], EMBEDDING, "tanh", dense(7, tie="words")), "tokens": 7},
    "attention": layers([2, 3, 6], {"type": "attention", "heads": 2}),
    "attention_causal": layers([2, 4, 4], {"type": "attention", "heads": 1, "causal": True, "bias": False}),
    "attention_across": layers([2, 3, 4], dense(4), {"type": "attention", "heads": 2, "from": ["0", "input"]}),
    "transformer": layers([2, 2, 8], TRANSFORMER),
    "transformer_norm_first": layers(
        [2, 3, 4], TRANSFORMER | {"norm_first": True, "activation": "gelu", "causal": True}
    ),
    "lstm": layers([2, 4, 3], {"type": "lstm", "units": 4}),
    "lstm_deep": layers([2, 3, 2], {"type": "lstm", "units": 3, "depth": 2, "bidirectional": True, "last": True}),
    "gru": layers([2, 4, 3], {"type": "gru", "units": 4, "bidirectional": True}),
    "gru_last": layers([3, 2, 3], {"type": "gru", "units": 2, "last": True, "bias": False}),
}

LOSS_CASES = {
    "cross_entropy": {"loss": {"type": "cross_entropy"}, "shape": [6, 19]},
    "cross_entropy_saturated": {"loss": {"type": "cross_entropy"}, "shape": [4, 5], "scale": 500},
    "cross_entropy_smoothed": {"loss": {"type": "cross_entropy", "label_smoothing": 0.2}, "shape": [6, 4]},
    "cross_entropy_sequence": {"loss": {"type": "cross_entropy", "ignore_label": 1}, "shape": [3, 5, 3]},
    "cross_entropy_soft": {"loss": {"type": "cross_entropy", "label_smoothing": 0.1}, "shape": [4, 5], "soft": True},
    "cross_entropy_channels": {"loss": {"type": "cross_entropy"}, "shape": [2, 3, 4, 2], "axis": 1},
    "binary_cross_entropy": {"loss": {"type": "binary_cross_entropy"}, "shape": [5, 3]},
    "binary_cross_entropy_saturated": {"loss": {"type": "binary_cross_entropy"}, "shape": [4, 1], "scale": 200},
    "mse": {"loss": {"type": "mse"}, "shape": [5, 3]},
    # At this scale no error is so near to 0 that a finite difference would cross the kink.
    "l1": {"loss": {"type": "l1"}, "shape": [5, 3], "scale": 4},
    "huber": {"loss": {"type": "huber", "delta": 1.5}, "shape": [5, 3]},
}

TRAINED_LAYERS: list[Spec | str] = [
    conv(4, 3, padding=1, bias=False),
    "batch_norm",
    "relu",
    pool("max", 2, name="pool"),
    "flatten",
    dense(8, name="hidden"),
    "tanh",
    dense(3),
]


def trained(optimizer: Spec, **more: object) -> Spec:
    train = {"steps": 10, "batch_size": 8, "shuffle": False, "optimizer": optimizer, **more}
    return {"layers": TRAINED_LAYERS, "train": train}


TRAINING_CASES = {
    "sgd": trained({"type": "sgd", "lr": 0.1}),
    "momentum": trained({"type": "sgd", "lr": 0.05, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.01}),
    "nesterov": trained({"type": "sgd", "lr": 0.05, "momentum": 0.8, "nesterov": True}, micro_batches=3),
    "adam": trained({"type": "adam", "lr": 0.01, "weight_decay": 0.02, "betas": [0.8, 0.99]}),
    "adamw": trained({"type": "adamw", "lr": 0.01}, lr_schedule={"type": "cosine", "warmup_steps": 3}),
    "clipped": trained(
        {"type": "sgd", "lr": 0.2, "momentum": 0.5},
        clip_norm=0.5,
        micro_batches=2,
        lr_schedule={"type": "step", "every_steps": 4, "gamma": 0.5},
    ),
    "linear": trained({"type": "sgd", "lr": 0.1}, lr_schedule={"type": "linear", "warmup": 0.25}),
    "one_cycle": trained({"type": "sgd", "lr": 0.2}, lr_schedule={"type": "one_cycle", "warmup": 0.35}),
    "groups": trained(
        {
            "type": "sgd",
            "lr": 0.2,
            "weight_decay": 0.1,
            "groups": [{"match": ["*.bias", "1.*"], "weight_decay": 0}, {"match": ["hidden.*"], "lr": 0.05}],
        },
        clip_norm=0.5,
        lr_schedule={"type": "one_cycle", "div_factor": 4},
    ),
}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": value.detach().clone() for name, value in tensors.items() if "num_batches" not in name}


def layer_values(case: Spec) -> Tensors:
    x = (torch.randn(case["shape"]) * case["scale"]).requires_grad_()
    if "tokens" in case:
        x = torch.randint(case["tokens"], case["shape"])
    model = Layers(case["layers"], x)
    with torch.no_grad():
        for value in model.state_dict().values():
            if value.is_floating_point() and value.dim() == 1:
                value.add_(torch.rand_like(value))
    values = prefixed("weight", dict(model.named_parameters()) | dict(model.named_buffers()))
    output = model(x)
    error = torch.randn_like(output)
    output.backward(error)
    values |= prefixed("input_gradient", {} if x.grad is None else {"input": x.grad})
    values |= prefixed("gradient", {name: p.grad for name, p in model.named_parameters() if p.grad is not None})
    values |= prefixed("statistic", dict(model.named_buffers()))
    return values | {
        "input/input": x,
        "output": output,
        "error": error,
        "evaluation": model.eval()(x),
    }


def loss_values(case: Spec) -> Tensors:
    if "labels" in case:
        return label_losses.values_of(case)
    if "target" in case:
        return distillation.values_of(case)
    loss, shape = case["loss"], case["shape"]
    prediction = (torch.randn(shape) * case.get("scale", 2)).requires_grad_()
    if loss["type"] in ("mse", "l1", "huber"):
        target = torch.randn(shape)
        options = {key: option for key, option in loss.items() if key != "type"}
        value = getattr(functional, f"{loss['type']}_loss")(prediction, target, **options)
    elif loss["type"] == "binary_cross_entropy":
        target = torch.randint(3, shape) / 2
        target[0, 0] = -100
        value = functional.binary_cross_entropy_with_logits(prediction[target >= 0], target[target >= 0])
    else:
        axis = case.get("axis", -1)
        target = torch.randn(shape).softmax(-1) if case.get("soft") else torch.randn(shape).argmax(axis)
        value = functional.cross_entropy(
            prediction.movedim(axis, 1),
            target,
            ignore_index=loss.get("ignore_label", -100),
            label_smoothing=loss.get("label_smoothing", 0),
        )
    return {
        "prediction": prediction,
        "target/0": target,
        "value": value,
        "gradient": torch.autograd.grad(value, prediction)[0],
    }


def make_scheduler(optimizer: torch.optim.Optimizer, train: Spec) -> torch.optim.lr_scheduler.LRScheduler:
    schedulers = torch.optim.lr_scheduler
    schedule = train.get("lr_schedule", {"type": "constant"})
    if schedule["type"] == "step":
        return schedulers.StepLR(optimizer, schedule["every_steps"], schedule["gamma"])
    if schedule["type"] == "constant":
        return schedulers.ConstantLR(optimizer, 1.0)
    if schedule["type"] == "one_cycle":
        return schedulers.OneCycleLR(
            optimizer,
            [group["lr"] for group in optimizer.param_groups],
            train["steps"],
            pct_start=schedule.get("warmup", 0.3),
            div_factor=schedule.get("div_factor", 25),
            cycle_momentum=False,
        )
    warmup = schedule.get("warmup_steps") or math.ceil(schedule["warmup"] * train["steps"])
    rise = schedulers.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
    decay = schedulers.PolynomialLR if schedule["type"] == "linear" else schedulers.CosineAnnealingLR
    return schedulers.SequentialLR(optimizer, [rise, decay(optimizer, train["steps"] - warmup)], [warmup])


def parameter_groups(model: nn.Module, groups: list[Spec]) -> list[Spec]:
    """A group for each parameter, with the settings of the last of `groups` that matches it."""
    result = []
    for name, parameter in model.named_parameters():
        matching = [{}] + [group for group in groups if any(fnmatch.fnmatch(name, glob) for glob in group["match"])]
        if parameter.requires_grad:
            result.append({"params": [parameter]} | {k: v for k, v in matching[-1].items() if k != "match"})
    return result


def train_like_baton(model: nn.Module, x: Tensor, labels: Tensor, train: Spec) -> Tensor:
    """Runs an experiment's `train` section, without shuffling, and returns each step's loss."""
    settings = dict(train["optimizer"])
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.pop("type")]
    optimizer = kind(parameter_groups(model, settings.pop("groups", [])), **settings)
    scheduler = make_scheduler(optimizer, train)
    batches = torch.arange(len(x)).split(train["batch_size"])
    losses = torch.zeros(train["steps"])
    for step in range(train["steps"]):
        rows = batches[step % len(batches)]
        optimizer.zero_grad()
        for part in rows.tensor_split(min(train.get("micro_batches", 1), len(rows))):
            scores = model(x[part]).movedim(-1, 1)
            loss = functional.cross_entropy(scores, labels[part], reduction="sum") / (labels[rows] >= 0).sum()
            torch.autograd.backward(loss)
            losses[step] += loss.detach()
        nn.utils.clip_grad_norm_(model.parameters(), train.get("clip_norm", math.inf))
        optimizer.step()
        scheduler.step()
    return losses


def training_values(case: Spec) -> Tensors:
    x, labels = torch.randn(21, 1, 6, 6), torch.randint(3, (21,))
    model = Layers(case["layers"], x)
    values = prefixed("weight", model.state_dict())
    losses = train_like_baton(model, x, labels, case["train"])
    scores = model.eval()(x)
    return (
        values
        | prefixed("final", model.state_dict())
        | {
            "input": x,
            "label": labels,
            "losses": losses,
            "test_loss": functional.cross_entropy(scores, labels),
            "accuracy": (scores.argmax(1) == labels).float().mean(),
        }
    )


def fedavg_values(case: Spec) -> Tensors:
    """Each round, every client trains a copy for an epoch with its own Adam, and the copies are averaged."""
    shards = [(torch.randn(size, 1, 6, 6), torch.randint(3, (size,))) for size in case["shards"]]
    model = Layers(case["layers"], shards[0][0])
    values = prefixed("weight", model.state_dict())
    copies = [copy.deepcopy(model) for _ in shards]
    optimizers = [torch.optim.Adam(own.parameters(), 0.01) for own in copies]
    for _ in range(3):
        for own, optimizer, (x, labels) in zip(copies, optimizers, shards, strict=True):
            own.load_state_dict(model.state_dict())
            for rows in torch.arange(len(x)).split(4):
                optimizer.zero_grad()
                functional.cross_entropy(own(x[rows]), labels[rows]).backward()
                optimizer.step()
        shares = [
            (size / sum(case["shards"]), own.state_dict()) for size, own in zip(case["shards"], copies, strict=True)
        ]
        model.load_state_dict(
            {name: sum(share * state[name] for share, state in shares) for name in model.state_dict()}
        )
    for index, (x, labels) in enumerate(shards):
        values |= {f"x{index}": x, f"y{index}": labels}
    return values | prefixed("final", model.state_dict())


def write(name: str, cases: dict[str, Any], values_of: Callable[[Spec], Tensors]) -> None:
    tensors = {}
    for case_name, case in cases.items():
        torch.manual_seed(0)
        for key, value in values_of(case).items():
            tensors[f"{case_name}/{key}"] = value.detach().contiguous().clone()
    metadata = {case_name: json.dumps(case) for case_name, case in cases.items()}
    save_file(tensors, Path(__file__).with_name(f"{name}.safetensors"), metadata)


if __name__ == "__main__":
    write("layers", LAYER_CASES, layer_values)
    write("losses", LOSS_CASES | distillation.CASES | label_losses.CASES, loss_values)
    write("training", TRAINING_CASES, training_values)
    normalised = [{"type": "conv", "filters": 3, "kernel": 3, "bias": False}, "batch_norm", "tanh", "flatten"]
    layers = [*normalised, {"type": "dense", "units": 3}]
    write("clients", {"fedavg": {"layers": layers, "shards": [14, 3, 8]}}, fedavg_values)
