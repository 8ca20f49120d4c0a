"""One run under random kills, freezes, restarts and cut links, against an undisturbed one. See scripts/soak."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from cluster import ORCHESTRATOR, Cluster
from network import LISTEN, ip, make_network

# The survivor is never killed, so that a leak would show in it. For the same reason the orchestrator is spared in
# the second half.
AGENTS = ["a", "b", "c", "survivor"]
SETTINGS = [
    "data.train.limit=2000",
    "data.test.limit=200",
    "models.net.layers=[{type: conv, filters: 8, kernel: 3, stride: 2}, batch_norm, relu, flatten, dropout,"
    " {type: dense, units: 32}, relu, {type: dense, units: 10}]",
    "train={epochs: 1000000, micro_batches: 6, optimizer: adam, clip_norm: 1}",
    "recovery.heartbeat_timeout=500ms",
]
# Once the first stage has lost its device, the planner places all anew.
PLACEMENT = "placement=[{device: a, until: 2}, {devices: [b, c, survivor]}]"


def resident_mib(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def disturb(cluster: Cluster, chance: random.Random, spares_orchestrator: bool) -> str:
    victim = chance.choice([*AGENTS, ORCHESTRATOR])
    kinds = ["freeze"] if victim == ORCHESTRATOR else ["freeze", "cut"]
    if victim != "survivor" and not (victim == ORCHESTRATOR and spares_orchestrator):
        kinds += ["kill", "kill", "stop"]
    kind, process = chance.choice(kinds), cluster.processes[victim]
    if kind == "cut":
        # Out of the bridge, packets vanish and neither end is told.
        ip(f"link set dev to-{victim} nomaster")
    else:
        process.send_signal({"freeze": signal.SIGSTOP, "kill": signal.SIGKILL, "stop": signal.SIGTERM}[kind])
    time.sleep(chance.uniform(0, 1))
    if kind == "cut":
        ip(f"link set dev to-{victim} master hub")
    elif kind == "freeze":
        process.send_signal(signal.SIGCONT)
    else:
        process.wait(60)
        cluster.start(victim)
    return f"{kind} {'orchestrator' if victim == ORCHESTRATOR else 'agent'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    prefixes = make_network(AGENTS)
    folder = Path(tempfile.mkdtemp(prefix="baton-soak-"))
    print(f"The logs are in {folder}", flush=True)
    cluster = Cluster(folder / "shaken", "cnn", AGENTS, [*SETTINGS, PLACEMENT])
    cluster.run.append(LISTEN)
    cluster.prefixes = prefixes
    kinds: Counter[str] = Counter()
    memory: dict[str, list[float]] = {"survivor": [], ORCHESTRATOR: []}
    with cluster:
        cluster.wait(lambda: cluster.count("checkpoint") > 0)
        for index in range(arguments.faults):
            second_half = 2 * index >= arguments.faults
            kinds[disturb(cluster, chance, second_half)] += 1
            time.sleep(chance.uniform(0, 0.8))
            for name, process in cluster.processes.items():
                if process.poll() is not None:
                    sys.exit(f"{name} ended by itself with {process.returncode}")
                if name == "survivor" or (name == ORCHESTRATOR and second_half):
                    memory[name].append(resident_mib(process))
        saved = cluster.count("checkpoint")
        cluster.wait(lambda: cluster.count("checkpoint") > saved + 1)
        cluster.processes[ORCHESTRATOR].send_signal(signal.SIGINT)
        length = f"train.steps={cluster.summary()['steps'] + 20}"
        cluster.run.append(f"--set={length}")
        cluster.start(ORCHESTRATOR)
        summary = cluster.summary()
    with Cluster(folder / "calm", "cnn", ["alone"], [*SETTINGS, length]) as calm:
        calm.summary()

    same = (cluster.out / "net.safetensors").read_bytes() == (calm.out / "net.safetensors").read_bytes()
    lines = [json.loads(line) for line in (cluster.out / "metrics.jsonl").read_text().splitlines()]
    once = [line["step"] for line in lines if "test" not in line] == list(range(1, summary["steps"] + 1))
    print(f"Faults: {dict(kinds)}\n{summary['steps']} steps, {summary['recoveries']} recoveries")
    print(f"The same weights as undisturbed: {same}. Each step logged once: {once}.")
    flat = True
    for name, sizes in memory.items():
        early, late = median(sizes[len(sizes) // 4 : len(sizes) // 2]), median(sizes[-len(sizes) // 4 :])
        print(f"{name}: {early:.1f} MiB in the second quarter of its life, {late:.1f} MiB in the last")
        flat = flat and late < 1.15 * early
    sys.exit(0 if same and once and flat else 1)


if __name__ == "__main__":
    main()
