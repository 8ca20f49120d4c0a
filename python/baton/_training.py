"""A run of training that this process has started, from its options to its end."""

import atexit
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import Error, error, warn
from ._job import Callback, Event, Job, Supply
from ._library import to_json
from ._progress import TensorBoard, screen, show_warnings
from ._rule import Rule

PathLike = str | os.PathLike[str]
# What errors call an experiment that is a dict, and the start of its run folder's name.
_DICT_NAME = "experiment"


def assignments(changes: Mapping[str, Any] | None) -> list[str]:
    """As `--set` takes them."""
    return [f"{key}={to_json(value)}" for key, value in (changes or {}).items()]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The keywords that `run` and `fit` share. docs/python.md describes them."""

    out: PathLike | None = None
    set: Mapping[str, Any] | None = None
    resume: bool = False
    background: bool = False
    callbacks: Sequence[Callback] | Callback = ()
    progress: bool = True
    tensorboard: PathLike | bool = False
    listen: str | None = None
    advertise: str | None = None
    token_from: PathLike | None = None
    web: str | None = None
    web_url: str | None = None
    certificate: PathLike | None = None
    certificate_key: PathLike | None = None
    metrics: str | None = None
    profile: bool = False
    trace: bool = False
    aggregate: Rule | None = None

    def listeners(self) -> list[Callback]:
        # The screen comes first, so that it takes its bar away before a warning is printed.
        listeners: list[Callback] = [screen()] if self.progress else []
        if self.tensorboard:
            listeners.append(TensorBoard(None if self.tensorboard is True else Path(self.tensorboard).absolute()))
        return listeners

    def users_callbacks(self) -> list[Callback]:
        return [self.callbacks] if callable(self.callbacks) else list(self.callbacks or ())

    def for_library(self) -> dict[str, Any]:
        passed_on = ("resume", "listen", "advertise", "web", "web_url", "metrics", "profile", "trace")
        paths = {name: getattr(self, name) for name in ("out", "token_from", "certificate", "certificate_key")}
        if self.aggregate is not None and not callable(self.aggregate):
            hint = "a built-in rule is named by the key clients.aggregate"
            raise error("usage", f"`aggregate` is a {type(self.aggregate).__name__}, but must be a function", hint)
        own_rule = {} if self.aggregate is None else {"clients.aggregate": "supplied"}
        return {
            "set": assignments({**(self.set or {}), **own_rule}),
            **{name: getattr(self, name) for name in passed_on},
            # The caller may change its working folder while the run goes on.
            **{name: Path(path).absolute() for name, path in paths.items() if path is not None},
        }


class Training:
    """Its constructor returns once the run listens, so that a mistake in the experiment is raised there."""

    def __init__(
        self,
        experiment: PathLike | Mapping[str, Any],
        options: RunOptions,
        supplies: Mapping[str, Supply] | None = None,
        on_end: Callable[["Training"], None] = lambda _: None,
    ) -> None:
        """`on_end` is called once the run has finished, or has stopped at the caller's wish."""
        self.folder = Path()
        self.first_step = 0
        self.supplies = supplies
        self._has_skipped = False
        self._on_end = on_end
        self._failure: BaseException | None = None
        self._ended = threading.Event()
        self._follower = threading.current_thread()
        self._text = to_json(experiment, indent=1) if isinstance(experiment, Mapping) else None
        self._file = Path(_DICT_NAME if isinstance(experiment, Mapping) else experiment).absolute()
        stated = {"file": self._file, "text": self._text, **options.for_library()}
        listeners = [self._note, *options.listeners(), self._warn]
        self._job = Job("run", stated, listeners, supplies, callbacks=options.users_callbacks(), rule=options.aggregate)
        atexit.register(self._end_at_exit, os.getpid())
        if options.background and self._job.follow(until="listening"):
            self._follower = threading.Thread(target=self._finish_in_background, name="baton", daemon=True)
            self._follower.start()
        else:
            self._finish()
            self.wait()

    def _note(self, event: Event) -> None:
        if event["event"] == "folder":
            self.folder = Path(event["folder"])
        elif event["event"] == "resumed":
            self.first_step = event["step"]

    def _warn(self, event: Event) -> None:
        if event["event"] == "warning":
            show_warnings(event | {"text": self._without_place(event["text"])})
        elif event.get("skipped") and not self._has_skipped:
            self._has_skipped = True
            warn(f"step {event['step']} is skipped, because its gradient is not finite. The summary counts such steps")

    def _without_place(self, text: str) -> str:
        """A line number in a dict's JSON would mean nothing to its author."""
        return text if self._text is None else re.sub(rf"^{re.escape(str(self._file))}(:\d+)*: ", "", text)

    def _finish(self) -> None:
        try:
            self._job.finish()
            self._on_end(self)
        except Error as failure:
            failure.args = (failure.code, self._without_place(str(failure)))
            self._failure = failure
        except BaseException as failure:
            self._failure = failure
        finally:
            self._ended.set()
            atexit.unregister(self._end_at_exit)

    def _finish_in_background(self) -> None:
        self._finish()
        # Nobody may ever wait for it.
        if self._failure is not None:
            print(f"The run in {self.folder} has failed: {self._failure}", file=sys.stderr)

    def _end_at_exit(self, owner: int) -> None:
        """The run saves a checkpoint. It must end before the interpreter, which it may ask for samples."""
        # A forked process has none of the run's threads.
        if os.getpid() == owner:
            self._job.stop()
            self._job.drop_callbacks()
            self._ended.wait()

    @property
    def is_going(self) -> bool:
        return not self._ended.is_set()

    def stop(self) -> None:
        self._job.stop()
        # A callback cannot wait for the end, since that waits for the callback.
        if threading.current_thread() is not self._follower or not self.is_going:
            self.wait()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Returns whether it has ended, and raises its failure."""
        try:
            has_ended = self._ended.wait(timeout_s)
        except KeyboardInterrupt:
            self._job.stop(insists=True)
            self._ended.wait()
            raise
        if has_ended and self._failure is not None:
            raise self._failure
        return has_ended
