"""Prints tables of docs/performance.md: the methods of federated learning, and the cost of a round."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median, stdev

import numpy as np
import psutil
from cluster import ROOT
from federation_peers import BATCH, CHOSEN, CLIENTS, RATE, ROUNDS, SAMPLES, write_samples
from network import make_network
from runs import MIB, TUNED_ALLOCATOR, command, finish, header, print_tables, row, start, train

SPLIT = ["devices.server={threads: 1}", "placement=[{device: client, until: pool1}, {device: server}]"]
METHODS = {
    "FedAvg": [],
    "FedProx": ["clients.proximal=0.1"],
    "FedAdam": ["clients.server_optimizer={type: adam, lr: 0.01}"],
    "SCAFFOLD": ["clients.control_variates=true"],
    "SplitFed": ["clients.scheme=splitfed_v2", *SPLIT],
    "pooled": ["clients.control=pooled"],
    "each alone": ["clients.control=alone"],
}


def methods(scratch: Path) -> None:
    header("method", "accuracy", "10th percentile of the clients", "sent, MiB")
    folders = []
    for name, settings in METHODS.items():
        outs = [scratch / f"{name}-{seed}" for seed in (1, 2, 3)]
        runs = [finish(start("federation", [*settings, f"seed={i + 1}"], out), out) for i, out in enumerate(outs)]
        scores = [run["models"]["net"]["accuracy"] for run in runs], [run["spread"]["accuracy"][1] for run in runs]
        sent = mean(run["round_bytes"] for run in runs) / MIB
        row(name, *(f"{mean(own):.1%} ± {100 * stdev(own):.1f}" for own in scores), f"{sent:,.0f}")
        folders += outs
    report = [str(ROOT / "build/bin/baton"), "report", *map(str, folders), f"--output={ROOT}/build/federation.html"]
    subprocess.run(report, check=True, stdout=subprocess.DEVNULL)
    print("\nbuild/federation.html has the curves.")


def watch(words: list[str], **environment: str) -> tuple[str, float]:
    """Its output, and the most MiB that all its processes have had together, with shared pages counted once."""
    log = Path("/run/watched.log")
    with log.open("w") as file:
        process = psutil.Popen(words, stdout=file, stderr=file, env=os.environ | environment)
    peak = 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(recursive=True)]))
        except psutil.Error:
            continue
        time.sleep(0.5)
    if process.wait() != 0:
        raise RuntimeError(f"{words} has failed:\n{log.read_text()[-3000:]}")
    return log.read_text(), peak / MIB


def round_s(ends: list[float]) -> float:
    """Without the first two, which start things."""
    return float(np.median(np.diff(ends[2:])))


def round_ends(out: Path) -> list[float]:
    events = map(json.loads, (out / "events.jsonl").read_text().splitlines())
    return [event["time_s"] for event in events if event["event"] == "round"]


def in_baton(scratch: Path, clients: int, optimizer: str = f"{{type: sgd, lr: {RATE}}}") -> tuple[float, float]:
    out = scratch / f"run-{time.time()}"
    settings = [
        f"train={{batch_size: {BATCH}, optimizer: {optimizer}}}",
        f"data.train.limit={clients * SAMPLES}",
        "data.test=",
        f"devices={{client: {{count: {clients}, threads: 1}}}}",
        f"clients={{scheme: fedavg, workers: 2, rounds: {2 * ROUNDS}, fraction: {CHOSEN / clients}}}",
    ]
    peak = watch([*command("run", "cnn", settings), f"--out={out}", "--metrics=127.0.0.1:0"])[1]
    return round_s(round_ends(out)), peak


def in_peer(scratch: Path, peer: str, *launcher: str, **environment: str) -> tuple[float, float]:
    words = [sys.executable, *launcher, str(ROOT / "bench/federation_peers.py"), peer, str(scratch)]
    said, peak = watch(words, **TUNED_ALLOCATOR, **environment)
    return round_s(json.loads(re.findall(r"ends (\[.*?\])", said)[0])), peak


def speed(scratch: Path) -> None:
    write_samples(scratch)
    two = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    cases = {
        "Baton": lambda: in_baton(scratch, CLIENTS),
        "Baton, 100 clients": lambda: in_baton(scratch, CLIENTS // 10),
        "Baton, with Adam's state for each client": lambda: in_baton(scratch, CLIENTS, "adam"),
        "pfl, two threads": lambda: in_peer(scratch, "pfl"),
        "pfl, two processes": lambda: in_peer(scratch, "pfl", *two, GLOO_SOCKET_IFNAME="lo"),
    }
    turns = [{name: case() for name, case in cases.items()} for _ in range(3)]
    results = {name: [turn[name] for turn in turns] for name in cases} | {"Flower": [in_peer(scratch, "flower")]}
    times = {name: median(seconds for seconds, _ in own) for name, own in results.items()}
    header("", "a round, s", "beside Baton", "memory, MiB")
    for name, seconds in times.items():
        row(name, f"{seconds:.3f}", f"{seconds / times['Baton']:.2f}", f"{max(peak for _, peak in results[name]):,.0f}")


def agents(scratch: Path) -> None:
    tiny = ["models.net.layers=[flatten, {type: dense, units: 10}]", "data.train.limit=6400", "data.test="]
    group = ["devices.client.count=200", "clients={scheme: fedavg, rounds: 20}"]
    summary = train("federation", tiny + group, scratch)
    header("agents", "rounds", "without a client", "recoveries", "a round, s")
    counts = (summary[key] for key in ("rounds", "incomplete_rounds", "recoveries"))
    row(200, *counts, f"{round_s(round_ends(summary['out'])):.2f}")


if __name__ == "__main__":
    # Ray, on which Flower's simulation runs, listens on every interface and asks the network where it is.
    make_network([])
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    print_tables(__doc__, [methods, speed, agents])
