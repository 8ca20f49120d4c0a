"""A run whose orchestrator and agents a script starts, stops and watches."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ORCHESTRATOR = "orchestrator"


def experiment_file(config: str | Path) -> Path:
    """A config that is no path names a file in configs/."""
    return config if isinstance(config, Path) else ROOT / f"configs/{config}.yaml"


class Log:
    """Follows a file of JSON lines, and notes when it first saw each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self.lines: list[dict[str, Any]] = []

    def read(self) -> list[dict[str, Any]]:
        if self.path.exists():
            with self.path.open("rb") as file:
                file.seek(self.offset)
                text = file.read().rpartition(b"\n")[0]
            self.offset += len(text) + 1 if text else 0
            self.lines += [json.loads(line) | {"seen_s": time.monotonic()} for line in text.splitlines()]
        return self.lines


class Cluster:
    def __init__(self, folder: Path, config: str | Path, agents: list[str], settings: list[str]) -> None:
        self.folder = folder
        self.out = folder / "run"
        self.agents = agents
        devices = json.dumps({name: {"launch": "join", "threads": 1} for name in agents})
        self.run = ["run", str(experiment_file(config)), f"--out={self.out}", "--resume"]
        self.run += ["--metrics=127.0.0.1:0", *(f"--set={s}" for s in [f"devices={devices}", *settings])]
        self.prefixes: dict[str, list[str]] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.events = Log(self.out / "events.jsonl")
        folder.mkdir(exist_ok=True)

    def start(self, name: str) -> None:
        command = [str(ROOT / "build/bin/baton"), *self.run]
        if name != ORCHESTRATOR:
            self.wait(lambda: (self.out / "join-token").exists())
            command = [str(ROOT / "build/bin/baton-agent"), f"--join=@{self.out}/join-token", f"--name={name}"]
            command.append(f"--state={self.folder / name}")
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen([*self.prefixes.get(name, []), *command], stdout=log, stderr=log)

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait()

    def is_going(self) -> bool:
        return self.processes[ORCHESTRATOR].poll() is None

    def wait(self, condition: Callable[[], bool], timeout_s: float = 120) -> None:
        """Returns early if the run ends."""
        deadline = time.monotonic() + timeout_s
        while not condition() and self.is_going():
            if time.monotonic() > deadline:
                raise TimeoutError((self.folder / f"{ORCHESTRATOR}.log").read_text()[-3000:])
            time.sleep(0.01)

    def count(self, event: str) -> int:
        return sum(line["event"] == event for line in self.events.read())

    def summary(self) -> dict[str, Any]:
        self.processes[ORCHESTRATOR].wait()
        summary: dict[str, Any] = json.loads((self.out / "summary.json").read_text())
        return summary

    def __enter__(self) -> "Cluster":
        for name in [ORCHESTRATOR, *self.agents]:
            self.start(name)
        return self

    def __exit__(self, *_: object) -> None:
        for name in self.processes:
            self.kill(name)
