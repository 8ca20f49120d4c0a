"""Trains across a real link that is shaped to 20 Mbit/s each way, between network namespaces of its own."""

import json
import tempfile
from pathlib import Path

from cluster import Cluster
from network import LISTEN, make_network, shape
from planning import COMMON
from runs import header, row

BYTES_PER_S = 20e6 / 8
CUTS = {"mobilenetv2": "to32", "vit": "blocks.1"}


def measure(model: str, links: str, steps: int, prefixes: dict[str, list[str]]) -> tuple[float, float]:
    """Samples a second, and the bytes of activations in a second."""
    placement = f"placement=[{{device: near, until: {CUTS[model]}}}, {{device: far}}]"
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(Path(scratch), model, ["near", "far"], [*COMMON, placement, links, f"train.steps={steps}"])
        cluster.run.append(LISTEN)
        cluster.prefixes = prefixes
        with cluster:
            summary = cluster.summary()
        record = json.loads((cluster.out / "links.json").read_text())["links"]
    sent = sum(tensor["bytes"] for link in record for tensor in link["tensors"] if tensor["kind"] == "activation")
    return summary["samples_per_s"], sent / steps / summary["measured_step_s"]


def main() -> None:
    prefixes = make_network(["far"])
    shape("far", "20mbit")
    header("model", "fp32, samples/s", "share of the link", "int8 and bf16, samples/s", "ratio")
    for model in CUTS:
        plain, bytes_per_s = measure(model, "links={}", 20, prefixes)
        packed, _ = measure(model, "links={activations: int8, gradients: bf16}", 30, prefixes)
        row(model, f"{plain:.0f}", f"{bytes_per_s / BYTES_PER_S:.0%}", f"{packed:.0f}", f"{packed / plain:.2f}")


if __name__ == "__main__":
    main()
