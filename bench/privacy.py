"""Prints the tables of docs/performance.md on DP-SGD, private matching, secure aggregation and what a cut reveals."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median
from typing import Any

import torch
import yaml
from cluster import ROOT
from opacus import PrivacyEngine
from peer import read_idx
from runs import TUNED_ALLOCATOR, command, finish, header, print_tables, row, start, train, with_spread
from torch import Tensor, nn
from torch_layers import Layers

LOT, NOISE, CLIP, RATE = 256, 1.0, 1.0, 1.0
TIMED_STEPS, TRAINED_STEPS = 40, 235
MODES = ["hooks", "ghost", "ew", "functorch"]
PRIVATE = f"privacy.dp={{noise_multiplier: {NOISE}, clip: {CLIP}}}"


def in_baton(scratch: Path, steps: int, *settings: str) -> dict[str, Any]:
    training = f"train={{steps: {steps}, batch_size: {LOT}, optimizer: {{type: sgd, lr: {RATE}}}, lr_schedule: linear}}"
    return train("cnn", [training, "devices={one: {threads: 1}}", *settings], scratch)


def fashion(kind: str, count: int) -> tuple[Tensor, Tensor]:
    root = Path("/usr/share/datasets/fashion-mnist")
    pictures = read_idx(root / f"{kind}-images-idx3-ubyte.gz", 16, count * 784).view(-1, 1, 28, 28)
    return (pictures / 255 - 0.286) / 0.353, read_idx(root / f"{kind}-labels-idx1-ubyte.gz", 8, count).long()


def train_in_opacus(mode: str, steps: int, seed: int) -> dict[str, float]:
    """`mode` is Opacus's way to get the norms, and may end in /last for the layout channels-last."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    pictures, labels = fashion("train", 60000)
    layers = yaml.safe_load((ROOT / "configs/cnn.yaml").read_text())["models"]["net"]["layers"]
    net: Any = Layers(layers, pictures[:2])
    if mode.endswith("/last"):
        net = net.to(memory_format=torch.channels_last)
    loss = nn.CrossEntropyLoss()
    private = PrivacyEngine().make_private(
        module=net,
        optimizer=torch.optim.SGD(net.parameters(), RATE),
        criterion=loss,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(labels), LOT),
        noise_multiplier=NOISE,
        max_grad_norm=CLIP,
        grad_sample_mode=mode.removesuffix("/last"),
    )
    model, optimizer = private[:2]
    loss = private[2] if mode.startswith("ghost") else loss
    ends = []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / steps)
        # Its own loader gathers one sample at a time, which is slower.
        lot = torch.rand(len(labels)) < LOT / len(labels)
        optimizer.zero_grad()
        loss(model(pictures[lot]), labels[lot]).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    result = {"samples_per_s": LOT * (steps - 3) / (ends[-1] - ends[2])}
    if steps == TRAINED_STEPS:
        pictures, labels = fashion("t10k", 10000)
        with torch.no_grad():
            answers = torch.cat([net.eval()(part).argmax(1) for part in pictures.split(500)])
        result["accuracy"] = (answers == labels).float().mean().item()
    return result


def in_opacus(mode: str, steps: int, seed: int = 1) -> dict[str, float]:
    words = [sys.executable, "-Wignore", __file__, "opacus", mode, str(steps), str(seed)]
    result: dict[str, float] = json.loads(subprocess.check_output(words, env=os.environ | TUNED_ALLOCATOR))
    return result


def speed(scratch: Path) -> None:
    modes = [mode + layout for mode in MODES for layout in ("", "/last")]
    best = max(modes, key=lambda mode: in_opacus(mode, 8)["samples_per_s"])
    ways = {"plain": [], "private": [PRIVATE], "private, on an owner's data": [PRIVATE, "data.device=one"]}
    speeds: dict[str, list[float]] = {}
    for _ in range(3):
        for name, settings in ways.items():
            summary = in_baton(scratch, TIMED_STEPS, "data.test=", "train.optimizer.lr=0.01", *settings)
            speeds.setdefault(f"Baton, {name}", []).append(summary["samples_per_s"])
        speeds.setdefault(f"Opacus, {best}", []).append(in_opacus(best, TIMED_STEPS)["samples_per_s"])
    header("", "samples a second", "a step's time, beside a plain one")
    for name, own in speeds.items():
        row(name, with_spread(own), f"{median(speeds['Baton, plain']) / median(own):.2f}")


def accuracy(scratch: Path) -> None:
    runs = [in_baton(scratch, TRAINED_STEPS, PRIVATE, f"seed={seed}") for seed in (1, 2, 3)]
    scores = {
        "Baton": [run["models"]["net"]["accuracy"] for run in runs],
        "Opacus": [in_opacus("ghost/last", TRAINED_STEPS, seed)["accuracy"] for seed in (1, 2, 3)],
    }
    header(f"epsilon {runs[0]['privacy']['epsilon']:.2f}", "accuracy", "of each seed")
    for name, own in scores.items():
        row(name, f"{mean(own):.1%}", ", ".join(f"{one:.1%}" for one in own))


def matching(scratch: Path) -> None:
    parties, count = ("bank", "shop"), 100000
    (scratch / "bank.csv").write_text("id,u,y\n" + "".join(f"C-{i},{i % 7},{i % 2}\n" for i in range(count)))
    (scratch / "shop.csv").write_text("id,v\n" + "".join(f"C-{i + count // 2},{i % 3}\n" for i in range(count)))
    (scratch / "e.yaml").write_text("""
        data:
          - {device: bank, train: {csv: bank.csv, field: u, label: y}}
          - {device: shop, train: {csv: shop.csv, field: v}, unmatched: drop}
        models:
          net:
            layers: [{type: dense, units: 4, from: v}, {type: relu, name: shop},
                     {type: concat, from: [shop, u]}, {type: dense, units: 2}]
        train: {steps: 1}
        devices: {bank: {launch: join}, shop: {launch: join}}
        placement: [{device: shop, until: shop}, {device: bank}]
    """)
    run = start(scratch / "e.yaml", [], scratch / "run")
    while not (scratch / "run/join-token").exists() and run.poll() is None:
        time.sleep(0.05)
    words = [str(ROOT / "build/bin/baton-agent"), "--join=@run/join-token", "--data=."]
    agents = [subprocess.Popen([*words, f"--name={one}", f"--state={one}"], cwd=scratch) for one in parties]
    finish(run, scratch / "run")
    seconds = []
    for agent in agents:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        agent.wait()
        seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))
    header("ids of each party", *(f"processor seconds, {one}" for one in parties))
    row(f"{count:,}", *(f"{one:.1f}" for one in seconds))


def aggregation(scratch: Path) -> None:
    clients = [
        "data.test=",
        "data.device=phone",
        "placement=",
        "devices={phone: {count: 20, threads: 1}}",
        "train.epochs=",
    ]
    clients.append("clients={scheme: fedavg, partition: even, rounds: 3}")
    seconds: dict[str, list[float]] = {"plain": [], "secure": []}
    for _ in range(3):
        for name, own in seconds.items():
            run = train("cnn", [*clients, f"privacy.secure_aggregation={name == 'secure'}".lower()], scratch)
            events = [json.loads(line) for line in (run["out"] / "events.jsonl").read_text().splitlines()]
            ends = [event["time_s"] for event in events if event["event"] == "round"]
            own.append((ends[-1] - ends[0]) / (len(ends) - 1))
    header("20 clients", "a round, s", "beside a plain one")
    for name, own in seconds.items():
        row(name, with_spread(own), f"{median(own) / median(seconds['plain']):.2f}")


def defences(scratch: Path) -> None:
    layers = yaml.safe_load((ROOT / "configs/split-plain.yaml").read_text())["models"]["net"]["layers"]

    def with_noise(position: int, deviation: float) -> list[str]:
        noise = {"type": "noise", "clip": 10, "std": deviation, "name": "pool1"}
        before = [
            layer if isinstance(layer, str) else layer | {"name": f"own{i}"}
            for i, layer in enumerate(layers[:position])
        ]
        return [f"models.net.layers={json.dumps([*before, noise, *layers[position:]])}"]

    cases: dict[str, list[str]] = {"nothing": []}
    cases |= {
        f"nopeek, weight {weight}": [
            f"losses=[cross_entropy, {{type: nopeek, prediction: net.pool1, weight: {weight}}}]"
        ]
        for weight in (0.1, 10)
    }
    cases |= {f"noise {deviation}": with_noise(3, deviation) for deviation in (0.1, 0.5, 1)}
    cases |= {f"noise {deviation}, after the hidden layer": with_noise(9, deviation) for deviation in (1, 2)}
    header("", "accuracy", "rebuilt, dB", "by guessing", "audit, s")
    for name, settings in cases.items():
        run = train("split-plain", ["train.epochs=1", *settings], scratch)
        began = time.monotonic()
        (cut,) = json.loads(subprocess.check_output([*command("audit", run["out"], []), "--at=pool1", "--json"]))[
            "cuts"
        ]
        decibels = (f"{cut['inputs']['input'][key]:.1f}" for key in ("psnr_db", "guess_psnr_db"))
        row(name, f"{run['models']['net']['accuracy']:.1%}", *decibels, f"{time.monotonic() - began:.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["opacus"]:
        print(json.dumps(train_in_opacus(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))
    else:
        print_tables(__doc__, [speed, accuracy, matching, aggregation, defences])
