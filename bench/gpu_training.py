"""The rows of gpu_check.py that compare a few steps of training on the GPU with the same on a CPU."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gpu_runner import Json, Runner, Verdict, summary_of, verdict

Weights = dict[str, np.ndarray]

LEARNING_RATE = 0.002
# The first steps are launched kernel by kernel, and the last ones as a graph.
COMPARED_STEPS = 8
# A batch of under 256 KiB is not sent ahead of its step.
BATCH_SENT_AHEAD = 128
# The largest error of a tensor, as a share of how far training moved that tensor. Rounding alone gives up
# to 0.002 between two CPU back ends, since it switches a few ReLUs. TF32 keeps only 10 bits of each factor.
TOLERANCES = {"cuda-tf32": 0.03}
FLOAT32_TOLERANCE = 0.01
# A GPU stores more in bf16 than a CPU does. That moves a small gradient by this much, and a wrong one by more.
BF16_TOLERANCE = 0.25
# Mistakes that --plant makes on the tested side of a comparison, to show that the comparison notices them.
PLANTS: dict[str, Json] = {"rate": {"rate": 1.05 * LEARNING_RATE}, "bias": {"frozen": ["scores.bias"]}}


def conv(filters: int, kernel: int, **more: int) -> Json:
    return {"type": "conv", "filters": filters, "kernel": kernel, "padding": kernel // 2, "bias": False, **more}


# The models whose training is compared with the CPU's. They are shallow, because a deep one magnifies rounding
# until it hides a mistake. No bias comes before a batch normalisation, where its gradient would be only rounding.
SCORES = {"type": "dense", "units": 10, "name": "scores"}
POOL = {"type": "max_pool", "kernel": 2}
RESIDUAL = {"type": "residual", "layers": [conv(16, 3), "batch_norm", "relu", conv(16, 3), "batch_norm"]}
COMPARED_MODELS: dict[str, list[Json | str]] = {
    "convolution": [
        *(conv(16, 3, bias=True), "relu", POOL),
        *(conv(32, 3, bias=True), "relu", POOL),
        *("flatten", {"type": "dense", "units": 64}, "relu", SCORES),
    ],
    "batch-norm": [
        *(conv(16, 3), "batch_norm", "relu", RESIDUAL, "relu"),
        *(conv(32, 3, stride=2), "batch_norm", "relu", "global_avg_pool", SCORES),
    ],
    "depthwise": [
        # With a ReLU here, the next normalisation would cancel this one's scale, which then would not train.
        *(conv(16, 3), "batch_norm", "silu"),
        *(conv(16, 3, groups=16), "batch_norm", "relu6"),
        *(conv(48, 1), "batch_norm", "relu6"),
        *(conv(48, 3, groups=48, stride=2), "batch_norm", "relu6", "flatten", SCORES),
    ],
    "attention": [
        *({"type": "conv", "filters": 64, "kernel": 4, "stride": 4}, "tokens", "position_embedding"),
        {"type": "transformer", "heads": 4, "hidden": 128, "activation": "gelu", "norm_first": True, "dropout": 0.1},
        *("layer_norm", "mean", SCORES),
    ],
}


def weights_of(run: Path) -> Weights:
    content = (run / "net.safetensors").read_bytes()
    body = 8 + int.from_bytes(content[:8], "little")
    return {
        name: np.frombuffer(content[body:][slice(*entry["data_offsets"])], np.float32)
        for name, entry in json.loads(content[8:body]).items()
        if entry.get("dtype") == "F32"
    }


def relative_errors(actual: Weights, expected: Weights, start: Weights) -> dict[str, float]:
    """Each tensor's distance from the expected one, over the distance that the expected one moved in training."""
    errors = {}
    for name, tensor in expected.items():
        error, move = (np.linalg.norm(other[name].astype(np.float64) - tensor) for other in (actual, start))
        errors[name] = float(error / move) if move > 0 and np.isfinite(error) else np.inf
    return errors


def write_data(scratch: Path) -> None:
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 10, 1024)
    pictures = rng.normal(size=(10, 1, 28, 28))[labels] + rng.normal(size=(len(labels), 1, 28, 28))
    np.save(scratch / "input.npy", pictures.astype(np.float32))
    np.save(scratch / "label.npy", labels)


class Training:
    """One model, in one row. The device named `gpu` has the back end under test."""

    def __init__(self, runner: Runner, model: str, backend: str, plant: Json) -> None:
        self.runner, self.model, self.backend, self.plant = runner, model, backend, plant

    def train(
        self,
        sections: Json,
        training: Json,
        rate: float = LEARNING_RATE,
        frozen: list[str] | None = None,
    ) -> Weights:
        arrays = {field: str(self.runner.scratch / f"{field}.npy") for field in ("input", "label")}
        optimizer = {"type": "sgd", "lr": rate, "momentum": 0.9}
        experiment = sections | {
            "data": {"train": {"arrays": arrays}} | sections.get("data", {}),
            "models": {"net": {"layers": COMPARED_MODELS[self.model], "frozen": frozen or False}},
            "train": {"steps": COMPARED_STEPS, "batch_size": 64, "optimizer": optimizer} | training,
        }
        file = Path(tempfile.mkdtemp(dir=self.runner.scratch)) / "experiment.yaml"
        file.write_text(json.dumps(experiment))
        faults = len(sections.get("faults", []))
        run = self.runner.run(file, recoveries=faults)
        if faults == 0 and summary_of(run)["stages"][-1]["device"] != "gpu":
            raise RuntimeError("the stage did not stay on the GPU")
        return weights_of(run)

    def alone_on(self, backend: str) -> Json:
        return {"data": {"device": "gpu"}, "devices": {"gpu": {"backend": backend}}}

    def split_with(self, backend: str) -> Json:
        """The first layer is on a CPU."""
        devices = {"cpu": {"backend": "cpu"}, "gpu": {"backend": backend}}
        return {"devices": devices, "placement": [{"device": "cpu", "until": "0"}, {"device": "gpu"}]}

    def initial_weights(self) -> Weights:
        # At a rate of zero only the statistics of batch normalisation move, and their start is known.
        weights = self.train(self.alone_on("cpu"), {"steps": 1}, rate=0)
        for name, tensor in weights.items():
            if name.endswith(("running_mean", "running_var")):
                weights[name] = np.full_like(tensor, name.endswith("running_var"))
        return weights

    def beside_the_cpu(self, sections: Json, **training: Any) -> Verdict:
        actual = self.train(sections, training, **self.plant)
        errors = relative_errors(actual, self.train(self.alone_on("cpu"), training), self.initial_weights())
        (self.runner.folder / "errors.json").write_text(json.dumps(errors, indent=1))
        worst = max(errors, key=errors.__getitem__)
        tolerance = BF16_TOLERANCE if "precision" in training else TOLERANCES.get(self.backend, FLOAT32_TOLERANCE)
        return verdict(
            errors[worst] <= tolerance,
            f"the worst of {len(errors)} tensors, {worst}, is off by {errors[worst]:.1e} of its move",
        )

    def split(self) -> Verdict:
        return self.beside_the_cpu(self.split_with(self.backend), micro_batches=4)

    def alone(self) -> Verdict:
        return self.beside_the_cpu(self.alone_on(self.backend), micro_batches=1, batch_size=BATCH_SENT_AHEAD)

    def in_bf16(self) -> Verdict:
        return self.beside_the_cpu(self.alone_on(self.backend), micro_batches=1, precision="bf16")

    def killed(self) -> Verdict:
        faults = {"faults": [{"at_step": 5, "kill": "gpu"}], "recovery": {"checkpoint_every": 2}}
        return self.beside_the_cpu(self.split_with(self.backend) | faults, micro_batches=2)

    def repeated(self) -> Verdict:
        training = {"steps": 10 * COMPARED_STEPS, "batch_size": BATCH_SENT_AHEAD}
        first, second = (self.train(self.alone_on(self.backend), training) for _ in range(2))
        differing = [name for name in first if first[name].tobytes() != second[name].tobytes()]
        return verdict(not differing, f"{len(differing)} of {len(first)} tensors differ between two runs")
