"""How long the steps of a finished run took, and what its devices did in them."""

import json
from collections import defaultdict
from typing import Any

from cluster import Log

SHARES = "passes, sums and updates, waiting"


def step_s(run: dict[str, Any], steps: int, warm_up: int) -> float:
    """Without the last step, which also takes the final checkpoint."""
    ends = [line["time_s"] for line in Log(run["out"] / "metrics.jsonl").read()]
    return float(ends[warm_up + steps - 1] - ends[warm_up - 1]) / steps


def work_s(run: dict[str, Any], steps: int, warm_up: int) -> dict[str, dict[str, float]]:
    """From a run's trace: the seconds of a step that each device's engine has spent on each kind of job."""
    trace = json.loads((run["out"] / "trace.json").read_text())
    names = {entry["pid"]: entry["args"]["name"] for entry in trace if entry["name"] == "process_name"}
    work: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for entry in trace:
        if entry["ph"] == "X" and warm_up < entry["args"]["step"] <= warm_up + steps:
            work[names[entry["pid"]]][entry["name"]] += entry["dur"] / 1e6 / steps
    return work


def shares_of_step(run: dict[str, Any], steps: int, warm_up: int) -> str:
    """How the devices in use have spent a traced run: on passes, on sums and updates, and waiting."""
    devices_work = work_s(run, steps, warm_up).values()
    available = step_s(run, steps, warm_up) * len(devices_work)
    passes = sum(own["forward"] + own["backward"] + own["deferred"] for own in devices_work) / available
    busy = sum(sum(own.values()) for own in devices_work) / available
    return f"{passes:.0%}, {busy - passes:.0%}, {max(0, 1 - busy):.0%}"
