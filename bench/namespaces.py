"""Prints a table of docs/performance.md: two agents in network namespaces of their own, so over TCP and encrypted."""

import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from cluster import Cluster
from network import LISTEN, make_network
from real_size import BATCHES, WARM_UP_STEPS
from runs import header, row, train, with_spread
from scaling import ROUNDS, prepare, shape_of
from step_times import step_s

AGENTS = ["a", "b"]
MICRO_BATCHES = 4


def compare(name: str, scratch: Path, prefixes: dict[str, list[str]]) -> tuple[float, float]:
    """Over one agent: the gain between namespaces, and that of two local agents, which share memory."""
    config, settings, steps = prepare(name, scratch)
    settings.append(f"train.steps={WARM_UP_STEPS + steps + 1}")
    split = [*settings, f"train.micro_batches={MICRO_BATCHES}"]
    one, local, apart = [], [], []
    for _ in range(ROUNDS):
        one.append(step_s(train(config, [*settings, "devices={a: {threads: 1}}"], scratch), steps, WARM_UP_STEPS))
        local.append(
            step_s(train(config, [*split, "devices={a: {threads: 1}, b: {threads: 1}}"], scratch), steps, WARM_UP_STEPS)
        )
        cluster = Cluster(Path(tempfile.mkdtemp(dir=scratch)), config, AGENTS, split)
        cluster.run.append(LISTEN)
        cluster.prefixes = prefixes
        with cluster:
            stages = cluster.summary()["stages"]
        apart.append(step_s({"out": cluster.out}, steps, WARM_UP_STEPS))
    gains = median(one) / median(apart), median(one) / median(local)
    row(name, with_spread([BATCHES[name] / s for s in apart]), shape_of(stages), *(f"{gain:.2f}" for gain in gains))
    return gains


def main() -> None:
    prefixes = make_network(AGENTS)
    header("model", "samples/s", "their plan", "over one agent", "two local agents over one")
    gains = []
    for name in BATCHES:
        with tempfile.TemporaryDirectory() as scratch:
            gains.append(compare(name, Path(scratch), prefixes))
    row("geometric mean", "", "", *(f"**{geometric_mean(column):.2f}**" for column in zip(*gains, strict=True)))


if __name__ == "__main__":
    main()
