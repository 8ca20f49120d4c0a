"""Prints tables of docs/performance.md: what checkpoints and recoveries cost on the cnn with three agents."""

import argparse
import random
import signal
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from cluster import ORCHESTRATOR, Cluster, Log

AGENTS = ["a", "b", "c"]
SETTINGS = ["train.epochs=1000", "train.micro_batches=4", "data.test=", "recovery.checkpoint_every=auto"]


def checkpoint_cost(steps: list[dict[str, float]], saved: list[dict[str, float]]) -> float:
    """The steps from a snapshot until it is on disk, against those just before: a drift in speed cancels."""
    ended = {int(line["step"]): line["time_s"] for line in steps}
    lost_s = 0.0
    for line in saved:
        first = int(line["step"]) - 1
        last = min((step for step, time_s in ended.items() if time_s > line["time_s"]), default=0) + 1
        if first - 10 in ended and last in ended and last > first:
            lost_s += ended[last] - ended[first] - (last - first) * (ended[first] - ended[first - 10]) / 10
    return lost_s / (steps[-1]["time_s"] - steps[0]["time_s"])


def run(seconds: float, period_s: float | None, times: dict[str, list[float]]) -> tuple[float, float, int]:
    """Returns the samples a second, the checkpoints' share of the time, and the number of checkpoints."""
    chance = random.Random(1)
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), "cnn", AGENTS, SETTINGS) as cluster:
        cluster.wait(lambda: cluster.count("checkpoint") > 0)
        start = time.monotonic()
        for index in range(int(seconds // period_s) if period_s else 0):
            time.sleep(max(0.0, start + (index + chance.uniform(0.2, 0.7)) * (period_s or 0) - time.monotonic()))
            victim, seen = AGENTS[index % len(AGENTS)], len(cluster.events.read())
            killed_s = time.monotonic()
            cluster.kill(victim)
            cluster.start(victim)
            cluster.wait(lambda at=seen: any(e["event"] == "recovered" for e in cluster.events.read()[at:]))  # type: ignore[misc]
            recovered = next(line for line in cluster.events.lines[seen:] if line["event"] == "recovered")
            parts = {part: recovered[f"{part}_s"] for part in ("planning", "transfer", "replay")}
            total_s = recovered["seen_s"] - killed_s
            for part, value in {"detection": total_s - sum(parts.values()), **parts, "in all": total_s}.items():
                times.setdefault(part, []).append(value)
        time.sleep(max(0.0, start + seconds - time.monotonic()))
        cluster.processes[ORCHESTRATOR].send_signal(signal.SIGINT)
        speed = cluster.summary()["samples_per_s"]
        saved = [line for line in cluster.events.read() if line["event"] == "checkpoint"]
        return speed, checkpoint_cost(Log(cluster.out / "metrics.jsonl").read(), saved), len(saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="the length of a run with kills")
    seconds = parser.parse_args().seconds
    times: dict[str, list[float]] = {}
    calm = [run(seconds / 3, None, times)]
    disturbed = {}
    for period_s in (60, 15):
        disturbed[period_s] = run(seconds, period_s, times)[0]
        calm.append(run(seconds / 3, None, times))
    print("| run | samples/s | of the undisturbed runs before and after |\n| --- | --- | --- |")
    print(f"| undisturbed | {', '.join(f'{speed:,.0f}' for speed, _, _ in calm)} | |")
    for index, (period_s, speed) in enumerate(disturbed.items()):
        print(
            f"| a kill every {period_s} s | {speed:,.0f} | {speed / mean(c[0] for c in calm[index : index + 2]):.0%} |"
        )
    interval_s = seconds / sum(c[2] for c in calm)
    print(f"\nCheckpoints took {mean(c[1] for c in calm):.1%} of the time, one every {interval_s:.1f} s.\n")
    print(f"| from a kill to the next new step, s, over {len(times['in all'])} kills | median | longest |")
    print("| --- | --- | --- |")
    for part, values in times.items():
        print(f"| {part} | {median(values):.2f} | {max(values):.2f} |")


if __name__ == "__main__":
    main()
