"""Trains one model in PyTorch on two cores, with threads or as a rank of DistributedDataParallel. Prints JSON."""

import argparse
import json
import time

import torch
import torch.distributed as dist
from cluster import ROOT
from peer import Training
from real_size import BATCHES, MOMENTUM, RATE, WARM_UP_STEPS, model_and_batch
from torch import Tensor, nn


def model_with_batch(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    if name in BATCHES:
        return model_and_batch(name)
    small = Training(ROOT / f"configs/{name}.yaml", channels_last=False)
    return small.model, *small.batch(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--rank", type=int, help="of two, which meet through the file --store")
    parser.add_argument("--store")
    arguments = parser.parse_args()
    torch.set_num_threads(2 if arguments.rank is None else 1)
    model, x, y = model_with_batch(arguments.model)
    samples = len(x)
    if arguments.channels_last and x.dim() == 4:
        for parameter in (parameter for parameter in model.parameters() if parameter.dim() == 4):
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    if arguments.rank is not None:
        dist.init_process_group("gloo", f"file://{arguments.store}", rank=arguments.rank, world_size=2)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, broadcast_buffers=False)
        x, y = x.chunk(2)[arguments.rank], y.chunk(2)[arguments.rank]
    optimizer = torch.optim.SGD(model.train().parameters(), lr=RATE, momentum=MOMENTUM, fused=True)
    start = 0.0
    for step in range(WARM_UP_STEPS + arguments.steps):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    print(json.dumps({"samples_per_s": arguments.steps * samples / (time.perf_counter() - start)}))
    if arguments.rank is not None:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
