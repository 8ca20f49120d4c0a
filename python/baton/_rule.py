"""A user's own rule for combining the clients' weights, as the library calls it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._arrays import Array, copy_arrays, for_engine, view_of
from ._errors import error
from ._library import CRound, library


@dataclass(frozen=True)
class Upload:
    """One client's result of a round."""

    __module__ = "baton"

    client: str
    # How many it has trained on in this round.
    samples: int
    # With `buffer`: the rounds that have ended since it got its weights. Its change is already made smaller for that.
    staleness: int
    weights: dict[str, Array]


# From the round's first weights, the uploads and its own state, which it may change. It gives the new weights.
Rule = Callable[[dict[str, Array], list[Upload], dict[str, Any]], Mapping[str, Any]]


def apply_rule(rule: Rule, given: CRound) -> None:
    """The rule gets copies, so it may write into them and keep them."""
    uploads = [
        Upload(upload.client.decode(), upload.samples, upload.staleness, copy_arrays(upload.weights))
        for upload in given.uploads[: given.upload_count]
    ]
    state: dict[str, Any] = copy_arrays(given.state)
    weights = rule(copy_arrays(given.weights), uploads, state)
    if not isinstance(weights, Mapping):
        raise error("data", f"`aggregate` has returned a {type(weights).__name__}, but must return a dict of weights")
    for handle, values, what in ((given.new_weights, weights, "weight"), (given.new_state, state, "state")):
        for name, value in values.items():
            if not isinstance(name, str):
                raise error("data", f"`aggregate` has given a {what} the name {name!r}, which is no text")
            array = for_engine(value, f"the {what} '{name}' from `aggregate`")
            library().baton_tensors_add(handle, name.encode(), view_of(array))
