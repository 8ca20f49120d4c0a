"""A CNN, a transformer and an LSTM on pictures that are cropped at random, for the tests that compare processors."""

import json
import random
import struct

SCORES = {"type": "dense", "units": 4}
ROWS = {"type": "reshape", "shape": [12, 36]}
CUT = {"type": "tanh", "name": "cut"}
MODELS = {
    "cnn": [
        {"type": "conv", "filters": 16, "kernel": 5, "padding": 2},
        "batch_norm",
        "silu",
        {"type": "conv", "filters": 16, "kernel": 3, "padding": 1},
        "relu",
        {"type": "conv", "filters": 16, "kernel": 3, "padding": 1, "groups": 16},
        {"type": "conv", "filters": 20, "kernel": 3, "stride": 2},
        CUT,
        "flatten",
        "dropout",
        SCORES,
    ],
    "transformer": [
        ROWS,
        "position_embedding",
        {"type": "transformer", "heads": 2, "hidden": 300, "activation": "gelu", "causal": True},
        CUT,
        # Only the last token is computed from the attention on, on both sides of the cut.
        {"type": "dense", "units": 20},
        {"type": "select", "index": -1},
        SCORES,
    ],
    "lstm": [ROWS, {"type": "lstm", "units": 21}, {"type": "gru", "units": 9, "last": True}, CUT, SCORES],
}


def write_npy(path, descr, shape, content):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", 118) + header.encode() + content)


def write_experiment(folder, model, precision):
    """To e.yaml. The device `phone` prepares the pictures and has all but the last layers."""
    rng = random.Random(1)
    write_npy(folder / "x.npy", "|u1", (32, 3, 12, 12), rng.randbytes(32 * 3 * 12 * 12))
    write_npy(folder / "y.npy", "<i8", (32,), struct.pack("<32q", *(i % 4 for i in range(32))))
    experiment = {
        "seed": 2,
        "data": {
            "train": {"arrays": {"input": "x.npy", "label": "y.npy"}},
            "transforms": [
                {"type": "random_crop", "size": 12, "scale": [0.4, 1]},
                {"type": "normalize", "mean": 0.4, "std": 0.3},
            ],
        },
        "models": {"net": {"layers": MODELS[model]}},
        "train": {
            "steps": 6,
            "batch_size": 16,
            "micro_batches": 4,
            "precision": precision,
            "optimizer": {"type": "adamw", "lr": 0.01},
            "lr_schedule": "cosine",
        },
        "devices": {"phone": {"threads": 2}, "server": {"threads": 1}},
        "placement": [{"device": "phone", "until": "cut"}, {"device": "server"}],
        "recovery": {"checkpoint_every": 2},
    }
    (folder / "e.yaml").write_text(json.dumps(experiment))


def weights_of(run):
    content = (run / "net.safetensors").read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]
