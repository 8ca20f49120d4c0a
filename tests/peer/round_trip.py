"""The benchmark models and two recurrent ones, from each exporter and as YAML layers. See scripts/onnx-check."""

import copy
import sys
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file
from torch_layers import Layers
from trip import EXPORTERS, Trip, distance, report
from write_references import train_like_baton

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
ROWS = {"type": "reshape", "shape": [28, 28]}
SCORES = {"type": "dense", "units": 10}
MODELS = {
    name: yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())["models"]["net"]["layers"]
    for name in ("mlp", "cnn", "resnet20", "mobilenetv2", "vit")
} | {
    "lstm": [ROWS, {"type": "lstm", "units": 32, "depth": 2}, {"type": "select", "index": -1}, SCORES],
    "gru": [ROWS, {"type": "gru", "units": 16, "depth": 2, "bidirectional": True, "last": True}, SCORES],
    "dropout": [
        {"type": "conv", "filters": 8, "kernel": 3},
        "batch_norm",
        {"type": "group_norm", "groups": 2},
        "flatten",
        "dropout",
        SCORES,
    ],
}
TRAIN = {
    "steps": 3,
    "batch_size": 16,
    "micro_batches": 2,
    "shuffle": False,
    "optimizer": {"type": "sgd", "lr": 0.01, "momentum": 0.9},
}


def measure(name, source):
    torch.manual_seed(0)
    x, labels = torch.randn(48, 1, 28, 28), torch.randint(10, (48,))
    model = Layers(MODELS[name], x[:2])
    trip = Trip({"input": x, "label": labels})
    # Rounding differences grow fast in a deep, fresh network with batch normalisation, in PyTorch too:
    # its own float32 and float64 runs of mobilenetv2 differ by 2% of the weights' change here.
    deep = {"steps": 2, "optimizer": TRAIN["optimizer"] | {"lr": 1e-4}}
    train = TRAIN | (deep if name in ("resnet20", "mobilenetv2") else {})
    if source == "layers":
        save_file({k: v.contiguous() for k, v in model.state_dict().items()}, trip.folder / "start.safetensors")
        settings, imported = {"layers": MODELS[name], "weights": "start.safetensors"}, None
    else:
        trip.export(model, source, batch=2 if source in ("legacy", "dynamo") else 1)
        settings = {"onnx": "model.onnx"}
        imported = distance(trip.predict("model.onnx", 5), model.eval()(x[:5]).detach())
    said, _ = trip.train(settings, train, agents=3)
    exported = trip.export_distance([1, 32])

    if source.endswith("default"):
        assert ("folded batch normalisation" in said) == ("batch_norm" in str(MODELS[name])), said
        return imported, None, None, None, exported
    loses_dropout = source == "dynamo" and name in ("dropout", "vit")
    assert said.count("warning") == said.count("removed dropout") == loses_dropout, said
    back = copy.deepcopy(model)
    back.load_state_dict(trip.weights(), strict=False)
    returned = distance(trip.predict("run", 5), back.eval()(x[:5]).detach())
    if name == "dropout":
        return imported, None, None, returned, exported
    start = copy.deepcopy(model.state_dict())
    train_like_baton(model.train(), x, labels, train)
    expected = {key: value for key, value in model.state_dict().items() if "num_batches" not in key}
    assert set(trip.weights()) == set(expected), set(trip.weights()) ^ set(expected)
    trained = trip.weights()

    def norm_to(other):
        return sum(float((expected[key] - other[key]).square().sum()) for key, _ in model.named_parameters()) ** 0.5

    weights = max(distance(value, expected[key]) for key, value in trained.items())
    return imported, weights, norm_to(trained) / norm_to(start), returned, exported


if __name__ == "__main__":
    columns = {
        "imported outputs": 1e-4,
        "trained weights": 1e-4,
        "as a share of their change": 0.05,
        "back in PyTorch": 1e-4,
        "ONNX Runtime": 1e-4,
    }
    report(columns, [(name, source) for name in sys.argv[1:] or MODELS for source in ["layers", *EXPORTERS]], measure)
