"""Checks a GPU from within the bundle that scripts/gpu-check packs, and prints one table. It needs only PyTorch."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
BATON, AGENT = str(HERE / "bin/baton"), str(HERE / "bin/baton-agent")
# About a second of a large GPU at batch 64, and of a core.
GPU_STEPS = {"mlp": 2000, "cnn": 1000, "resnet20": 300, "mobilenetv2": 100, "vit": 200}
CPU_STEPS = {"mlp": 300, "cnn": 60, "resnet20": 12, "mobilenetv2": 5, "vit": 8}
# Of Baton's speed to that of eager PyTorch, by batch size.
TARGETS = {64: 1.5, 1024: 1.0}
BUDGET_S = 450
ROUNDING = 1e-3

Json = dict[str, Any]
Verdict = tuple[str, str]


def weights_of(run: Path) -> np.ndarray:
    content = (run / "net.safetensors").read_bytes()
    return np.frombuffer(content, np.float32, offset=8 + int.from_bytes(content[:8], "little"))


def find_nvidias_libraries() -> None:
    """PyTorch from pip brings cuDNN and cuBLAS in folders of its own."""
    folders = [str(folder) for place in sys.path if place for folder in Path(place).glob("nvidia/*/lib")]
    folders += [str(folder) for place in sys.path if place for folder in Path(place).glob("torch/lib")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


def verdict(holds: bool, detail: str) -> Verdict:
    return "pass" if holds else "FAIL", detail


class Checks:
    def __init__(self, backend: str, scratch: Path) -> None:
        self.backend, self.scratch = backend, scratch
        self.has_gpu = backend.startswith("cuda")
        self.end = time.monotonic() + BUDGET_S
        self.runs: dict[str, Path] = {}
        self.speeds: dict[tuple[str, int], float] = {}
        rng = np.random.default_rng(1)
        labels = rng.integers(0, 10, 8192)
        pictures = rng.normal(size=(10, 1, 28, 28))[labels] + rng.normal(size=(len(labels), 1, 28, 28))
        np.save(scratch / "input.npy", pictures.astype(np.float32))
        np.save(scratch / "label.npy", labels)

    def call(self, *command: str, limit_s: float = 60) -> str:
        limit = min(limit_s, self.end - time.monotonic())
        done = subprocess.run(command, capture_output=True, text=True, timeout=max(limit, 0), cwd=self.scratch)
        if done.returncode != 0:
            lines = (done.stdout + done.stderr).splitlines()
            telling = [line for line in lines if "WRONG" in line or "error" in line.lower()] or lines[-1:]
            raise RuntimeError("; ".join(telling[:3]))
        return done.stdout

    def train(self, model: str, steps: int, batch: int, owner: str | None = None, **more: Any) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        arrays = {field: str(self.scratch / f"{field}.npy") for field in ("input", "label")}
        experiment = {
            "data": {"train": {"arrays": arrays}} | ({"device": owner} if owner else {}),
            "models": {"net": {"layers": json.loads((HERE / "models.json").read_text())[model]}},
            "train": {"steps": steps, "batch_size": batch, "optimizer": {"type": "sgd", "lr": 0.002, "momentum": 0.9}},
        }
        (folder / "e.yaml").write_text(json.dumps(experiment | more))
        self.call(BATON, "run", str(folder / "e.yaml"), f"--out={folder}/run", "--metrics=127.0.0.1:0")
        return folder / "run"

    def split(self, backend: str, **more: Any) -> Path:
        devices = {"cpu": {"backend": "eigen"}, "gpu": {"backend": backend}}
        placement = [{"device": "cpu", "until": "1"}, {"device": "gpu"}]
        return self.train("cnn", 20, 64, devices=devices, placement=placement, **more)

    def beside_the_cpu(self, run: Path) -> Verdict:
        if "cpu" not in self.runs:
            self.runs["cpu"] = self.split("eigen")
        difference = np.abs(weights_of(run) - weights_of(self.runs["cpu"])).max()
        return verdict(difference < ROUNDING, f"the weights are within {difference:.1e} of the CPU's")

    def operator_cases(self, backend: str) -> Verdict:
        lines = self.call(AGENT, "selftest", "--backend", backend).splitlines()
        return "pass", "; ".join(line[13:] for line in lines if line.startswith(("back end", "kernels")))

    def sanitized(self) -> Verdict:
        tool = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
        if not tool or not self.has_gpu:
            return "skipped", "it needs a GPU and compute-sanitizer"
        output = self.call(tool, "--error-exitcode=1", AGENT, "selftest", "--backend", self.backend, limit_s=150)
        return "pass", output.splitlines()[-1]

    def mixed(self) -> Verdict:
        self.runs["mixed"] = self.split(self.backend)
        return self.beside_the_cpu(self.runs["mixed"])

    def repeated(self) -> Verdict:
        first = self.runs.get("mixed") or self.split(self.backend)
        return verdict(weights_of(first).tobytes() == weights_of(self.split(self.backend)).tobytes(), "")

    def killed(self) -> Verdict:
        run = self.split(self.backend, faults=[{"at_step": 12, "kill": "gpu"}], recovery={"checkpoint_every": 5})
        if json.loads((run / "summary.json").read_text())["recoveries"] != 1:
            return "FAIL", "there was no recovery"
        return self.beside_the_cpu(run)

    def speed(self, model: str, batch: int, compiled: bool) -> Verdict:
        steps = max(5, (GPU_STEPS if self.has_gpu else CPU_STEPS)[model] // (1 if batch == 64 else 4))
        if (model, batch) not in self.speeds:
            run = self.train(model, steps, batch, "gpu", devices={"gpu": {"backend": self.backend}})
            self.speeds[model, batch] = json.loads((run / "summary.json").read_text())["samples_per_s"]
        words = [model, str(batch), str(steps), self.backend, "compiled" if compiled else "eager"]
        ours, theirs = self.speeds[model, batch], float(self.call(sys.executable, str(HERE / "gpu_peer.py"), *words))
        is_missed = self.has_gpu and not compiled and ours / theirs < TARGETS[batch]
        return "slow" if is_missed else "timed", f"{ours:,.0f} samples/s beside {theirs:,.0f}: {ours / theirs:.2f}"

    def row(self, name: str, check: Callable[[], Verdict]) -> Verdict:
        print(name, file=sys.stderr, flush=True)
        try:
            return check()
        except subprocess.TimeoutExpired:
            return "no time", ""
        except (RuntimeError, OSError, ValueError) as failure:
            return "FAIL", str(failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda", choices=["cuda", "cuda-tf32", "eigen", "onednn"])
    backend = parser.parse_args().backend
    find_nvidias_libraries()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(backend, Path(scratch))
        backends = ["cuda", "cuda-tf32", "cuda-bf16"] if checks.has_gpu else [backend]
        needed: dict[str, Callable[[], Verdict]] = {
            f"operator cases, {name}": partial(checks.operator_cases, name) for name in backends
        }
        needed |= {
            "a CPU and GPU split": checks.mixed,
            "two runs give the same bits": checks.repeated,
            "the GPU's agent is killed": checks.killed,
            "operator cases under compute-sanitizer": checks.sanitized,
        }
        rows = {name: checks.row(name, check) for name, check in needed.items()}
        # Compiling is slow, so it gets the time that is left.
        for compiled in (False, True):
            for batch in TARGETS if checks.has_gpu else [64]:
                for model in GPU_STEPS:
                    name = f"{model}, batch {batch}, beside PyTorch {'compiled' if compiled else 'eager'}"
                    rows[name] = checks.row(name, partial(checks.speed, model, batch, compiled))
    print(f"\n| check, with {backend} | result | detail |\n| --- | --- | --- |")
    for name, (result, detail) in rows.items():
        print(f"| {name} | {result} | {detail} |")
    sys.exit(any(result == "FAIL" or (result == "no time" and name in needed) for name, (result, _) in rows.items()))


if __name__ == "__main__":
    main()
