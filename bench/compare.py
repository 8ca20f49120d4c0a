"""Runs Baton and a tuned PyTorch in turn, and prints the tables of docs/performance.md. It needs two cores."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from cluster import ROOT, Cluster
from planning import written
from runs import MIB, TUNED_ALLOCATOR, header, peaks, plan, row, train, with_spread

# Enough for about two seconds of Baton on one thread.
STEPS = {"mlp": 900, "cnn": 150, "resnet20": 24, "mobilenetv2": 7, "vit": 13}
MICRO_BATCHES = 4
CORES = sorted(os.sched_getaffinity(0))[-2:]
PLAIN = ["data.test=", "train.lr_schedule=constant", "train.optimizer.lr=0.002"]

Result = dict[str, Any]


def use_cores(count: int) -> None:
    """Children inherit them, so all processes of a side share them."""
    os.sched_setaffinity(0, CORES[-count:])


def run_peer(model: str, *commands: list[str]) -> Result:
    """Runs a process for each list of flags, all at once."""
    environment = os.environ | TUNED_ALLOCATOR | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    # These two pin an old, slow kernel on some machines.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        environment.pop(name, None)
    start = [sys.executable, "-Wignore", str(ROOT / "bench/peer.py"), str(ROOT / f"configs/{model}.yaml")]
    processes = [subprocess.Popen([*start, *flags], env=environment, stdout=subprocess.PIPE) for flags in commands]
    outputs = [process.communicate()[0] for process in processes]
    result: Result = json.loads(outputs[0].splitlines()[-1])
    return result


def measure(model: str, rounds: int, scratch: Path) -> dict[str, list[Result]]:
    """The first round also finds PyTorch's best form and its best cut."""
    facts = run_peer(model, [f"--export={scratch}/{model}.onnx"])
    common = [*PLAIN, f"models.net={{onnx: {scratch}/{model}.onnx}}", f"train.steps={STEPS[model]}"]
    two = [*common, "devices={a: {threads: 1}, b: {threads: 1}}", f"train.micro_batches={MICRO_BATCHES}"]
    use_cores(2)
    planned = plan(model, two)
    sides = {
        "one": (1, [*common, "devices.local={threads: 1, backend: cpu}"]),
        "eigen": (1, [*common, "devices.local={threads: 1, backend: eigen}"]),
        "threads": (2, [*common, "devices.local={threads: 2, backend: cpu}"]),
        "agents": (2, [*two, written(planned if len(planned["devices"]) == 2 else planned["equal_split"])]),
    }
    steps = [f"--steps={max(6, STEPS[model] // 2)}"]
    layouts, cuts = [steps, [*steps, "--channels-last"]], facts["cuts"]
    results: dict[str, list[Result]] = defaultdict(list, facts=[facts])
    use_cores(1)
    # The pipeline takes the better layout, and so does the figure for memory, which the compiler would swell.
    eager, layout = max(((run_peer(model, f), f) for f in layouts), key=lambda tried: tried[0]["samples_per_s"])
    results["eager"].append(eager)
    forms = [layout, [*layout, "--compiled"]]
    for _ in range(rounds):
        use_cores(1)
        best, flags = max(((run_peer(model, f), f) for f in forms), key=lambda tried: tried[0]["samples_per_s"])
        forms = [flags]
        results["peer"].append(best)
        for side, (cores, settings) in sides.items():
            use_cores(cores)
            results[side].append(train(model, settings, scratch))
        shared = [*layout, f"--micro-batches={MICRO_BATCHES}", f"--store={tempfile.mkdtemp(dir=scratch)}/store"]
        ranks = [[*shared, f"--rank={rank}", "--cuts", *map(str, cuts)] for rank in (0, 1)]
        results["pipelining"].append(run_peer(model, *ranks))
        cuts = [results["pipelining"][-1]["cut"]]
    return results


def speed(results: list[Result]) -> float:
    return float(median(result["samples_per_s"] for result in results))


def print_speeds(models: dict[str, dict[str, list[Result]]], pairs: list[tuple[str, str]]) -> None:
    """The ratio of each pair follows its sides, of which each stands once."""
    names = {
        "one": "one thread",
        "peer": "PyTorch",
        "eigen": "`eigen`",
        "threads": "two threads",
        "agents": "two agents",
    }
    shown = [[side for side in pair if side != "one" or pair == ("one", "peer")] for pair in pairs]
    header("samples/s", *(cell for sides in shown for cell in [*(names.get(s, s) for s in sides), "ratio"]))
    ratios = {model: [speed(results[a]) / speed(results[b]) for a, b in pairs] for model, results in models.items()}
    for model, results in models.items():
        groups = [
            [*(with_spread([result["samples_per_s"] for result in results[s]]) for s in sides), f"{r:.2f}"]
            for sides, r in zip(shown, ratios[model], strict=True)
        ]
        row(model, *(cell for group in groups for cell in group))
    means = [geometric_mean(column) for column in zip(*ratios.values(), strict=True)]
    row(
        "geometric mean",
        *(c for sides, mean in zip(shown, means, strict=True) for c in [*[""] * len(sides), f"**{mean:.2f}**"]),
    )


def idle_agent_bytes(scratch: Path) -> int:
    """Of one that has joined, and waits for the other."""
    cluster = Cluster(scratch / "idle", "mlp", ["idle", "absent"], [])
    cluster.agents = ["idle"]
    with cluster:
        cluster.wait(lambda: cluster.count("joined") > 0)
        return int(Path(f"/proc/{cluster.processes['idle'].pid}/statm").read_text().split()[1]) * os.sysconf(
            "SC_PAGE_SIZE"
        )


def print_resources(models: dict[str, dict[str, list[Result]]], scratch: Path) -> None:
    peak, idle = peaks()["float32"], idle_agent_bytes(scratch)
    header("one thread", "share of the peak", "agent, MiB", "less idle", "planned", "PyTorch, MiB", "less idle")
    shares = []
    for model, results in models.items():
        agent, peer = results["one"][0]["devices"]["local"], results["eager"][0]
        sizes = [agent["peak_rss_bytes"], agent["peak_rss_bytes"] - idle, agent["planned_bytes"]]
        sizes += [peer["peak_rss_bytes"], peer["peak_rss_bytes"] - peer["idle_bytes"]]
        shares.append((sizes[0] / sizes[3], sizes[1] / sizes[4]))
        share = speed(results["one"]) * results["facts"][0]["operations"] / peak
        row(model, f"{share:.0%}", *(f"{size / MIB:.0f}" for size in sizes))
    whole, growth = (geometric_mean(column) for column in zip(*shares, strict=True))
    print(
        f"\nMemory is {whole:.2f} of PyTorch's, and {growth:.2f} without the idle process,",
        f"{idle / MIB:.0f} MiB for an agent.",
    )
    print(f"{agent['processor']}, peak {peak / 1e9:.0f} GFLOP/s; PyTorch {peer['version']}.")


def print_growth(scratch: Path) -> None:
    def seconds(layers: int, samples: int) -> float:
        body = f"{{type: repeat, times: {layers}, layers: [{{type: dense, units: 64}}, relu]}}"
        model = f"models.net.layers=[flatten, {body}, {{type: dense, units: 10}}]"
        start = time.perf_counter()
        train(
            "mlp", [*PLAIN, model, f"data.train.limit={samples}", "train.epochs=1", "devices.local.threads=1"], scratch
        )
        return time.perf_counter() - start

    base = seconds(200, 6000)
    print(f"Ten times the data takes {seconds(200, 60_000) / base:.1f} times as long, set-up included,", end=" ")
    print(f"and ten times the layers {seconds(2000, 6000) / base:.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(STEPS), metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(STEPS):
        parser.error(f"unknown models {sorted(unknown)}; choose from {list(STEPS)}")
    with tempfile.TemporaryDirectory() as folder:
        models = {model: measure(model, arguments.rounds, Path(folder)) for model in arguments.models}
        print_speeds(models, [("one", "peer"), ("eigen", "one")])
        print_speeds(models, [("threads", "one"), ("agents", "pipelining")])
        print_resources(models, Path(folder))
        print_growth(Path(folder))


if __name__ == "__main__":
    main()
