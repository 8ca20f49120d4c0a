"""Writes tests/fixtures/fit-VERSION: what `fit` exports of a small model, and the weights that PyTorch trains it to.

The tests train it without PyTorch. Write a new one only for a new version of the format, and keep the old ones.
"""

import copy
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from carried_test import Averaging
from fitting import BATCH, Around, points, pytorchs_losses
from torch import nn

import baton


def loss(logits, labels):
    return nn.functional.cross_entropy(logits, labels) + 0.1 * logits.square().mean()


def recipe(model):
    groups = [
        {"params": model.first.parameters()},
        {"params": [*model.middle.parameters(), model.last.weight], "lr": 0.02},
    ]
    optimizer = torch.optim.SGD(groups, 0.05, momentum=0.9, weight_decay=0.01)
    return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5, eta_min=0.01)


def main():
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    shared = nn.BatchNorm1d(6)
    detaching = Around(lambda _, x: x * x.detach())
    model = Around(
        nn.Sequential(
            shared, Averaging(), nn.Tanh(), shared, detaching, nn.Linear(3, 6), nn.BatchNorm1d(6, momentum=None)
        )
    )
    twin, (x, y) = copy.deepcopy(model), points()
    losses = pytorchs_losses(twin, (x, y), lambda net, batch: loss(net(batch[0]), batch[1]), *recipe(twin))
    optimizer, scheduler = recipe(model)
    table = pd.DataFrame(x.numpy(), columns=list("abcdef")).assign(label=y.numpy())
    with tempfile.TemporaryDirectory() as out:
        baton.fit(
            model, table, loss=loss, optimizer=optimizer, scheduler=scheduler, batch_size=BATCH, shuffle=False, out=out
        )
        shutil.copytree(Path(out, "inputs"), folder / "inputs")
        (folder / "experiment.yaml").write_text(Path(out, "experiment.yaml").read_text().replace(f"{out}/", ""))
        state = dict(twin.named_parameters()) | dict(twin.named_buffers())
        weights = {name: state[name].detach().clone().numpy() for name in baton.open(out).weights()}
    np.savez(folder / "pytorch.npz", losses=losses, outputs=twin.eval()(x).detach().numpy(), **weights)


if __name__ == "__main__":
    main()
