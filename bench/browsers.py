"""A tab's download, its time to join, and its speed beside the first native agent. For docs/performance.md."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median
from typing import Any

from cluster import ROOT, Log
from runs import MIB, command, finish, header, print_tables, row, start, with_spread

sys.path.append(str(ROOT / "tests/python"))
from browser import Browser
from firefox import Firefox
from tabs import Tab

ROUNDS = {"cnn": 7, "vit": 3}
STEPS = {"cnn": 100, "vit": 8}
PLAIN = ["data.test=", "data.train.limit=6400", "train.lr_schedule=constant", "train.optimizer.lr=0.002"]
BROWSERS = {"Chromium": Browser, "Firefox": Firefox}


def await_event(kind: str, run: subprocess.Popen[bytes], events: Log) -> None:
    while not any(event["event"] == kind for event in events.read()):
        if run.poll() is not None:
            raise RuntimeError("the run has ended")
        time.sleep(0.005)


def download(scratch: Path) -> None:
    run = start("cnn", [*PLAIN, "devices.tab={launch: browser}"], scratch)
    try:
        await_event("listening", run, Log(scratch / "events.jsonl"))
        address = (scratch / "join-links/tab").read_text().partition("#")[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = [file.name.removesuffix("index.html") for file in (ROOT / "dashboards/join").iterdir()]
        header("build", "with the page, MiB")
        for build in ("plain", "fused", "threads"):
            sizes = [len(opener.open(address + name).read()) for name in (*page, f"{build}.js", f"{build}.wasm")]
            row(build, f"{sum(sizes) / MIB:.2f}")
    finally:
        run.kill()
        run.wait()


def natively(model: str, settings: list[str], scratch: Path) -> float:
    out = Path(tempfile.mkdtemp(dir=scratch))
    words = command("run", model, [*settings, "devices.local={threads: 1}"])
    words = [os.environ["BATON_FIRST_RELEASE"], *words[1:], f"--out={out}", "--metrics=127.0.0.1:0"]
    run = subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | {"BATON_MAX_ISA": "baseline"})
    return float(finish(run, out)["samples_per_s"])


def in_a_tab(browser: Any, model: str, settings: list[str], scratch: Path) -> tuple[float, float]:
    """The speed, and the seconds until it is admitted. The tap comes at once, while the agent still loads."""
    out = Path(tempfile.mkdtemp(dir=scratch))
    run = start(model, [*settings, "devices.tab={launch: browser, threads: 1}"], out)
    events = Log(out / "events.jsonl")
    await_event("listening", run, events)
    tab = Tab(browser, (out / "join-links/tab").read_text().strip())
    tapped = time.monotonic()
    tab.tap("Join")
    await_event("joined", run, events)
    admitted_s = time.monotonic() - tapped
    summary = finish(run, out)
    if not summary["exact"]:
        raise RuntimeError(f"the tab is not exact: {json.dumps(summary['devices'])}")
    return float(summary["samples_per_s"]), admitted_s


def speed(scratch: Path) -> None:
    header("model", "native", "browser", "tab", "tab over native", "from the tap until admitted, s")
    for model, steps in STEPS.items():
        settings = [*PLAIN, f"train.steps={steps}"]
        for name, kind in BROWSERS.items():
            with kind() as browser:
                pairs = [
                    (natively(model, settings, scratch), *in_a_tab(browser, model, settings, scratch))
                    for _ in range(ROUNDS[model])
                ]
            native, tab, admitted_s = map(list, zip(*pairs, strict=True))
            ratio = median(tab) / median(native)
            row(model, with_spread(native), name, with_spread(tab), f"{ratio:.2f}", f"{max(admitted_s):.2f}")


if __name__ == "__main__":
    print_tables(__doc__, [download, speed])
