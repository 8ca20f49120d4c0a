"""Trains a model through baton.fit, and a copy of it in PyTorch's own loop."""

import contextlib
import copy
import tempfile
import unittest
import warnings
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import baton

STEPS, BATCH = 5, 4
SAMPLES = STEPS * BATCH


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=0.01)


def rows(data, step, batch=BATCH):
    return pytree.tree_map(lambda tensor: tensor[step * batch : (step + 1) * batch], data)


def pytorchs_losses(model, data, compute, optimizer, scheduler=None, steps=STEPS):
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = compute(model, rows(data, step % STEPS))
        loss.backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
        losses.append(loss.item())
    return losses


def losses_of(run):
    return [line["loss"] for line in run.metrics if "loss" in line]


class FitTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.chdir(self.folder))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", baton.Warning)
        torch.manual_seed(0)

    def fit(self, model, data, **keywords):
        usual = {"batch_size": BATCH, "shuffle": False, "progress": False, "metrics": "127.0.0.1:0"}
        if "optimizer" not in keywords:
            usual["optimizer"] = sgd(model)
        return baton.fit(model, data, **usual | keywords)

    def assert_follows(self, model, data, loss=None, *, compute=None, optimizer=sgd, tolerance=1e-4, **keywords):
        """The losses of five steps on two devices, and then all weights and buffers."""
        twin = copy.deepcopy(model)
        if not twin.training:
            twin.train()
        compute = compute or (lambda net, batch: loss(net(*batch[:-1]), batch[-1]))
        wanted = pytorchs_losses(twin, data, compute, optimizer(twin))
        run = self.fit(model, data, loss=loss, optimizer=optimizer(model), **{"devices": 2} | keywords)
        self.assertEqual(len({stage["device"] for stage in run.summary["stages"]}), 2)
        torch.testing.assert_close(losses_of(run), wanted, rtol=tolerance, atol=1e-6)
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=10 * tolerance, atol=tolerance)
        return run

    def assert_refuses(self, code, words, model, data, **keywords):
        """It leaves no folder, and the model as it was."""
        before = copy.deepcopy(model.state_dict())
        with self.assertRaises(baton.Error) as caught:
            self.fit(model, data, **keywords)
        text = str(caught.exception)
        self.assertEqual(caught.exception.code, code, text)
        for word in words:
            self.assertIn(word, text)
        self.assertLessEqual(len(text.splitlines()), 5, text)
        self.assertEqual([path for path in self.folder.rglob("*") if path.is_file()], [])
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, equal_nan=True)


def points(features=6, classes=3):
    return torch.randn(SAMPLES, features), torch.randint(classes, (SAMPLES,))


class Around(torch.nn.Module):
    """Two dense layers around a part under test, which is a module or a function of this model and a tensor."""

    def __init__(self, middle, width=6):
        super().__init__()
        self.first, self.middle, self.last = torch.nn.Linear(6, width), middle, torch.nn.Linear(width, 3)

    def forward(self, x):
        hidden = self.first(x)
        is_module = isinstance(self.middle, torch.nn.Module)
        return self.last(self.middle(hidden) if is_module else self.middle(self, hidden))
