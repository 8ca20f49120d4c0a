"""Trains an experiment's model in PyTorch on one thread, and prints its speed and memory as JSON."""

import argparse
import gzip
import json
import resource
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import Tensor, nn
from torch_layers import Layers

WARM_UP_STEPS = 3


def read_idx(path: Path, header_bytes: int) -> Tensor:
    return torch.from_numpy(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes).copy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--channels-last", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    experiment = yaml.safe_load(arguments.experiment.read_text())
    data, train = experiment["data"], experiment["train"]
    root, files = Path(data["root"]), data["train"]["arrays"]
    pictures = read_idx(root / files["input"], 16).view(-1, 1, 28, 28)
    labels = read_idx(root / files["label"], 8).long()
    normalize = data["transforms"][0]
    batches = torch.randperm(len(labels)).split(train["batch_size"])[:-1]

    model = Layers(experiment["models"]["net"]["layers"], pictures[:2].float())
    for module in model.modules():
        if isinstance(module, nn.ReLU | nn.ReLU6):
            module.inplace = True
    layout = torch.channels_last if arguments.channels_last else torch.contiguous_format
    for parameter in model.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=layout)
    optimizer = torch.optim.SGD(
        model.parameters(), lr=train["optimizer"]["lr"] / 10, momentum=train["optimizer"]["momentum"], fused=True
    )

    start = 0.0
    for step in range(arguments.steps):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        rows = batches[step % len(batches)]
        x = pictures[rows].float().div_(255).sub_(normalize["mean"]).div_(normalize["std"])
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(x.to(memory_format=layout)), labels[rows]))
        optimizer.step()
    samples = (arguments.steps - WARM_UP_STEPS) * train["batch_size"]
    result = {
        "samples_per_s": samples / (time.perf_counter() - start),
        "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "version": torch.__version__,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
