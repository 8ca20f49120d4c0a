"""The rows of gpu_check.py that time Baton beside PyTorch. The peers compile side by side, while other rows run."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from gpu_runner import HERE, Json, Runner, Verdict, end_group
from gpu_timeline import summary_of_timeline

SMALL_MODELS = ["mlp", "cnn", "resnet20", "mobilenetv2", "vit"]
REAL_SIZE_MODELS = ["resnet18", "mobilenetv3_small_100", "vit_tiny_patch16_224", "distilbert", "lstm"]
LANGUAGE_MODEL = "lora-360M"
TIMINGS = [(model, "float32") for model in SMALL_MODELS] + [
    (model, precision) for model in [*REAL_SIZE_MODELS, LANGUAGE_MODEL] for precision in ("float32", "bf16")
]
# Of Baton's speed to that of the faster of eager PyTorch and torch.compile.
SMALL_TARGET, LARGE_TARGET = 1.3, 0.9
# How far the first losses may be apart, where both start from the same weights.
LOSS_TOLERANCES = {"float32": 1e-3, "bf16": 2e-2}
# Steps are stamped when their reports arrive, which may be in bursts some 30 ms apart.
TIMED_S = 3.0
PROFILED_STEPS = 24
# Each process leaves one, named by its id.
TIMELINES = "[0-9]*.tsv"


def steps_of(run: Path) -> list[Json]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def steady_step_s(steps: list[Json]) -> float:
    # The first steps record and make the graph.
    timed = steps[len(steps) // 3 :]
    return float(timed[-1]["time_s"] - timed[0]["time_s"]) / (len(timed) - 1)


class Timing:
    """One model in one precision. Its peer starts at once, and with `is_alone` only writes the experiment."""

    def __init__(self, model: str, precision: str, backend: str, runner: Runner, is_alone: bool) -> None:
        self.model, self.precision, self.backend, self.runner = model, precision, backend, runner
        self.folder = runner.scratch / runner.folder.name
        self.folder.mkdir()
        command = [sys.executable, str(HERE / "gpu_peer.py"), model, precision, backend, str(self.folder)]
        command += ["--only-describe"] * is_alone
        # Each would otherwise start a compiler for every core.
        environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "4"}
        with (runner.folder / "peer.log").open("w") as log:
            self.peer = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
            )

    def close(self) -> None:
        end_group(self.peer)

    def from_peer(self, key: str) -> float:
        file = self.folder / "peer.json"
        while True:
            has_ended = self.peer.poll() is not None
            if file.exists() and key in (said := json.loads(file.read_text())):
                return float(said[key])
            if has_ended:
                raise RuntimeError(f"PyTorch ended with status {self.peer.returncode}: see peer.log")
            time.sleep(min(0.05, self.runner.seconds_left()))

    def train(self, steps: int) -> Path:
        devices = f"devices={{gpu: {{backend: {self.backend}}}}}"
        run = self.runner.run(self.folder / "e.yaml", f"train.steps={steps}", devices)
        # The logs are for reading, and these take gigabytes.
        shutil.rmtree(run / "checkpoints", ignore_errors=True)
        for weights in run.glob("*.safetensors"):
            weights.unlink()
        return run

    def profile(self) -> Verdict:
        """Leaves a timeline in the logs."""
        self.from_peer("batch_size")
        for earlier in self.runner.folder.glob(TIMELINES):
            earlier.unlink()
        self.runner.record_timelines()
        self.train(PROFILED_STEPS)
        timelines = list(self.runner.folder.glob(TIMELINES))
        if not timelines:
            return "skipped", "it needs a GPU and CUPTI"
        return "timed", summary_of_timeline(max(timelines, key=lambda file: file.stat().st_size))

    def warm_up(self) -> None:
        """Leaves Baton's compiled kernels in its cache."""
        self.from_peer("batch_size")
        self.train(1)

    def measure(self) -> Verdict:
        first_loss = self.from_peer("first_loss")
        assert self.peer.stdin is not None
        self.peer.stdin.write(b"\n")
        self.peer.stdin.flush()
        eager_s, compiled_s = self.from_peer("eager_s"), self.from_peer("compiled_s")
        self.close()
        best_s = min(eager_s, compiled_s)
        steps = steps_of(self.train(max(24, math.ceil(TIMED_S / best_s))))
        ours_s = steady_step_s(steps)
        detail = (
            f"{1000 * ours_s:.3g} ms a step; eager {1000 * eager_s:.3g}, compiled {1000 * compiled_s:.3g}: "
            f"{best_s / ours_s:.2f}"
        )
        if self.model in SMALL_MODELS:
            return "slow" if best_s / ours_s < SMALL_TARGET else "timed", detail
        if not math.isclose(steps[0]["loss"], first_loss, rel_tol=LOSS_TOLERANCES[self.precision]):
            return "FAIL", f"the first loss is {steps[0]['loss']}, and PyTorch's {first_loss}; {detail}"
        return "slow" if best_s / ours_s < LARGE_TARGET else "timed", detail
