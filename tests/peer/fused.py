"""Small models of real families, from both exporters: the fused kernels must run, and train as PyTorch does."""

import copy
import json
import sys

import onnxscript
import timm
import torch
import transformers
from packaging.version import Version
from torch import nn
from trip import Trip, distance, report

BATCH, STEPS, RATE = 4, 2, 0.005


class Text(nn.Module):
    def __init__(self, config, attention):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)
        self.head = nn.Linear(32, 3)

    def forward(self, tokens, mask):
        return self.head(self.model(input_ids=tokens, attention_mask=mask).last_hidden_state.mean(1))


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell(32, 20, 2, batch_first=True)
        self.head = nn.Linear(20, 3)

    def forward(self, picture):
        return self.head(self.cell(picture.flatten(1, 2))[0][:, -1])


SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "use_cache": False}
LLAMA = transformers.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=2)
BERT = transformers.BertConfig(**SIZES, intermediate_size=48, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
GPT2 = transformers.GPT2Config(**SIZES, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, bos_token_id=0, eos_token_id=0)
# Each model, and the kernels that must run.
MODELS = {
    "llama": (lambda: Text(LLAMA, "sdpa"), "Attention LayerNorm Rotary SwiGlu"),
    "llama-eager": (lambda: Text(LLAMA, "eager"), "Attention LayerNorm Rotary SwiGlu"),
    "bert": (lambda: Text(BERT, "sdpa"), "Attention LayerNorm Gelu"),
    "gpt2": (lambda: Text(GPT2, "sdpa"), "Attention LayerNorm GeluTanh"),
    "vit": (
        lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=32, depth=2),
        "Attention LayerNorm Gelu",
    ),
    "mobilenetv3": (lambda: timm.create_model("mobilenetv3_small_050", num_classes=3), "HardSwish SumOfProducts"),
    "lstm": (lambda: Recurrent(nn.LSTM), "Recurrence"),
    "gru": (lambda: Recurrent(nn.GRU), "Recurrence"),
}


def measure(name, exporter):
    torch.manual_seed(0)
    make, wanted = MODELS[name]
    model = make()
    inputs = {"picture": torch.randn(BATCH, 3, *[96 if name == "mobilenetv3" else 32] * 2)}
    if isinstance(model, Text):
        inputs = {"tokens": torch.randint(50, (BATCH, 11)), "mask": torch.ones(BATCH, 11, dtype=torch.int64)}
        inputs["mask"][1, 7:] = 0
    labels = torch.arange(BATCH) % 3
    trip = Trip(inputs | {"label": labels})
    trip.export(model, exporter, BATCH)
    # A profile leaves the first steps out.
    train = {"steps": 5, "batch_size": BATCH, "shuffle": False, "optimizer": {"type": "sgd", "lr": RATE}}
    losses = trip.train({"onnx": "model.onnx"}, train, 2, "--profile")[1]
    devices = json.loads((trip.folder / "run/profile.json").read_text())["devices"].values()
    ran = {kernel for device in devices for chain in device["activities_s"] for kernel in chain.split("+")}
    assert {*wanted.split(), "CrossEntropy"} <= ran and "Softmax" not in ran, f"these ran: {sorted(ran)}"

    peer = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(peer.parameters(), lr=RATE)
    expected = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(peer(*inputs.values()), labels)
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    return [distance(losses[:STEPS], expected)]


if __name__ == "__main__":
    cases = [(name, exporter) for name in sys.argv[1:] or MODELS for exporter in ("dynamo", "legacy")]
    if Version(onnxscript.__version__) < Version("0.7.2"):
        print(f"onnxscript {onnxscript.__version__} unrolls or miswrites recurrent layers, so those are left out.\n")
        cases = [case for case in cases if case not in [("lstm", "dynamo"), ("gru", "dynamo")]]
    report({"loss": 1e-4}, cases, measure)
