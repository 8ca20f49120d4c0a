"""Prints PyTorch's samples a second for gpu_check.py. Usage: gpu_peer.py MODEL BATCH STEPS BACKEND eager|compiled"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch_layers import Layers

# Compiling, and recording CUDA graphs, take the first few.
WARM_UP_STEPS = 5


def speed(layout: torch.memory_format) -> float:
    name, batch, steps, backend, mode = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4], sys.argv[5]
    device = "cuda" if backend.startswith("cuda") else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = backend == "cuda-tf32"
    torch.backends.cudnn.benchmark = True
    # As for Baton, the samples start on the host.
    fields = [torch.from_numpy(np.load(f"{field}.npy")) for field in ("input", "label")]
    pictures, labels = ((field.pin_memory() if device == "cuda" else field).split(batch) for field in fields)
    model = Layers(json.loads(Path(__file__).with_name("models.json").read_text())[name], pictures[0][:2]).to(device)
    for parameter in model.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9, fused=True)
    # That mode replays CUDA graphs, as Baton does.
    forward = torch.compile(model, mode="reduce-overhead") if mode == "compiled" else model

    def train(count: int) -> float:
        start = time.perf_counter()
        for step in range(count):
            x, y = (part[step % len(part)].to(device, non_blocking=True) for part in (pictures, labels))
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(forward(x.to(memory_format=layout)), y)
            loss.backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return count * batch / (time.perf_counter() - start)

    train(WARM_UP_STEPS)
    return train(steps)


if __name__ == "__main__":
    # The compiler chooses its own layout.
    layouts = [torch.channels_last, torch.contiguous_format] if sys.argv[5] == "eager" else [torch.channels_last]
    print(max(map(speed, layouts)), "samples/s")
