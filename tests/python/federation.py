"""Clients with a few samples each and a linear model, and their training written out in NumPy."""

import json
import struct

import numpy as np
from support import Workbench

SIZES = [4, 8, 12, 8, 16]
BATCH, RATE, ROUNDS = 4, 0.3, 5
DTYPES = {"F32": "<f4", "I64": "<i8"}


def read_tensors(file):
    raw = file.read_bytes()
    start = 8 + struct.unpack("<Q", raw[:8])[0]
    entries = {name: entry for name, entry in json.loads(raw[8:start]).items() if name != "__metadata__"}
    return {
        name: np.frombuffer(raw[start:][slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in entries.items()
    }


def write_tensors(file, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + 4 * values.size]}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def as_matrix(weights):
    """The bias is the last column."""
    return np.column_stack([weights["fc.weight"], weights["fc.bias"]]).astype(np.float64)


def with_ones(inputs):
    return np.column_stack([inputs, np.ones(len(inputs))])


def gradient(weights, inputs, labels):
    odds = np.exp(with_ones(inputs) @ weights.T)
    errors = odds / odds.sum(1, keepdims=True) - np.eye(len(weights))[labels]
    return errors.T @ with_ones(inputs) / len(labels)


class Federation(Workbench):
    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(1)
        self.first = rng.normal(0, 0.5, (3, 5)).astype(np.float32).astype(np.float64)
        write_tensors(self.folder / "first.safetensors", {"fc.weight": self.first[:, :4], "fc.bias": self.first[:, 4]})
        self.data = []
        for index, size in enumerate(SIZES):
            self.data.append((rng.normal(index / 3, 1, (size, 4)).astype(np.float32), rng.integers(0, 3, size)))
            self.save(index, *self.data[-1])
        source = {"arrays": {"input": "x-{index}.npy", "label": "y-{index}.npy"}}
        self.experiment = {
            "seed": 1,
            "data": {"device": "c", "train": source, "test": source},
            "models": {
                "net": {"layers": [{"type": "dense", "units": 3, "name": "fc"}], "weights": "first.safetensors"}
            },
            "train": {"batch_size": BATCH, "shuffle": False, "optimizer": {"type": "sgd", "lr": RATE}},
            "devices": {"c": {"count": len(SIZES), "threads": 1}},
            "clients": {"scheme": "fedavg", "rounds": ROUNDS},
        }
        (self.folder / "e.yaml").write_text(json.dumps(self.experiment))

    def save(self, index, inputs, labels):
        np.save(self.folder / f"x-{index}.npy", inputs)
        np.save(self.folder / f"y-{index}.npy", labels)

    def federate(self, out, *words, status=0, **keys):
        sets = [f"--set=clients.{key}={json.dumps(value)}" for key, value in keys.items()]
        return self.train(out, *sets, *words, status=status)

    def rounds(self, out):
        """The numbers of each round's clients."""
        lines = [line for line in self.lines(f"{out}/events.jsonl") if line["event"] == "round"]
        return [[int(name.removeprefix("c-")) for name in line["clients"]] for line in lines]

    def turn(self, client, start, epochs=1, correction=lambda weights: 0, rate=RATE):
        weights, (inputs, labels) = start, self.data[client]
        for at in [*range(0, len(labels), BATCH)] * epochs:
            batch = inputs[at : at + BATCH], labels[at : at + BATCH]
            weights = weights - rate * (gradient(weights, *batch) + correction(weights))
        return weights

    def mean(self, clients, uploads):
        return np.average(uploads, axis=0, weights=[SIZES[client] for client in clients])

    def expect_weights(self, out, expected):
        np.testing.assert_allclose(as_matrix(read_tensors(self.folder / out / "net.safetensors")), expected, atol=2e-5)
