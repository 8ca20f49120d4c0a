"""Makes a Dataset's random transforms follow from each sample's seed."""

import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Generator:
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]
    # One number, which tells whether anything else has been drawn since the seeding.
    draw: Callable[[], float]


# All three are Mersenne Twisters, which would draw alike from one seed.
_GENERATORS = (
    _Generator(random.getstate, random.setstate, lambda seed: random.seed(f"{seed}"), random.random),
    _Generator(
        np.random.get_state,
        np.random.set_state,
        lambda seed: np.random.seed([seed >> 32, seed & 0xFFFFFFFF]),
        np.random.random,
    ),
    _Generator(
        torch.get_rng_state,
        torch.set_rng_state,
        torch.default_generator.manual_seed,
        lambda: torch.rand((), dtype=torch.float64, device="cpu").item(),
    ),
)


class Seeding:
    """Seeding takes longer than most samples do, so it is left out for a global generator that no sample has used."""

    def __init__(self) -> None:
        # PyTorch's is quick to seed, and a sample may use it unnoticed, as under fork_rng.
        self._used = [_GENERATORS[-1]]
        self._first_draws: dict[_Generator, float] = {}

    def run_each(self, action: Callable[[int], None], seeds: Sequence[int]) -> None:
        """Calls it with the index of each seed, perhaps more than once. The generators end as they were."""
        with _LOCK:
            states = [generator.get_state() for generator in _GENERATORS]
            try:
                while newly_used := self._try(action, seeds):
                    self._used += newly_used
            finally:
                for generator, state in zip(_GENERATORS, states, strict=True):
                    generator.set_state(state)

    def _first_draw(self, generator: _Generator) -> float:
        if generator not in self._first_draws:
            generator.seed(0)
            self._first_draws[generator] = generator.draw()
        return self._first_draws[generator]

    def _try(self, action: Callable[[int], None], seeds: Sequence[int]) -> list[_Generator]:
        """Returns the generators that it has drawn from without their seeds."""
        watched = {generator: self._first_draw(generator) for generator in _GENERATORS if generator not in self._used}
        for generator in watched:
            generator.seed(0)
        for index, seed in enumerate(seeds):
            for generator in self._used:
                generator.seed(seed)
            action(index)
        return [generator for generator, first_draw in watched.items() if generator.draw() != first_draw]
