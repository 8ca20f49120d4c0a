"""Prints how the rounds of many clients fare: while their agents keep restarting, and with a hundred local ones."""

import json
import subprocess
import time
from pathlib import Path
from statistics import median

from cluster import ROOT, Log
from runs import header, print_tables, row, start, train

CLIENTS = 60
RESTART_S = 0.3
WINDOW_S = 10
# So small that a round is nearly all coordination, which is what a restart could disturb.
SMALL = [
    "models.net.layers=[{type: avg_pool, kernel: 7}, flatten, {type: dense, units: 32, name: cut}, relu,"
    " {type: dense, units: 10}]",
    "placement=[{device: phone, until: cut}, {device: server}]",
    "data={root: /usr/share/datasets/fashion-mnist, train: {arrays: {input: t10k-images-idx3-ubyte.gz,"
    " label: t10k-labels-idx1-ubyte.gz}}}",
    "clients={scheme: splitfed_v1, average_every: 2}",
    "train={batch_size: 4, steps: 1000000}",
]


class Clients:
    """The agents of a run's clients, started by hand."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.agents = [self.start(index) for index in range(CLIENTS)]
        self.restarts = 0

    def start(self, index: int) -> subprocess.Popen[bytes]:
        state = self.out.parent / f"state-{index}"
        words = [f"--join=@{self.out}/join-token", f"--name=phone-{index}", f"--state={state}", "--threads=1"]
        return subprocess.Popen([ROOT / "build/bin/baton-agent", *words], stderr=subprocess.DEVNULL)

    def restart_next(self) -> None:
        index = self.restarts % CLIENTS
        self.agents[index].kill()
        self.agents[index].wait()
        self.agents[index] = self.start(index)
        self.restarts += 1

    def end(self) -> None:
        for agent in self.agents:
            agent.kill()
            agent.wait()


def count(events: Log, kind: str) -> int:
    return sum(line["event"] == kind for line in events.read())


def rounds_per_s(events: Log, clients: Clients, restarts: bool) -> float:
    first, begin = count(events, "round"), time.monotonic()
    for tick in range(1, int(WINDOW_S / RESTART_S) + 1):
        if restarts:
            clients.restart_next()
        time.sleep(max(0.0, begin + tick * RESTART_S - time.monotonic()))
    return (count(events, "round") - first) / (time.monotonic() - begin)


def restarts(scratch: Path) -> None:
    out = scratch / "run"
    devices = f"devices={{phone: {{count: {CLIENTS}, launch: join}}, server: {{threads: 1}}}}"
    process = start("splitfed-v1", [*SMALL, devices], out)
    while not (out / "join-token").exists() and process.poll() is None:
        time.sleep(0.05)
    clients, events = Clients(out), Log(out / "events.jsonl")
    try:
        while count(events, "round") < 5 and process.poll() is None:
            time.sleep(0.1)
        # Calm and disturbed windows take turns, so that a drift of the machine affects both alike.
        windows = [[rounds_per_s(events, clients, disturbed) for disturbed in (False, True)] for _ in range(3)]
    finally:
        process.kill()
        process.wait()
        clients.end()
    calm, disturbed = (median(rates) for rates in zip(*windows, strict=True))
    header("clients", "calm, rounds/s", f"a restart every {RESTART_S} s, rounds/s", "of the calm rate", "plans")
    row(CLIENTS, f"{calm:.1f}", f"{disturbed:.1f}", f"{disturbed / calm:.0%}", count(events, "planned"))


def hundred(scratch: Path) -> None:
    summary = train("splitfed-v1", [*SMALL, "devices={phone: {count: 100}, server: {}}", "train.steps=40"], scratch)
    events = [json.loads(line) for line in (summary["out"] / "events.jsonl").read_text().splitlines()]
    first_round_s = next(line["time_s"] for line in events if line["event"] == "round")
    lost = sum(line["event"] in ("lost", "stalled") for line in events)
    header("local clients", "first round after, s", "20 rounds after, s", "agents lost", "exact")
    row(100, f"{first_round_s:.1f}", f"{summary['time_s']:.1f}", lost, summary["exact"])


if __name__ == "__main__":
    print_tables(__doc__, [restarts, hundred])
