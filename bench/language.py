"""Language models beside PEFT and llama.cpp: speed, memory, perplexity, and a model larger than its devices."""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import runs
import transformers
from cluster import ROOT
from runs import MIB, header, row

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = os.environ.get("BATON_LARGE_MODEL", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
BATON = ROOT / "build/bin/baton"
LLAMA = Path(os.environ["BATON_LLAMA_BIN"])
LENGTH = 256


def experiment(scratch: Path, model: str, rows: np.ndarray, labels: np.ndarray) -> Path:
    """LoRA on these rows, on one thread."""
    np.save(scratch / "x.npy", rows)
    np.save(scratch / "y.npy", labels)
    document = {
        "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
        "models": {"net": {"pretrained": model, "lora": {"rank": 8}}},
        "train": {"batch_size": 2, "optimizer": {"type": "adamw", "lr": 2e-4}},
        "devices": {"one": {"threads": 1}},
    }
    (scratch / "e.yaml").write_text(json.dumps(document))
    return scratch / "e.yaml"


def random_experiment(scratch: Path, model: str) -> Path:
    ids = np.random.default_rng(0).integers(1000, 9000, (32, LENGTH + 1))
    return experiment(scratch, model, ids[:, :-1], ids[:, 1:])


def largest_agent(summary: dict[str, Any]) -> float:
    return float(max(device["peak_rss_bytes"] for device in summary["devices"].values())) / MIB


def peer(dtype: str, micro_batches: int, steps: int) -> tuple[float, float]:
    words = [sys.executable, str(ROOT / "bench/language_peer.py"), SMALL, dtype, "2", str(micro_batches), str(steps)]
    result = json.loads(
        subprocess.check_output(words, env=os.environ | runs.TUNED_ALLOCATOR, stderr=subprocess.DEVNULL)
    )
    return result["tokens_per_s"], result["peak_bytes"] / MIB


def training(scratch: Path) -> None:
    file = random_experiment(scratch, SMALL)
    header("trainer", "micro-batches", "tokens/s", "peak, MiB")
    # Without the instructions for it, a step of PyTorch's bf16 takes minutes.
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    for dtype, micro_batches, steps in [("float32", 1, 4), ("float32", 2, 4), ("bfloat16", 1, 4 if has_bf16 else 1)]:
        row(f"PEFT, {dtype}", micro_batches, *(f"{figure:,.0f}" for figure in peer(dtype, micro_batches, steps)))
    for name, micro_batches, setting in [
        ("float32", 1, "seed=0"),
        ("bf16", 1, "train.precision=bf16"),
        ("`int8`", 1, "models.net.quantize=int8"),
        ("`int8`", 2, "models.net.quantize=int8"),
        ("`int8`, with `memory: 384MiB`", 1, "models.net.quantize=int8 devices.one.memory=384MiB"),
        ("`int4`", 2, "models.net.quantize=int4"),
    ]:
        summary = runs.train(file, [*setting.split(), "train.steps=7", f"train.micro_batches={micro_batches}"], scratch)
        row(f"Baton, {name}", micro_batches, f"{summary['tokens_per_s']:,.0f}", f"{largest_agent(summary):,.0f}")


def small_devices(scratch: Path) -> None:
    file = random_experiment(scratch, LARGE)
    common = ["models.net.quantize=int4", "train.steps=4", "train.micro_batches=2", "recovery.checkpoint_every=2"]
    three = "devices={" + ", ".join(f"{name}: {{threads: 1, memory: 600MiB}}" for name in "abc") + "}"
    header("run", "largest agent, MiB", "orchestrator, MiB", "recoveries", "final weights")
    for name, settings in [
        ("three agents", [three]),
        ("three agents, one killed", [three, "faults=[{at_step: 3, kill: b}, {at_step: 3, start: b}]"]),
        ("one agent", ["devices.one.memory=600MiB"]),
    ]:
        summary = runs.train(file, common + settings, scratch)
        weights = hashlib.sha256((summary["out"] / "net.safetensors").read_bytes()).hexdigest()[:8]
        orchestrator = f"{summary['orchestrator']['peak_rss_bytes'] / MIB:.0f}"
        row(
            name,
            f"{largest_agent(summary):.0f}",
            orchestrator,
            summary["recoveries"],
            weights,
        )


def untrained_run(file: Path, scratch: Path, *settings: str) -> dict[str, Any]:
    """Its one step is too small to change anything."""
    hardly = ["train.steps=1", "train.batch_size=1", "train.optimizer={type: sgd, lr: 1e-20}", "devices="]
    return runs.train(file, [*hardly, "models.net.lora.targets=model.layers.23.mlp.down_proj", *settings], scratch)


def in_gguf(run: Path, kind: str) -> Path:
    whole, rounded = run / "whole.gguf", run / f"{kind}.gguf"
    subprocess.run([BATON, "export", run, f"--output={whole}"], check=True, capture_output=True)
    subprocess.run([LLAMA / "llama-quantize", whole, rounded, kind], check=True, capture_output=True)
    return rounded


def perplexity(scratch: Path) -> None:
    """Both score the second half of each chunk, as llama-perplexity does."""
    chunks, length = 12, 512
    names = ["literature", "science", "people"]
    text = "".join((Path("/usr/share/games/fortunes") / name).read_text() for name in names).replace("\n%\n", "\n\n")
    (scratch / "text").write_text(text)
    ids = np.array(transformers.AutoTokenizer.from_pretrained(LARGE)(text).input_ids[: chunks * length])
    rows = ids.reshape(chunks, length)
    labels = np.full_like(rows, -100)
    labels[:, length // 2 : -1] = rows[:, length // 2 + 1 :]
    file = experiment(scratch, LARGE, rows, labels)
    test = "data.test={arrays: {input: x.npy, label: y.npy}}"
    header("weights", "perplexity", "over float32")
    summaries = []
    for name, bits in [("float32", ""), ("`int8`", "int8"), ("`int4`", "int4")]:
        summaries.append(untrained_run(file, scratch, test, f"models.net.quantize={bits}"))
        exact, figure = (summaries[index]["models"]["net"]["perplexity"] for index in (0, -1))
        row(f"Baton, {name}", f"{figure:.3f}", f"{figure / exact - 1:+.2%}")
    words = ["-m", str(in_gguf(summaries[0]["out"], "Q4_0")), "-f", str(scratch / "text"), "--chunks", str(chunks)]
    said = subprocess.run([LLAMA / "llama-perplexity", *words, "-c", str(length)], capture_output=True, text=True)
    figure = float(re.findall(r"PPL = ([\d.]+)", said.stdout + said.stderr)[-1])
    row("llama.cpp, Q4_0", f"{figure:.3f}", f"{figure / exact - 1:+.2%}")


def generating(scratch: Path) -> None:
    header("model", "Baton with `int8`, tokens/s", "llama.cpp with Q8_0", "ratio")
    for model, tokens in [(SMALL, "128"), (LARGE, "32")]:
        gguf = in_gguf(untrained_run(random_experiment(scratch, model), scratch)["out"], "Q8_0")
        options = ["--quantize=int8", "--raw", "--prompt=1, 2, 3,", f"--max-tokens={tokens}", "--threads=1", "--json"]
        ours, theirs = [], []
        for _ in range(3):
            ours.append(json.loads(subprocess.check_output([BATON, "generate", model, *options]))["tokens_per_s"])
            words = ["-m", str(gguf), "-t", "1", "-p", "0", "-n", tokens, "-r", "1", "-o", "json"]
            said = subprocess.check_output([os.environ["BATON_LLAMA_BENCH"], *words], stderr=subprocess.DEVNULL)
            theirs.append(json.loads(said)[0]["avg_ts"])
        row(
            model.split("/")[1],
            runs.with_spread(ours),
            runs.with_spread(theirs),
            f"{median(ours) / median(theirs):.2f}",
        )


if __name__ == "__main__":
    runs.print_tables(__doc__, [training, small_devices, perplexity, generating])
