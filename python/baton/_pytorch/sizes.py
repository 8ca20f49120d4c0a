"""How long a run is, and how large its batches are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import error

_KEYS = ("batch_size", "micro_batches", "epochs", "steps", "rounds", "local_epochs", "average_every")


@dataclass(frozen=True)
class Sizes:
    """With clients, a run has no more steps than this, and its last batches have other sizes."""

    samples: int
    batch_size: int
    micro_batches: int
    steps: int

    @staticmethod
    def of(train: Mapping[str, Any], clients: Any, changes: Mapping[str, Any] | None, samples: int) -> "Sizes":
        """From the keys of `train` and of `clients`, and the `set` that may change them."""
        changed = {key.removeprefix("train.").removeprefix("clients."): value for key, value in (changes or {}).items()}
        stated = {**train, **(clients if isinstance(clients, Mapping) else {}), **changed}
        if stated.get("average_every") == "epoch":
            del stated["average_every"]
        sizes = {key: stated[key] for key in _KEYS if key in stated}
        if wrong := [key for key, value in sizes.items() if not isinstance(value, int | np.integer) or value < 1]:
            raise error("value", f"'{wrong[0]}' must be a whole number from 1 on, but is {sizes[wrong[0]]!r}")
        epoch = math.ceil(samples / sizes["batch_size"])
        limits = {
            "epochs": epoch,
            "steps": 1,
            "rounds": sizes.get("average_every", sizes.get("local_epochs", 1) * epoch),
        }
        steps = int(min((sizes[key] * each for key, each in limits.items() if key in sizes), default=epoch))
        return Sizes(samples, int(sizes["batch_size"]), int(sizes["micro_batches"]), steps)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.samples / self.batch_size)

    def of_micro_batches(self) -> set[int]:
        """The largest, and the smallest of an epoch's last batch."""
        last = self.samples % self.batch_size or self.batch_size
        return {math.ceil(min(self.batch_size, self.samples) / self.micro_batches), max(1, last // self.micro_batches)}
