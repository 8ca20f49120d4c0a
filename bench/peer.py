"""Trains an experiment's model in PyTorch, and prints its speed and memory as JSON. Or exports it."""

import argparse
import gzip
import json
import resource
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import yaml
from torch import Tensor, nn
from torch_layers import Layers

WARM_UP_STEPS = 3


def read_idx(path: Path, header_bytes: int, count: int) -> Tensor:
    with gzip.open(path) as file:
        return torch.from_numpy(np.frombuffer(file.read(header_bytes + count), np.uint8, offset=header_bytes).copy())


def peak_rss_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Training:
    def __init__(self, file: Path, channels_last: bool) -> None:
        experiment = yaml.safe_load(file.read_text())
        data, self.train = experiment["data"], experiment["train"]
        root, files = Path(data["root"]), data["train"]["arrays"]
        # Few samples, so that its memory is that of training alone.
        count = 1024
        self.pictures = read_idx(root / files["input"], 16, count * 784).view(-1, 1, 28, 28)
        self.labels = read_idx(root / files["label"], 8, count).long()
        self.normalize = data["transforms"][0]
        self.batches = torch.randperm(count).split(self.train["batch_size"])
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model = Layers(experiment["models"]["net"]["layers"], self.pictures[:2].float())
        for parameter in self.model.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=self.layout)

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        rows = self.batches[step % len(self.batches)]
        x = self.pictures[rows].float().div_(255).sub_(self.normalize["mean"]).div_(self.normalize["std"])
        return x.to(memory_format=self.layout), self.labels[rows]

    def speed(self, part: nn.Module, steps: int, learn: Callable[[Tensor, Tensor], object]) -> float:
        for module in list(part.modules())[2:]:
            if isinstance(module, nn.ReLU | nn.ReLU6):
                module.inplace = True
        optimizer = torch.optim.SGD(
            part.parameters(), lr=0.002, momentum=self.train["optimizer"]["momentum"], fused=True
        )
        start = 0.0
        for step in range(steps):
            if step == WARM_UP_STEPS:
                start = time.perf_counter()
            optimizer.zero_grad()
            learn(*self.batch(step))
            optimizer.step()
        return float((steps - WARM_UP_STEPS) * self.train["batch_size"] / (time.perf_counter() - start))


def operations(module: nn.Module, x: Tensor) -> tuple[int, Tensor]:
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        y = module(x)
    # A backward pass is taken as two forward ones, since PyTorch's counter ignores a convolution's groups there.
    return 3 * counter.get_total_flops(), y.detach()


def top_layers(model: nn.Module) -> list[nn.Module]:
    return [part for layer in model.children() for part in (layer if isinstance(layer, nn.Sequential) else [layer])]


def export(training: Training, file: Path) -> dict[str, Any]:
    """Also gives the operations for a sample, and the cuts that are worth trying."""
    x = training.batch(0)[0][:2]
    mode = torch.onnx.TrainingMode.TRAINING
    torch.onnx.export(training.model, (x,), file, dynamo=False, training=mode, do_constant_folding=False)
    total = operations(training.model, x)[0]
    costs, sizes = [], []
    for layer in top_layers(training.model):
        cost, x = operations(layer, x)
        costs.append(cost)
        sizes.append(x.numel())
    # For each share of the work, the cut after which the least crosses.
    cuts: dict[float, int] = {}
    for cut, before in sorted(enumerate(accumulate(costs), 1), key=lambda entry: (-sizes[entry[0] - 1], entry[0])):
        if 0 < before < sum(costs):
            cuts[before / sum(costs)] = cut
    return {"operations": total / 2, "cuts": [cuts[share] for share in sorted(cuts, key=lambda s: abs(s - 0.45))[:3]]}


class Part(nn.Sequential):
    """What crosses between ranks must be contiguous."""

    def __init__(self, layers: list[nn.Module], layout: torch.memory_format) -> None:
        super().__init__(*layers)
        self.layout = layout

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            x.register_hook(Tensor.contiguous)
        return super().forward(x.to(memory_format=self.layout) if x.dim() == 4 else x).contiguous()


def pipeline(training: Training, rank: int, cut: int, micro_batches: int, steps: int) -> float:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    layers = top_layers(training.model)
    part = Part(layers[cut:] if rank else layers[:cut], training.layout)
    schedule = Schedule1F1B(
        PipelineStage(part, rank, 2, torch.device("cpu")), micro_batches, nn.functional.cross_entropy
    )
    return training.speed(part, steps, lambda x, y: schedule.step(target=y) if rank else schedule.step(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("--export", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--compiled", action="store_true", help="outside a pipeline")
    parser.add_argument("--rank", type=int, help="of two in a pipeline, which meet through the file --store")
    parser.add_argument("--store")
    parser.add_argument("--cuts", type=int, nargs="*")
    parser.add_argument("--micro-batches", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    result: dict[str, Any] = {"idle_bytes": peak_rss_bytes(), "version": torch.__version__}
    training = Training(arguments.experiment, arguments.channels_last)
    model, steps = training.model, arguments.steps
    if arguments.export:
        result |= export(training, arguments.export)
    elif arguments.rank is None:
        forward = torch.compile(model) if arguments.compiled else model
        speed = training.speed(model, steps, lambda x, y: nn.functional.cross_entropy(forward(x), y).backward())
        result["samples_per_s"] = speed
    else:
        dist.init_process_group("gloo", f"file://{arguments.store}", rank=arguments.rank, world_size=2)
        speeds = {
            cut: pipeline(training, arguments.rank, cut, arguments.micro_batches, steps) for cut in arguments.cuts
        }
        result |= {"samples_per_s": max(speeds.values()), "cut": max(speeds, key=lambda cut: speeds[cut])}
        dist.destroy_process_group()
    print(json.dumps(result | {"peak_rss_bytes": peak_rss_bytes()}))


if __name__ == "__main__":
    main()
