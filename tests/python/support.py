"""A scratch folder with a small table and an experiment, and ways to run the real binaries on it."""

import json
import os
import random
import re
import subprocess
import tempfile
import time
import unittest
import urllib.request
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BATON = str(Path(os.environ.get("BATON_BIN", ROOT / "build/bin")) / "baton")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
MARKUP = '<script>"&'
EXPERIMENT = {
    "seed": 1,
    "data": {"train": {"csv": "table.csv", "label": "kind"}, "test": {"csv": "table.csv", "label": "kind"}},
    "models": {
        "net": {
            "layers": [{"type": "dense", "units": 16}, {"type": "relu", "name": "cut"}, {"type": "dense", "units": 3}]
        }
    },
    "train": {"epochs": 3, "batch_size": 32, "micro_batches": 2, "optimizer": {"type": "adam", "lr": 0.01}},
    "devices": {MARKUP: {"threads": 1}, "server": {"threads": 1}},
    "placement": [{"device": MARKUP, "until": "cut"}, {"device": "server"}],
}
# The first device sleeps most of the time, so the run leaves the cores to whatever watches it.
ENDLESS = ["--set=train.epochs=1000000", f"--set=devices.{MARKUP}.emulate.slowdown=300"]


def wait_for(find, what):
    """Returns the first true result."""
    deadline = time.monotonic() + 120
    while not (found := find()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return found


def fetch(url, method="GET", headers=()):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=dict(headers), method=method), timeout=60) as answer:
        return answer.read().decode()


def differences_from_account(account, run):
    """Where `baton check --json` has other tensors than the run's links.json, or bytes that are 10% off."""
    events = [json.loads(line)["event"] for line in (run / "events.jsonl").read_text().splitlines()]
    further_checkpoints = max(0, events.count("checkpoint") - account["checkpoints"])
    predicted, crossed, bounds = Counter(), Counter(), set()
    for sums, links in [(predicted, account), (crossed, json.loads((run / "links.json").read_text()))]:
        for link in links["links"]:
            for one in link["tensors"]:
                # Which worker takes a client depends on the moment.
                ends = (re.sub(r"-worker-\d+$", "-workers", link[end]) for end in ("from", "to"))
                key = (*ends, one["kind"], one.get("name", ""))
                sums[key] += one["bytes"] + further_checkpoints * one.get("bytes_by_checkpoint", 0)
                if one.get("is_bound"):
                    bounds.add(key)

    def differs(key):
        excess = predicted[key] - crossed[key]
        is_too_much = excess > 0.1 * crossed[key] and key not in bounds
        return key not in predicted or key not in crossed or is_too_much or -excess > 0.1 * crossed[key]

    return [f"{key}: {predicted[key]} listed, {crossed[key]} crossed" for key in predicted | crossed if differs(key)]


class Workbench(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ["XDG_CACHE_HOME"] = self.enterContext(tempfile.TemporaryDirectory())
        rng = random.Random(1)
        kinds = ['"<script>""&"', "</script><!--", "plain"]
        rows = [f"{i % 3 + rng.gauss(0, 0.4):.3f},{i},{kinds[i % 3]}\n" for i in range(320)]
        (self.folder / "table.csv").write_text("x,id,kind\n" + "".join(rows))
        (self.folder / "e.yaml").write_text(json.dumps(EXPERIMENT))

    def baton(self, *words, status=0):
        """Returns both of its streams."""
        done = subprocess.run(
            [BATON, *words], cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout

    def train(self, out, *words, status=0):
        return self.baton("run", "e.yaml", f"--out={out}", "--metrics=127.0.0.1:0", *words, status=status)

    def start(self, command, **options):
        process = subprocess.Popen(command, **({"cwd": self.folder, "stdout": subprocess.DEVNULL} | options))
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return process

    def start_run(self, *words, **options):
        """Returns the process and its page's address, once it has done some steps in the folder `run`."""
        process = self.start([BATON, "run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", *words], **options)
        self.addCleanup(process.kill)
        wait_for(lambda: len(self.lines("run/metrics.jsonl")) > 12, "steps")
        return process, self.events("serving")[0]["detail"].removesuffix("metrics")

    def lines(self, file):
        path = self.folder / file
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def events(self, kind):
        return [line for line in self.lines("run/events.jsonl") if line["event"] == kind]

    def pid_of(self, device):
        return [event["pid"] for event in self.events("joined") if event["device"] == device][-1]

    def expect_same_bits(self, *outs):
        self.assertEqual(len({(self.folder / out / "net.safetensors").read_bytes() for out in outs}), 1)

    def summary(self, out):
        return json.loads((self.folder / out / "summary.json").read_text())
