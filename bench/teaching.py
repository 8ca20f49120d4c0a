"""Runs configs/language/half-the-blocks.yaml, with its control, with all logits, and with `on_policy`."""

import argparse
import json
import random
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from typing import Any

from cluster import ORCHESTRATOR, ROOT, Cluster, Log
from runs import header, row, with_spread

SLOW_LINK = "devices.server.emulate={bandwidth: 2Mbit, latency: 10ms}"
VARIANTS = {
    "control": ["losses=[cross_entropy]"],
    "top 32": [SLOW_LINK],
    # At 192 KiB a token, the slow link would take most of a second for each.
    "all logits": ["losses.0.top_k=0"],
    "on policy": [SLOW_LINK, "losses.0.on_policy={share: 0.25, max_tokens: 24}"],
}
HELD_OUT = 96
TIMED_SAMPLES = 160


def write_sayings(count: int) -> None:
    """From Debian's fortunes. The prompt has a saying's first words, and the answer is the rest."""
    sayings = set()
    for path in Path("/usr/share/games/fortunes").iterdir():
        if path.is_file() and not path.suffix:
            for fortune in path.read_text(errors="replace").split("\n%\n"):
                text = " ".join(fortune.split("\t--")[0].split())
                if 130 <= len(text) <= 160 and sum(not (letter.isalpha() or letter == " ") for letter in text) < 8:
                    sayings.add(text)
    ordered = sorted(sayings)
    random.Random(0).shuffle(ordered)
    folder = ROOT / "configs/data/files"
    folder.mkdir(parents=True, exist_ok=True)
    for name, chosen in [("test", ordered[:HELD_OUT]), ("train", ordered[HELD_OUT:][:count])]:
        halves = (text.split(" ", 4) for text in chosen)
        samples = ({"system": "Go on.", "prompt": " ".join(words[:4]), "completion": words[4]} for words in halves)
        (folder / f"sayings-{name}.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))


def run(scratch: Path, settings: list[str]) -> dict[str, Any]:
    """The agents keep their state folders, so only the first run sends them the frozen weights."""
    shutil.rmtree(scratch / "run", ignore_errors=True)
    with Cluster(scratch, "language/half-the-blocks", ["server", "device"], settings) as cluster:
        if cluster.processes[ORCHESTRATOR].wait() != 0:
            raise RuntimeError((scratch / f"{ORCHESTRATOR}.log").read_text())
        summary = cluster.summary()
    times = [line["time_s"] for line in Log(cluster.out / "metrics.jsonl").read() if "lr" in line]
    steps = [later - earlier for earlier, later in pairwise(times)]
    links = json.loads((cluster.out / "links.json").read_text())["links"]
    sent = sum(
        tensor["bytes"]
        for link in links
        for tensor in link["tensors"]
        if "server" in (link["from"], link["to"]) and tensor["kind"] in ("activation", "field")
    )
    # The first steps are those in which the teacher gets ahead.
    return summary | {"step_s": mean(steps[4:] or [0]), "sent": sent, "seconds": times[-1] - times[0]}


def quality(scratch: Path, seeds: int) -> None:
    header("student", "perplexity, by seed", "mean", "seconds a step")
    for name, settings in VARIANTS.items():
        runs = [run(scratch, [*settings, f"seed={seed}"]) for seed in range(seeds)]
        values = [one["models"]["student"]["perplexity"] for one in runs]
        step_s = mean(one["step_s"] for one in runs)
        row(name, ", ".join(f"{value:.1f}" for value in values), f"{mean(values):.1f}", f"{step_s:.2f}")
    print(f"\nThe teacher's perplexity is {runs[0]['models']['teacher']['perplexity']:.1f}.")


def speed(scratch: Path) -> None:
    # A student of one block leaves the teacher's own speed, and a cache that is there the student's own.
    sides = {
        "the teacher alone": ["models.student.keep_layers=1", "losses.1.weight=0"],
        "the student alone": [f"models.teacher.cache={{folder: {scratch / 'cache'}}}"],
        "both": [SLOW_LINK],
    }
    short = [f"data.train.limit={TIMED_SAMPLES}", "data.test="]
    rounds = [{name: run(scratch, [*settings, *short]) for name, settings in sides.items()} for _ in range(3)]
    times = {name: [runs[name]["step_s"] for runs in rounds] for name in sides}
    header("run", "seconds a step")
    for name, found in times.items():
        row(name, with_spread(found))
    teacher_s, student_s, pair_s = map(median, times.values())
    print(f"\nBoth reach {max(teacher_s, student_s) / pair_s:.0%} of the slower one alone.")
    pair = rounds[0]["both"]
    tokens = pair["tokens_per_s"] / pair["samples_per_s"] * TIMED_SAMPLES
    print(f"A token takes {pair['sent'] / tokens:.0f} bytes on the server's link, both ways and with the padding.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=512, help="to train on")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=["quality", "speed"])
    options = parser.parse_args()
    write_sayings(options.samples)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        # The agents fetch the frozen weights now, over a link that is not slowed.
        run(scratch, ["train.steps=1", "data.test="])
        if options.only != "speed":
            quality(scratch, options.seeds)
        if options.only != "quality":
            speed(scratch)


if __name__ == "__main__":
    main()
