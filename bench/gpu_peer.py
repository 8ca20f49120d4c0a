"""PyTorch's side of one timing of gpu_check.py.

It writes the model as an experiment for Baton, and compiles it for itself. Then it waits for a line on its input, so
that nothing else uses the GPU while it is timed. After each of these three it adds to FOLDER/peer.json.
"""

import argparse
import fcntl
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import real_size
import torch
from gpu_speeds import LANGUAGE_MODEL, SMALL_MODELS
from torch import Tensor, nn
from torch_layers import Layers

# Compiling, and recording CUDA graphs, take the first few.
WARM_UP_STEPS = 4
TIMED_S = 1.0
SGD = {"type": "sgd", "lr": real_size.RATE, "momentum": real_size.MOMENTUM}


@dataclass
class Task:
    model: nn.Module
    inputs: Tensor
    labels: Tensor
    batch_size: int
    # The experiment's entry for the model, and its optimizer.
    entry: dict[str, Any]
    optimizer: dict[str, Any]


def small_task(name: str) -> Task:
    layers = json.loads(Path(__file__).with_name("models.json").read_text())[name]
    labels = torch.randint(10, (8192,))
    pictures = torch.randn(10, 1, 28, 28)[labels] + torch.randn(len(labels), 1, 28, 28)
    return Task(Layers(layers, pictures[:2]), pictures, labels, 64, {"layers": layers}, SGD)


def real_size_task(name: str, folder: Path) -> Task:
    model, x, y = real_size.model_and_batch(name)
    # Exporting runs the model, which moves only its running statistics.
    real_size.export_model(model, x, folder / "model.onnx")
    return Task(model, x, y, len(x), {"onnx": "model.onnx"}, SGD)


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens, use_cache=False).logits


def language_task(folder: Path, precision: str, is_tiny: bool) -> Task:
    """SmolLM2-360M's shapes with random weights, since the GPU's machine may have no network."""
    import peft
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=512 if is_tiny else 49152,
        hidden_size=960,
        intermediate_size=2560,
        num_hidden_layers=1 if is_tiny else 32,
        num_attention_heads=15,
        num_key_value_heads=5,
        tie_word_embeddings=True,
    )
    base = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    base.save_pretrained(folder / "model")
    model = peft.get_peft_model(
        base if precision == "bf16" else base.float(), peft.LoraConfig(r=8, target_modules="all-linear")
    )
    ids = torch.randint(config.vocab_size, (2, 33) if is_tiny else (8, 513))
    entry = {"pretrained": "./model", "lora": {"rank": 8}}
    return Task(Logits(model), ids[:, :-1].clone(), ids[:, 1:].clone(), len(ids), entry, {"type": "adamw", "lr": 2e-4})


def write_experiment(task: Task, precision: str, folder: Path) -> None:
    np.save(folder / "x.npy", task.inputs.numpy())
    np.save(folder / "y.npy", task.labels.numpy())
    experiment = {
        "data": {
            "device": "gpu",
            "train": {"arrays": {"input": str(folder / "x.npy"), "label": str(folder / "y.npy")}},
        },
        "models": {"net": task.entry},
        "train": {"batch_size": task.batch_size, "optimizer": task.optimizer, "precision": precision},
    }
    (folder / "e.yaml").write_text(json.dumps(experiment))


class Trainer:
    def __init__(self, task: Task, precision: str, device: str) -> None:
        self.device, self.in_bf16 = device, precision == "bf16"
        self.has_pictures = task.inputs.dim() == 4
        self.model = task.model.to(device).train()
        if self.has_pictures:
            self.model.to(memory_format=torch.channels_last)
        # As for Baton, the samples start on the host. Unlike there, they need no gathering.
        fields = [field.pin_memory() if device == "cuda" else field for field in (task.inputs, task.labels)]
        self.batches = list(zip(*(field.split(task.batch_size) for field in fields), strict=True))
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        if task.optimizer["type"] == "sgd":
            self.optimizer = torch.optim.SGD(trained, SGD["lr"], momentum=SGD["momentum"], fused=True)
        else:
            self.optimizer = torch.optim.AdamW(trained, task.optimizer["lr"], fused=True)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.in_bf16):
            logits = self.model(x.to(memory_format=torch.channels_last) if self.has_pictures else x)
        return nn.functional.cross_entropy(logits.float().flatten(0, -2), y.flatten())

    def train(self, loss_of: Callable[[Tensor, Tensor], Tensor], steps: int) -> float:
        """Returns the last loss, once all is done."""
        for step in range(steps):
            x, y = (part.to(self.device, non_blocking=True) for part in self.batches[step % len(self.batches)])
            self.optimizer.zero_grad()
            loss = loss_of(x, y)
            loss.backward()
            self.optimizer.step()
        return float(loss.detach())

    def step_s(self, loss_of: Callable[[Tensor, Tensor], Tensor]) -> float:
        steps = 2
        while True:
            start = time.perf_counter()
            self.train(loss_of, steps)
            if (seconds := time.perf_counter() - start) > TIMED_S / 2:
                return seconds / steps
            steps *= 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("precision", choices=["float32", "bf16"])
    parser.add_argument("backend", help="Baton's, which says where and how to compute")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only-describe", action="store_true", help="end once the experiment is written")
    options = parser.parse_args()
    device = "cuda" if options.backend.startswith("cuda") else "cpu"
    torch.set_num_threads(1)
    torch.manual_seed(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.backend == "cuda-tf32"
    torch.backends.cudnn.benchmark = True
    said: dict[str, float] = {}

    def say(**figures: float) -> None:
        said.update(figures)
        (options.folder / "peer.part").write_text(json.dumps(said))
        (options.folder / "peer.part").replace(options.folder / "peer.json")

    if options.model in SMALL_MODELS:
        task = small_task(options.model)
    elif options.model == LANGUAGE_MODEL:
        task = language_task(options.folder, options.precision, is_tiny=device == "cpu")
    else:
        task = real_size_task(options.model, options.folder)
    write_experiment(task, options.precision, options.folder)
    say(batch_size=task.batch_size)
    if options.only_describe:
        return
    trainer = Trainer(task, options.precision, device)
    # cuDNN times its algorithms in the first step, so the peers take that in turns.
    with (options.folder.parent / "first-step.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        first_loss = trainer.train(trainer.loss, 1)
    # That mode replays CUDA graphs, as Baton does.
    compiled = torch.compile(trainer.loss, mode="reduce-overhead")
    trainer.train(compiled, WARM_UP_STEPS)
    if device == "cuda":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            trainer.train(compiled, 1)
        print(
            profile.key_averages().table("self_device_time_total", row_limit=60, max_name_column_width=120), flush=True
        )
        torch.cuda.empty_cache()
    say(first_loss=first_loss)
    sys.stdin.readline()
    say(compiled_s=trainer.step_s(compiled), eager_s=trainer.step_s(trainer.loss))


if __name__ == "__main__":
    main()
