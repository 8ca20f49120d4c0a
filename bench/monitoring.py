"""What watching a run costs, and how a report on a million steps opens. For docs/performance.md."""

import json
import os
import random
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from statistics import mean, stdev

from cluster import ROOT, Log
from runs import MIB, command, print_tables, train

sys.path.append(str(ROOT / "tests/python"))
from browser import Browser

PAIRS, SECONDS = 30, 3


def server_seconds(pid: int) -> float:
    """The processor time of the threads that answer requests."""
    tasks = [task for task in Path(f"/proc/{pid}/task").iterdir() if "civetweb" in (task / "comm").read_text()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def watching(scratch: Path) -> None:
    """The whole run has one core and the watchers another. Watched and unwatched spells take turns within one run."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, [second])
    words = [*command("run", "demo", ["train.epochs=1000", "data.test="]), f"--out={scratch}", "--metrics=127.0.0.1:0"]
    run = subprocess.Popen(["taskset", "-c", str(first), *words], stdout=subprocess.DEVNULL)
    steps = Log(scratch / "metrics.jsonl")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def spell(url: str | None) -> float:
        begun = len(steps.read()) - 1
        for _ in range(SECONDS):
            if url:
                opener.open(url).read()
            time.sleep(1)
        return float((len(steps.read()) - 1 - begun) / (steps.lines[-1]["time_s"] - steps.lines[begun]["time_s"]))

    try:
        while len(steps.read()) < 600 and run.poll() is None:
            time.sleep(0.1)
        url = Log(scratch / "events.jsonl").read()[0]["detail"]
        ratios, served_s = [], 0.0
        with Browser() as browser:
            for _ in range(PAIRS):
                plain = spell(None)
                browser.open(url.removesuffix("metrics"))
                served_s -= server_seconds(run.pid)
                ratios.append(spell(url) / plain)
                served_s += server_seconds(run.pid)
                browser.call("Page.navigate", url="about:blank")
    finally:
        run.kill()
    print(f"Watched, the run has {mean(ratios):.3f} +- {stdev(ratios) / PAIRS**0.5:.3f} of its speed (standard error).")
    print(f"Answering takes {served_s / PAIRS / SECONDS:.2%} of its core.")


def long_report(scratch: Path) -> None:
    """The log is generated: a million steps with three terms, and a thousand evaluations."""
    out = train("mlp", ["train.steps=5"], scratch)["out"]
    with (out / "metrics.jsonl").open("w") as log:
        for step in range(1, 1_000_001):
            terms = {name: random.random() + 9 / step**0.2 for name in "abc"}
            common = {"step": step, "epoch": 1 + step // 1000, "time_s": step / 100}
            print(json.dumps(common | {"loss": sum(terms.values()), "lr": 0.1, "terms": terms}), file=log)
            if step % 1000 == 0:
                print(json.dumps(common | {"test": {"loss": terms["a"], "accuracy": random.random()}}), file=log)
    page, begun = scratch / "long.html", time.monotonic()
    subprocess.run([ROOT / "build/bin/baton", "report", out, f"--output={page}"], check=True, stdout=subprocess.DEVNULL)
    written = time.monotonic()
    with Browser() as browser:
        opened = time.monotonic()
        browser.open(page.as_uri())
        browser.painted()
        print(f"The report has {page.stat().st_size / MIB:.2f} MiB and opens in {time.monotonic() - opened:.2f} s.")
    print(f"`baton report` takes {written - begun:.1f} s to read the log.")


if __name__ == "__main__":
    print_tables(__doc__, [watching, long_report])
