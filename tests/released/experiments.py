"""Runs one example experiment in shortened form, as released and as it is now.

Each must learn, and send what `baton check` lists. The released one must also end with the weights that are recorded
for this version of the arithmetic, on any processor. scripts/record-checksums writes the records.

Usage: experiments.py NAME, such as distillation/mutual. CMakeLists.txt beside this file sets the environment.
"""

import hashlib
import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from support import differences_from_account

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "tests/fixtures/release-0.1"
RECORDS = RELEASE / "checksums.json"
BATON = Path(os.environ["BATON_BIN"]) / "baton"
os.environ.update(CUDA_VISIBLE_DEVICES="")


def expect(holds, what):
    if not holds:
        raise AssertionError(what)


def baton(*words):
    # A teacher's cache from any earlier run would spare this one the traffic that it is checked for.
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {"XDG_CACHE_HOME": caches}
        done = subprocess.run([BATON, *words], capture_output=True, text=True, env=environment)
    expect(done.returncode == 0, done.stdout + done.stderr)
    return done.stdout


class Run:
    """A finished run of a config, with these assignments."""

    def __init__(self, config, folder, *assignments):
        self.config, self.assignments = config, assignments
        self.experiment = [config, *[f"--set={one}" for one in assignments]]
        baton("run", *self.experiment, f"--out={folder}", "--metrics=127.0.0.1:0")
        self.folder = folder
        self.summary = json.loads((folder / "summary.json").read_text())
        self.lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]

    def expect_loss_to_fall(self, below_share=1):
        # The last line is the final evaluation.
        first, last = self.lines[0]["loss"], self.lines[-2]["loss"]
        expect(last < below_share * first, f"the loss went from {first} to {last}")

    def expect_a_true_account(self):
        account = json.loads(baton("check", *self.experiment, "--json"))
        if "assumed_placement" in account:
            # This run has placed its stages by the clock. `check` promises its account once they are written down.
            written = f"placement={json.dumps(account['assumed_placement'])}"
            run = Run(self.config, self.folder.with_name("placed"), *self.assignments, written)
            expect(run.checksums() == self.checksums(), "the placement has changed the final weights")
            expect(
                json.loads(baton("check", *run.experiment, "--json"))["links"] == account["links"],
                "writing the assumed placement down has changed the account",
            )
            differences = differences_from_account(account, run.folder)
        else:
            differences = differences_from_account(account, self.folder)
        expect(not differences, "\n".join(differences))

    def arithmetic(self):
        events = map(json.loads, (self.folder / "events.jsonl").read_text().splitlines())
        return next(event["detail"] for event in events if event["event"] == "platform")

    def checksums(self):
        files = sorted(self.folder.glob("*.safetensors"))
        expect(files, "the run left no weights")
        return {file.stem: checksum_of_tensors(file) for file in files}


def checksum_of_tensors(file):
    """Leaves out the file's metadata and layout, which may change."""
    content = file.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    digest = hashlib.sha256()
    for name, tensor in sorted(header.items()):
        first, end = tensor["data_offsets"]
        digest.update(f"{name} {tensor['dtype']} {tensor['shape']}".encode() + content[start + first : start + end])
    return digest.hexdigest()[:16]


def classifier(config, scratch):
    run = Run(
        config,
        scratch / "run",
        "data.train.limit=16",
        "data.test.limit=16",
        "train.epochs=12",
        "train.lr_schedule=constant",
        "train.optimizer={type: adam, lr: 0.001}",
    )
    run.expect_loss_to_fall(below_share=0.8)
    return run


def federation(config, scratch):
    run = Run(config, scratch / "run", "data.train.limit=6000", "data.test.limit=500", "clients.rounds=15")
    expect(run.summary["models"]["net"]["accuracy"] > 0.25, run.summary["models"])
    return run


def distillation(config, scratch):
    limits = ["data.train.limit=64", "data.test.limit=16"]
    assignments = ["data.labelled=32", *limits]
    if config.stem == "few-labels":
        teacher = Run(config.parent.parent / "demo.yaml", scratch / "teacher", *limits)
        assignments.append(f"models.teacher.run={teacher.folder}")
    run = Run(config, scratch / "run", *assignments)
    steps = [line["terms"] for line in run.lines if "terms" in line]
    losses = [terms["cross_entropy"] for terms in steps if "student-alone.cross_entropy" in terms and "kd" in terms]
    expect(losses[-1] < losses[0], f"the student's loss went from {losses[0]} to {losses[-1]}")
    return run


def write_integers(path, shape, values):
    header = repr({"descr": "<i8", "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack(f"<H118s{len(values)}q", 118, header.encode(), *values))


def sentiment(config, scratch):
    """The real teacher is a download of 270 MB, so a small one of the same inputs stands in for it."""
    samples, length = 64, 8
    rng = random.Random(1)
    ids = [1 + int(rng.random() * 20) for _ in range(samples * length)]
    for part in ["train", "test"]:
        write_integers(scratch / f"{part}-input_ids.npy", (samples, length), ids)
        write_integers(scratch / f"{part}-attention_mask.npy", (samples, length), [1] * len(ids))
    write_integers(scratch / "labels.npy", (samples,), [int(1 in ids[i * length :][:length]) for i in range(samples)])
    arrays = {"input_ids": "train-input_ids.npy", "attention_mask": "train-attention_mask.npy", "label": "labels.npy"}
    layers = [
        {"type": "embedding", "vocabulary": 21, "units": 8, "from": "input_ids"},
        {"type": "transformer", "heads": 2, "hidden": 8, "mask": "attention_mask"},
        "mean",
        {"type": "dense", "units": 2},
    ]
    stand_in = {
        "seed": 1,
        "data": {"train": {"arrays": arrays}},
        "models": {"net": {"layers": layers}},
        "train": {"epochs": 30, "optimizer": {"type": "adam", "lr": 0.02}},
    }
    (scratch / "teacher.yaml").write_text(json.dumps(stand_in))
    teacher = Run(scratch / "teacher.yaml", scratch / "teacher")
    baton("export", teacher.folder, "--output", scratch / "teacher.onnx")
    run = Run(
        config,
        scratch / "run",
        f"data.root={scratch}",
        f"models.teacher.onnx={scratch / 'teacher.onnx'}",
        "train.epochs=10",
    )
    run.expect_loss_to_fall()
    return run


def on_example_files(config, scratch, *assignments):
    """scripts/example-data writes the files beside the current configs only."""
    root = yaml.safe_load(config.read_text())["data"]["root"]
    return Run(config, scratch / "run", f"data.root={ROOT / 'configs/data' / root}", *assignments)


def table(config, scratch):
    run = on_example_files(config, scratch)
    scores = run.summary["models"]["net"]["validation"]
    expect(scores["accuracy"] > 0.95, scores)
    return run


def pictures(config, scratch):
    run = on_example_files(config, scratch, "data.train.limit=500", "data.test.limit=100", "train.epochs=3")
    scores = run.summary["models"]["net"]
    expect(scores["accuracy"] > 0.4, scores)
    return run


def characters(config, scratch):
    run = Run(config, scratch / "run", "train.epochs=2")
    scores = run.summary["models"]["net"]["validation"]
    expect(scores["perplexity"] < 25, scores)
    expect(abs(scores["perplexity"] - math.exp(scores["loss"])) <= 1e-9, scores)
    return run


def detector(config, scratch):
    """A few steps. tests/end_to_end/data_test.cpp trains it until it finds its boxes."""
    limits = ["data.train.limit=4", "data.test.limit=4"]
    run = on_example_files(config, scratch, *limits, "train.epochs=6", "train.lr_schedule=constant")
    run.expect_loss_to_fall()
    return run


# By an experiment's name, or else by its folder.
SHORTENED = {
    ".": classifier,
    "federation": federation,
    "distillation": distillation,
    "distillation/sentiment": sentiment,
    "data/characters": characters,
    "data/pictures": pictures,
    "data/ssd": detector,
    "data/table": table,
}


def main():
    name = sys.argv[1]
    run_shortened = SHORTENED.get(name) or SHORTENED[str(Path(name).parent)]
    current, released = ROOT / f"configs/{name}.yaml", RELEASE / f"configs/{name}.yaml"
    # An example that has not changed since the release runs only once.
    if current.exists() and not (released.exists() and released.read_text() == current.read_text()):
        with tempfile.TemporaryDirectory() as scratch:
            run_shortened(current, Path(scratch)).expect_a_true_account()
    if not released.exists():
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        run = run_shortened(released, Path(scratch))
        run.expect_a_true_account()
        checksums = run.checksums()
        arithmetic = run.arithmetic()

    records = json.loads(RECORDS.read_text())
    if os.environ.get("BATON_RECORD_CHECKSUMS"):
        records = {arithmetic: records.get(arithmetic, {}) | {name: checksums}}
        RECORDS.write_text(json.dumps(records, indent=2, sort_keys=True) + "\n")
    recorded = records[arithmetic][name]
    expect(checksums == recorded, f"the final weights have changed: they were {recorded}, and are {checksums}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
