"""The five real-size models. It exports one with its experiment, or trains it in PyTorch and prints JSON."""

import argparse
import json
import resource
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

CLASSES, STEPS, WARM_UP_STEPS, RATE, MOMENTUM = 10, 6, 3, 0.002, 0.9
BATCHES = {"resnet18": 16, "mobilenetv3_small_100": 32, "vit_tiny_patch16_224": 8, "distilbert": 8, "lstm": 32}
# For some seconds of each.
TIMED_STEPS = {"resnet18": 4, "mobilenetv3_small_100": 12, "vit_tiny_patch16_224": 5, "distilbert": 3, "lstm": 16}


class DistilBert(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        config = transformers.DistilBertConfig(
            num_labels=CLASSES, dropout=0, attention_dropout=0, seq_classif_dropout=0
        )
        self.model = transformers.DistilBertForSequenceClassification(config)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(5000, 128)
        self.lstm = nn.LSTM(128, 256, 2, batch_first=True)
        self.head = nn.Linear(256, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0][:, -1])


def model_and_batch(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    batch = BATCHES[name]
    labels = torch.arange(batch) % CLASSES
    if name == "distilbert":
        return DistilBert(), torch.randint(30_000, (batch, 128)), labels
    if name == "lstm":
        return Lstm(), torch.randint(5000, (batch, 100)), labels
    import timm

    return timm.create_model(name, num_classes=CLASSES), torch.randn(batch, 3, 224, 224), labels


def export_model(model: nn.Module, x: Tensor, file: Path) -> None:
    torch.onnx.export(
        model,
        (x[:2],),
        file,
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        input_names=["input"],
        dynamic_axes={"input": {0: "batch"}},
    )


def export(name: str, folder: Path) -> None:
    model, x, y = model_and_batch(name)
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", y.numpy())
    export_model(model, x, folder / "model.onnx")
    experiment = {
        "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
        "models": {"net": {"onnx": "model.onnx"}},
        "train": {"steps": STEPS, "batch_size": len(x), "optimizer": {"type": "sgd", "lr": RATE, "momentum": MOMENTUM}},
        "devices": {"agent": {"threads": 1}},
        "recovery": {"checkpoint_every": 2},
    }
    (folder / "e.yaml").write_text(json.dumps(experiment))


def train(name: str, layout: str, precision: str) -> dict[str, float]:
    model, x, y = model_and_batch(name)
    if x.dim() == 4 and layout != "eager":
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.train().parameters(), lr=RATE, momentum=MOMENTUM, fused=True)
    forward = torch.compile(model) if layout == "compiled" else model
    start = 0.0
    for step in range(WARM_UP_STEPS + TIMED_STEPS[name]):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()
    return {
        "samples_per_s": TIMED_STEPS[name] * len(x) / (time.perf_counter() - start),
        "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=BATCHES)
    parser.add_argument("--export", type=Path, help="the folder")
    parser.add_argument("--layout", choices=["eager", "channels-last", "compiled"], default="channels-last")
    parser.add_argument("--precision", choices=["float32", "bf16"], default="float32")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.export:
        export(arguments.model, arguments.export)
    else:
        print(json.dumps(train(arguments.model, arguments.layout, arguments.precision)))
