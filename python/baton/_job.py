"""One command of the orchestrator, which works in a thread of the library."""

import ctypes
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._arrays import Array, Memory, take_arrays, view_of, views_of
from ._errors import Error, Stop, error
from ._library import FOLDER, CSamples, LoadFunction, RuleFunction, library, to_json
from ._rule import Rule, apply_rule

Event = dict[str, Any]
Callback = Callable[[Event], object]
# Python answers Ctrl-C only between two calls of the library.
_POLL_MS = 100
# The commands that may start agents.
_LAUNCHING = ("run", "eval", "predict", "generate")


@dataclass
class Supply:
    """Samples that are made as a run needs them."""

    count: int
    # The fields of one sample, in the engine's types.
    example: dict[str, Array]
    # Takes the numbers of some samples and their seeds, and fills an array for each field with a row for each.
    load: Callable[[list[int], list[int], list[Array]], None]


@dataclass
class Result:
    figures: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)


class Job:
    """It starts at once. One thread at a time follows it, and any may stop it."""

    def __init__(
        self,
        command: str,
        options: Mapping[str, Any],
        listeners: Sequence[Callback],
        supplies: Mapping[str, Supply] | None = None,
        inputs: Mapping[str, Array] | None = None,
        callbacks: Sequence[Callback] = (),
        rule: Rule | None = None,
    ) -> None:
        """`listeners` are the package's own, and `callbacks` the user's. One that has raised is not called again."""
        self._listeners, self._callbacks = list(listeners), list(callbacks)
        self._has_ended = False
        self._is_stopping = False
        # What a listener has raised, or Ctrl-C. It is raised again once the job has ended.
        self._raised: BaseException | None = None
        # What the user's code has raised when the library called it, for a sample or for a round.
        self._users_failure: BaseException | None = None
        # What the library points into.
        self._lent: list[object] = [inputs]
        self._lock = threading.Lock()
        self._handle = ctypes.c_void_p()
        if command in _LAUNCHING:
            options = {"agent": FOLDER / "bin/baton-agent", **options}
        library().baton_job_open(command.encode(), to_json(options).encode(), self._handle)
        try:
            for name, supply in (supplies or {}).items():
                library().baton_job_supply(self._handle, self._samples(name, supply))
            for name, array in (inputs or {}).items():
                library().baton_job_give(self._handle, name.encode(), view_of(array))
            if rule is not None:
                self._lent.append(RuleFunction(self._guarded(lambda given: apply_rule(rule, given.contents))))
                library().baton_job_aggregate(self._handle, self._lent[-1], None)
            library().baton_job_start(self._handle)
        except BaseException:
            self._close()
            raise

    def _guarded(self, function: Callable[..., None]) -> Callable[..., int]:
        """As the library calls it: with a context first, and for a status."""

        def call(_: object, *arguments: Any) -> int:
            try:
                function(*arguments)
            except BaseException as failure:
                self._users_failure = self._users_failure or failure
                return 1
            return 0

        return call

    def _samples(self, name: str, supply: Supply) -> CSamples:
        examples = list(supply.example.values())

        @self._guarded
        def load(count: int, samples: Any, seeds: Any, places: Any) -> None:
            memories = [Memory(places[index], one.dtype, (count, *one.shape)) for index, one in enumerate(examples)]
            supply.load(samples[:count], seeds[:count], [np.asarray(memory) for memory in memories])

        names = (ctypes.c_char_p * len(examples))(*(key.encode() for key in supply.example))
        samples = CSamples(name.encode(), supply.count, len(examples), names, views_of(examples), LoadFunction(load))
        self._lent.append(samples)
        return samples

    def stop(self, insists: bool = False) -> None:
        """A run saves a checkpoint first, unless it is already stopping and the caller insists."""
        with self._lock:
            if insists:
                self.drop_callbacks()
            if insists or not self._is_stopping:
                library().baton_job_stop(self._handle)
            self._is_stopping = True

    def drop_callbacks(self) -> None:
        """For a caller that will not wait for them. A slow one may be far behind."""
        self._callbacks = []

    def follow(self, until: str = "ended") -> bool:
        """Hands its events to the listeners, up to one of this kind. Returns whether it goes on undisturbed."""
        while not self._has_ended:
            try:
                if self._hand_on_event() == until and self._raised is None:
                    break
            except Stop:
                self.stop()
            except KeyboardInterrupt as interrupt:
                self.stop(insists=self._raised is not None)
                self._raised = interrupt
            except BaseException as failure:
                self.stop()
                self._raised = self._raised or failure
        return not self._has_ended

    def _hand_on_event(self) -> str | None:
        message = ctypes.c_char_p()
        library().baton_job_next(self._handle, _POLL_MS, message)
        if message.value is None:
            return None
        event = json.loads(message.value)
        self._has_ended = event["event"] == "ended"
        failures = []
        for listener in [*self._listeners, *self._callbacks]:
            try:
                listener(dict(event))
            except Exception as failure:
                failures.append(failure)
                self._callbacks = [other for other in self._callbacks if other is not listener]
        if failures:
            # A fault counts for more than a wish to stop.
            raise min(failures, key=lambda failure: isinstance(failure, Stop))
        return str(event["event"])

    def finish(self) -> Result:
        """Follows it to its end, and frees it. Raises its failure, or what has interrupted it."""
        try:
            self.follow()
            if self._raised is not None:
                raise self._raised
            figures, tensors = ctypes.c_char_p(), ctypes.c_void_p()
            library().baton_job_wait(self._handle, figures, tensors)
            return Result(json.loads(figures.value or "{}"), take_arrays(tensors))
        except Error as failure:
            cause = self._users_failure
            if cause is None or failure.code != "data":
                raise
            if isinstance(cause, Error):
                raise cause from None
            what = str(failure).partition("error[data]: ")[2]
            raise error("data", f"{what}: {type(cause).__name__}: {cause}") from cause
        finally:
            self._close()

    def _close(self) -> None:
        with self._lock:
            handle, self._handle = self._handle, ctypes.c_void_p()
        library().baton_job_close(handle)
