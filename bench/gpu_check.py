"""Checks a GPU from within the bundle that scripts/gpu-check packs, and prints a table, each row as it ends.

It needs NumPy. The rows that compare speeds need PyTorch, and some of them timm, transformers, PEFT and onnx.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from gpu_runner import AGENT, HERE, Json, Runner, Verdict
from gpu_speeds import TIMINGS, Timing
from gpu_training import COMPARED_MODELS, PLANTS, Training, write_data

Check = Callable[[Runner], Verdict]
FAULTS = (RuntimeError, OSError, ValueError)


def find_nvidias_libraries() -> None:
    """PyTorch from pip brings cuDNN and cuBLAS in folders of its own."""
    folders = [str(folder) for place in sys.path if place for folder in Path(place).glob("nvidia/*/lib")]
    folders += [str(folder) for place in sys.path if place for folder in Path(place).glob("torch/lib")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


def operator_cases(backend: str, runner: Runner) -> Verdict:
    lines = runner.call(AGENT, "selftest", "--backend", backend)
    return "pass", "; ".join(line[13:] for line in lines if line.startswith(("back end", "kernels", "notice")))


def sanitized(backend: str, runner: Runner) -> Verdict:
    tool = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
    if not tool or not backend.startswith("cuda"):
        return "skipped", "it needs a GPU and compute-sanitizer"
    # NVIDIA's libraries probe the driver with calls that may fail, and Baton checks its own calls.
    lines = runner.call(tool, "--error-exitcode=1", "--report-api-errors=no", AGENT, "selftest", "--backend", backend)
    return "pass", lines[-1].strip("= ")


def language_models(backend: str, runner: Runner) -> Verdict:
    if backend != "cuda":
        return "skipped", "it is for the back end cuda"
    runner.environment["BATON_BIN"] = str(HERE / "bin")
    if "BATON_SIMULATED_GPU" not in os.environ:
        runner.environment["BATON_REAL_GPU"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    lines = runner.call(sys.executable, str(HERE / "tests/python/language_gpu_test.py"))
    return "pass", next(line for line in lines if line.startswith("Ran "))


def described(backend: str, runner: Runner) -> Verdict:
    if not backend.startswith("cuda") or "BATON_SIMULATED_GPU" in os.environ:
        return "skipped", "it needs a GPU"
    runner.call(sys.executable, str(HERE / "gpu_properties.py"), str(runner.folder / "cudnn-device.json"))
    return "saved", "cudnn-device.json"


def checks_of(backend: str, plant: Json) -> dict[str, Check]:
    """The rows that time nothing."""

    def training(method: Callable[[Training], Verdict], model: str) -> Check:
        return lambda runner: method(Training(runner, model, backend, plant))

    backends = ["cuda", "cuda-tf32", "cuda-bf16"] if backend.startswith("cuda") else [backend]
    checks: dict[str, Check] = {f"cases-{name}": partial(operator_cases, name) for name in backends}
    kinds = {"training": Training.split, "alone": Training.alone, "bf16": Training.in_bf16, "repeat": Training.repeated}
    for kind, method in kinds.items():
        checks |= {f"{kind}-{model}": training(method, model) for model in COMPARED_MODELS}
    checks["kill"] = training(Training.killed, "batch-norm")
    others = {"language": language_models, "properties": described, "sanitizer": sanitized}
    return checks | {name: partial(check, backend) for name, check in others.items()}


class Table:
    def __init__(self, logs: Path) -> None:
        self.file, self.lock, self.has_failed = logs / "table.md", threading.Lock(), False

    def show(self, line: str) -> None:
        with self.lock, self.file.open("a") as table:
            print(line, flush=True)
            print(line, file=table)

    def add(self, name: str, check: Callable[[], Verdict]) -> None:
        start = time.monotonic()
        try:
            result, detail = check()
        except subprocess.TimeoutExpired:
            result, detail = "no time", ""
        except FAULTS as failure:
            result, detail = "FAIL", str(failure)
        self.show(f"| {name} | {result} | {time.monotonic() - start:.0f} | {detail} |")
        if result == "FAIL" or (result == "no time" and not name.startswith("speed")):
            self.has_failed = True


def quietly(step: Callable[[], object]) -> None:
    """For work ahead of a timing, whose row will meet the same fault."""
    with suppress(subprocess.TimeoutExpired, *FAULTS):
        step()


def run_rows(table: Table, checks: dict[str, Callable[[], Verdict]], timings: dict[str, Timing]) -> None:
    # The first row fills the cache of compiled kernels for the others.
    for name in list(checks)[:1]:
        table.add(name, checks.pop(name))
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        list(pool.map(table.add, checks, checks.values()))
        list(pool.map(quietly, [timing.warm_up for timing in timings.values()]))
    for timing in timings.values():
        quietly(partial(timing.from_peer, "first_loss"))
    for name, timing in timings.items():
        table.add(name, timing.measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda", choices=["cuda", "cuda-tf32", "cpu", "eigen", "onednn"])
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="GLOB", help="the rows to run (default: all)")
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs"), help="the folder that keeps all output")
    parser.add_argument("--budget", type=float, default=540, metavar="SECONDS", help="the time for all rows")
    parser.add_argument("--plant", choices=PLANTS, help="make a mistake, so that the training rows must fail")
    options = parser.parse_args()
    checks = checks_of(options.backend, PLANTS.get(options.plant, {}))
    speeds = {f"{kind}-{timed[0]}-{timed[1]}": timed for kind in ("profile", "speed") for timed in TIMINGS}
    for glob in options.rows:
        if not any(fnmatch(name, glob) for name in [*checks, *speeds]):
            parser.error(f"no row matches {glob}. The rows are: {' '.join([*checks, *speeds])}")
    chosen = [name for name in [*checks, *speeds] if any(fnmatch(name, glob) for glob in options.rows)]
    find_nvidias_libraries()
    logs = options.logs.resolve()
    logs.mkdir(parents=True, exist_ok=True)
    table = Table(logs)
    table.show(f"\n| check, with {options.backend} | result | seconds | detail |\n| --- | --- | --- | --- |")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_data(scratch)
        runners = {name: Runner(logs / name, scratch, time.monotonic() + options.budget) for name in chosen}
        timings = {
            name: stack.enter_context(
                closing(Timing(*speeds[name], options.backend, runners[name], name.startswith("profile")))
            )
            for name in chosen
            if name in speeds
        }
        rows = {name: partial(checks[name], runners[name]) for name in chosen if name in checks}
        profiles = {name: timings.pop(name).profile for name in chosen if name.startswith("profile")}
        run_rows(table, rows | profiles, timings)
    print(f"\nThe logs are in {logs}")
    sys.exit(table.has_failed)


if __name__ == "__main__":
    main()
