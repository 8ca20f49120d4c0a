"""Prints tables of docs/performance.md: the schemes on Fashion-MNIST, and a growing number of clients."""

import gzip
import json
import os
import struct
import time
from pathlib import Path
from statistics import median
from typing import Any

from cluster import Log
from runs import MIB, finish, header, print_tables, row, start

DATA = Path("/usr/share/datasets/fashion-mnist")
SPLITS = {"plain, one owner": "split-plain", "U-shaped, one owner": "split-u-shaped"}
SCHEMES = {f"`{name}`": name.replace("_", "-") for name in ["relay", "splitfed_v1", "splitfed_v2", "fedavg"]}
EXCHANGES = ["fp32", "fp16", "partial", "top_k", "threshold"]
SMALL_CNN = "[{type: conv, filters: 8, kernel: 3}, relu, {type: max_pool, kernel: 2, name: pool1}, {type: conv,"
SMALL_CNN += " filters: 16, kernel: 3}, relu, {type: max_pool, kernel: 2}, flatten, {type: dense, units: 10}]"


def write_shards(folder: Path, clients: int, most: int = 60_000) -> list[str]:
    """Gives each client files of its own, so that its memory does not count the others' samples."""
    for path in DATA.glob("*.gz"):
        raw = gzip.decompress(path.read_bytes())
        start = 4 + 4 * raw[3]
        count = struct.unpack(">I", raw[4:8])[0]
        size, rows = (len(raw) - start) // count, min(count // clients, most)
        for index in range(clients):
            (folder / str(index)).mkdir(exist_ok=True)
            own = raw[start + index * rows * size : start + (index + 1) * rows * size]
            (folder / str(index) / path.name).write_bytes(raw[:4] + struct.pack(">I", rows) + raw[8:start] + own)
    return [f"data.root='{folder}/{{index}}'", "clients.partition=own", f"devices.phone.count={clients}"]


def client_mib(summary: dict[str, Any]) -> float:
    return float(max(d["peak_rss_bytes"] for name, d in summary["devices"].items() if name != "server") / MIB)


def schemes(scratch: Path) -> None:
    own = write_shards(scratch, 5)
    rows: dict[str, tuple[str, list[str]]] = {name: (config, []) for name, config in SPLITS.items()}
    rows |= {name: (config, own) for name, config in SCHEMES.items()}
    rows |= {f"`data_parallel`, `{kind}`": ("data-parallel", [*own, f"clients.exchange={kind}"]) for kind in EXCHANGES}
    header("scheme", "accuracy", "on all links, MiB", "time, s", "a client's peak RSS, MiB")
    for index, (name, (config, settings)) in enumerate(rows.items()):
        out = scratch / f"run{index}"
        summary = finish(start(config, settings, out), out)
        crossed = sum(link["bytes"] for link in json.loads((out / "links.json").read_text())["links"])
        cells = [f"{summary['models']['net']['accuracy']:.1%}", f"{crossed / MIB:,.0f}", f"{summary['time_s']:.0f}"]
        row(name, *cells, f"{client_mib(summary):.0f}")


def cpu_ms(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def round_costs(settings: list[str], out: Path, rounds: int) -> tuple[list[float], float]:
    """The processor time of the orchestrator and of the server for a round, without the first and the last."""
    process = start("splitfed-v1", [*settings, f"train.epochs={rounds}"], out)
    events = Log(out / "events.jsonl")
    marks = []
    for count in (1, rounds - 1):
        while (done := sum(line["event"] == "round" for line in events.read())) < count and process.poll() is None:
            time.sleep(0.01)
        server = next(line["pid"] for line in events.lines if line.get("device") == "server" and "pid" in line)
        marks.append((done, cpu_ms(process.pid), cpu_ms(server)))
    first, last = marks
    return [(last[i] - first[i]) / (last[0] - first[0]) for i in (1, 2)], client_mib(finish(process, out))


def scale(scratch: Path) -> None:
    header("clients", "orchestrator, ms a client", "server, ms a client", "a client's peak RSS, MiB")
    for clients in (6, 16, 64):
        settings = [*write_shards(scratch, clients, 640), f"models.net.layers={SMALL_CNN}", "data.test="]
        runs = [round_costs(settings, scratch / f"scale{clients}-{i}", 2 + 256 // clients) for i in range(3)]
        cells = [f"{median(costs[i] for costs, _ in runs) / clients:.1f}" for i in (0, 1)]
        row(clients, *cells, f"{max(memory for _, memory in runs):.0f}")


if __name__ == "__main__":
    print_tables(__doc__, [schemes, scale])
