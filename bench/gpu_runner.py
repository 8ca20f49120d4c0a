"""Runs the commands of gpu_check.py within a budget of time, and keeps each row's output in a folder of its own."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Verdict = tuple[str, str]

HERE = Path(__file__).resolve().parent
BATON, AGENT = str(HERE / "bin/baton"), str(HERE / "bin/baton-agent")


def verdict(holds: bool, detail: str) -> Verdict:
    return "pass" if holds else "FAIL", detail


def summary_of(run: Path) -> Json:
    summary: Json = json.loads((run / "summary.json").read_text())
    return summary


def end_group(process: subprocess.Popen[bytes]) -> None:
    """With its children, which would otherwise use the GPU while later rows are timed."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Runner:
    """For one row. `end` is the time.monotonic() at which the budget is spent."""

    def __init__(self, folder: Path, scratch: Path, end: float) -> None:
        self.folder, self.scratch, self.end = folder, scratch, end
        self.environment = dict(os.environ)
        folder.mkdir(exist_ok=True)

    def seconds_left(self) -> float:
        if (left := self.end - time.monotonic()) <= 0:
            raise subprocess.TimeoutExpired("the check", 0)
        return left

    def record_timelines(self) -> None:
        """From now on, each process that uses the GPU leaves the times of its kernels in the folder."""
        self.environment |= {"CUDA_INJECTION64_PATH": str(HERE / "timeline.so"), "BATON_GPU_TIMELINE": str(self.folder)}

    def call(self, *command: str) -> list[str]:
        """The lines that the command prints, on either stream."""
        limit_s = self.seconds_left()
        with (self.folder / "output.log").open("a+", errors="replace") as log:
            print("$", shlex.join(command), file=log, flush=True)
            start = log.tell()
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.scratch, env=self.environment, start_new_session=True
            )
            try:
                status = process.wait(limit_s)
            finally:
                end_group(process)
            log.seek(start)
            lines = log.read().splitlines()
        if status != 0:
            telling = [line for line in lines if "WRONG" in line or "error" in line.lower()] or lines[-1:]
            raise RuntimeError("; ".join([f"exit status {status}", *telling[:3]]))
        return lines

    def run(self, file: Path, *settings: str, recoveries: int = 0) -> Path:
        """Trains, and returns the run's folder."""
        run = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
        assignments = [f"--set={setting}" for setting in settings]
        self.call(BATON, "run", str(file), f"--out={run}", "--metrics=127.0.0.1:0", *assignments)
        # When a GPU fails, its stage moves to the CPU, whose weights would then pass every comparison.
        if (found := summary_of(run)["recoveries"]) != recoveries:
            raise RuntimeError(f"the run recovered {found} times instead of {recoveries}")
        return run
