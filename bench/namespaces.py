"""Prints a table of docs/performance.md: two agents in network namespaces of their own, so over TCP and encrypted."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from cluster import Cluster
from network import LISTEN, make_network
from real_size import BATCHES, WARM_UP_STEPS
from runs import header, row, train, with_spread
from scaling import ROUNDS, TWO_AGENTS, prepare, shape_of
from step_times import SHARES, shares_of_step, step_s

AGENTS = ["a", "b"]


def compare(name: str, scratch: Path, prefixes: dict[str, list[str]]) -> tuple[float, ...]:
    """Over one agent: the gain between namespaces, that of two local agents, and that of two separate runs."""
    config, settings, steps = prepare(name, scratch)
    settings.append(f"train.steps={WARM_UP_STEPS + steps + 1}")
    alone = [*settings, "devices={a: {threads: 1}}"]

    def between_namespaces(micro_batches: int) -> tuple[float, int, dict[str, Any]]:
        split = [*settings, f"train.micro_batches={micro_batches}"]
        cluster = Cluster(Path(tempfile.mkdtemp(dir=scratch)), config, AGENTS, split)
        cluster.run += [LISTEN, "--trace"]
        cluster.prefixes = prefixes
        with cluster:
            run = cluster.summary() | {"out": cluster.out}
        return step_s(run, steps, WARM_UP_STEPS), micro_batches, run

    counts = [2, 4]
    one, local, apart, separate = [], [], [], []
    for _ in range(ROUNDS):
        one.append(step_s(train(config, alone, scratch), steps, WARM_UP_STEPS))
        seconds, count, run = min(map(between_namespaces, counts), key=lambda tried: tried[0])
        apart.append(seconds)
        counts = [count]
        run_here = train(config, [*settings, TWO_AGENTS, f"train.micro_batches={count}"], scratch)
        local.append(step_s(run_here, steps, WARM_UP_STEPS))
        # They exchange nothing, so this is the most that the two cores can give.
        with ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda _: train(config, alone, scratch), AGENTS))
        separate.append(1 / sum(1 / step_s(each, steps, WARM_UP_STEPS) for each in runs))
    gains = tuple(median(one) / median(times) for times in (apart, local, separate))
    cells = [with_spread([BATCHES[name] / s for s in apart]), f"{shape_of(run['stages'])}, in {count}"]
    row(name, *cells, shares_of_step(run, steps, WARM_UP_STEPS), *(f"{gain:.2f}" for gain in gains))
    return gains


def main() -> None:
    prefixes = make_network(AGENTS)
    header("model", "samples/s", "their plan", SHARES, "over one agent", "two local agents", "two separate runs")
    gains = []
    for name in BATCHES:
        with tempfile.TemporaryDirectory() as scratch:
            gains.append(compare(name, Path(scratch), prefixes))
    row("geometric mean", "", "", "", *(f"**{geometric_mean(column):.2f}**" for column in zip(*gains, strict=True)))


if __name__ == "__main__":
    main()
