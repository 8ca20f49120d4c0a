"""Trains across a real link that is shaped to 20 Mbit/s each way, between network namespaces of its own."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

from cluster import Cluster, Log
from network import LISTEN, make_network, shape
from planning import COMMON
from runs import header, row

BYTES_PER_S = 20e6 / 8
CUTS = {"mobilenetv2": "to32", "vit": "blocks.1"}
STEPS = 12


def measure(model: str, links: str, prefixes: dict[str, list[str]]) -> tuple[float, float, float]:
    """The median step's seconds, a step's bytes in the fuller direction, and the seconds lost to a checkpoint."""
    placement = f"placement=[{{device: near, until: {CUTS[model]}}}, {{device: far}}]"
    settings = [*COMMON, placement, links, f"train.steps={STEPS}", "recovery.checkpoint_every=7"]
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(Path(scratch), model, ["near", "far"], settings)
        cluster.run.append(LISTEN)
        cluster.prefixes = prefixes
        with cluster:
            cluster.summary()
        record = json.loads((cluster.out / "links.json").read_text())["links"]
        times = [line["time_s"] for line in Log(cluster.out / "metrics.jsonl").read()]
    steps = [later - earlier for earlier, later in pairwise(times)]
    kinds = ("activation", "external error")
    sent = max(sum(tensor["bytes"] for tensor in link["tensors"] if tensor["kind"] in kinds) for link in record)
    return median(steps), sent / STEPS, sum(steps) - len(steps) * median(steps)


def main() -> None:
    prefixes = make_network(["far"])
    shape("far", "20mbit")
    header("model", "fp32 step, s", "share of the link", "int8 and bf16, s", "ratio", "a checkpoint, s")
    for model in CUTS:
        plain, sent, lost = measure(model, "links={}", prefixes)
        packed, _, _ = measure(model, "links={activations: int8, gradients: bf16}", prefixes)
        share = sent / plain / BYTES_PER_S
        row(model, f"{plain:.2f}", f"{share:.0%}", f"{packed:.2f}", f"{plain / packed:.2f}", f"{lost:.0f}")


if __name__ == "__main__":
    main()
