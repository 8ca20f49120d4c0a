"""Fine-tunes GPT-2 with LoRA on three agents, each with less memory than its weights take, beside PyTorch."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from cluster import ROOT, Log
from runs import MIB, header, row, train
from safetensors.torch import load_file
from torch import Tensor, nn

NAME = "openai-community/gpt2"
TOKENS, BATCH, STEPS, RATE, LIMIT_MIB = 128, 4, 8, 1e-3, 400


class Scores(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(NAME, use_cache=False).eval()

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=torch.ones_like(input_ids)).logits


def peer_losses(model: Scores, adapters: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> list[float]:
    model.requires_grad_(False)
    for name, module in model.named_modules():
        if f"{name}.lora_A.weight" in adapters:
            a, b = (adapters[f"{name}.lora_{side}.weight"].requires_grad_() for side in "AB")
            module.register_forward_hook(lambda _, x, y, a=a, b=b: y + x[0] @ a.T @ b.T)
    optimizer = torch.optim.Adam(adapters.values(), lr=RATE)
    losses = []
    for x, y in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare(folder: Path) -> bool:
    text = " ".join((ROOT / "LICENSE").read_text().split()) * 3
    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(text, verbose=False, return_tensors="pt").input_ids[0]
    inputs, labels = (tokens[shift : shift + STEPS * BATCH * TOKENS].view(-1, TOKENS) for shift in (0, 1))
    np.save(folder / "input.npy", inputs.numpy())
    np.save(folder / "label.npy", labels.numpy())
    model = Scores().eval()
    names, axes = ["input"], {"input": {0: "batch"}}
    torch.onnx.export(
        model,
        (inputs[:2],),
        folder / "gpt2.onnx",
        dynamo=False,
        input_names=names,
        dynamic_axes=axes,
        do_constant_folding=False,
    )
    experiment = {
        "data": {"train": {"arrays": {"input": "input.npy", "label": "label.npy"}}},
        "models": {"net": {"onnx": "gpt2.onnx", "lora": {"targets": ["c_attn"]}}},
        "train": {
            "batch_size": BATCH,
            "micro_batches": BATCH,
            "shuffle": False,
            "optimizer": {"type": "adam", "lr": RATE},
        },
        "devices": {"agent": {"count": 3, "threads": 1, "memory": f"{LIMIT_MIB}MiB"}},
    }
    (folder / "e.yaml").write_text(json.dumps(experiment))
    # At a rate of 0, a run gives the adapters as they start.
    start = train(folder / "e.yaml", ["train.steps=1", "train.optimizer.lr=0"], folder)
    run = train(folder / "e.yaml", [], folder)
    ours = [line["loss"] for line in Log(run["out"] / "metrics.jsonl").read()]
    theirs = peer_losses(model, load_file(start["out"] / "net.safetensors"), inputs, labels)

    header("agent", "planned, MiB", "peak RSS, MiB")
    for name, device in run["devices"].items():
        row(name, f"{device['planned_peak_bytes'] / MIB:.0f}", f"{device['peak_rss_bytes'] / MIB:.0f}")
    distance = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(
        f"\nOver {STEPS} steps the loss goes from {ours[0]:.3f} to {ours[-1]:.3f}, within {distance:.0e} of PyTorch's."
    )
    return distance < 1e-3 and all(device["peak_rss_bytes"] <= LIMIT_MIB * MIB for device in run["devices"].values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if compare(Path(scratch)) else 1)
