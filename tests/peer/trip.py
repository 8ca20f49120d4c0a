"""One trip of a PyTorch module through Baton's binaries and back."""

import contextlib
import io
import json
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file, save_file

BATON = Path(__file__).resolve().parents[2] / "build/bin/baton"
warnings.filterwarnings("ignore")
logging.disable(logging.WARNING)
onnxruntime.set_default_logger_severity(3)

# Keyword arguments of torch.onnx.export. The first two keep every parameter.
EXPORTERS = {
    "dynamo": {"optimize": False},
    "legacy": {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False},
    "dynamo-default": {},
    "legacy-default": {"dynamo": False},
}


def distance(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    return float(np.abs(actual - expected).max())


class Trip:
    def __init__(self, fields):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        self.fields = fields
        self.inputs = {name: value for name, value in fields.items() if name != "label"}
        for name, value in fields.items():
            np.save(self.folder / f"{name}.npy", value.numpy())

    def baton(self, *arguments):
        result = subprocess.run([BATON, *arguments], cwd=self.folder, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return result

    def export(self, model, exporter, batch):
        """The batch size is baked in, as it is by default."""
        example = tuple(value[:batch] for value in self.inputs.values())
        state = {name: value.clone() for name, value in model.state_dict().items()}
        with contextlib.redirect_stdout(io.StringIO()):
            path = self.folder / "model.onnx"
            torch.onnx.export(model.eval(), example, path, input_names=list(self.inputs), **EXPORTERS[exporter])
        # Tracing in training mode moves the running statistics, and the file holds the moved ones.
        if exporter != "legacy":
            model.load_state_dict(state)

    def train(self, model, train, agents, *flags):
        """Returns the warnings and each step's loss."""
        experiment = {
            "data": {"train": {"arrays": {name: f"{name}.npy" for name in self.fields}}},
            "models": {"net": model},
            "train": train,
            "devices": {"agent": {"count": agents, "threads": 1}},
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        # Left to itself, the planner would give a small model to one agent.
        stages = json.loads(self.baton("plan", "e.yaml", "--json").stdout)["equal_split"]["stages"]
        assert len(stages) == agents
        placement = json.dumps([{"device": stage["device"], "until": stage["until"]} for stage in stages])
        words = ["--out=run", "--metrics=127.0.0.1:0", f"--set=placement={placement}", *flags]
        said = self.baton("run", "e.yaml", *words).stderr
        return said, [json.loads(line)["loss"] for line in (self.folder / "run/metrics.jsonl").read_text().splitlines()]

    def weights(self):
        return load_file(self.folder / "run/net.safetensors")

    def predict(self, source, rows):
        save_file({name: value[:rows].clone() for name, value in self.inputs.items()}, self.folder / "in.safetensors")
        self.baton("predict", source, "--input", "in.safetensors", "--output", "out.npy")
        return np.load(self.folder / "out.npy")

    def export_distance(self, batches):
        """Between `baton predict` and the export in ONNX Runtime."""
        self.baton("export", "run", "--output", "out.onnx")
        onnx.checker.check_model(self.folder / "out.onnx", full_check=True)
        session = onnxruntime.InferenceSession(self.folder / "out.onnx")

        def run(rows):
            return session.run(None, {x.name: self.inputs[x.name][:rows].numpy() for x in session.get_inputs()})[0]

        return max(distance(run(rows), self.predict("run", rows)) for rows in batches)


def report(columns, cases, measure):
    """Prints a row for each case. `columns` maps each heading to its limit, and `measure` gives the figures."""
    print("| case |", " | ".join(columns), "| result |\n|" + " --- |" * (len(columns) + 2))
    failures = 0
    for case in cases:
        try:
            figures = measure(*case)
            good = all(x is None or x <= limit for x, limit in zip(figures, columns.values(), strict=True))
            cells = [*("" if x is None else f"{x:.1e}" for x in figures), "ok" if good else "FAILED"]
        except (RuntimeError, AssertionError) as failure:
            good, cells = False, [f"FAILED: {failure}"]
        print("|", ", ".join(map(str, case)), "|", " | ".join(cells), "|", flush=True)
        failures += not good
    sys.exit(1 if failures else 0)
