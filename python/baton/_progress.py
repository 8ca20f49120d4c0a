"""Listeners that show a job: in a terminal, in a notebook, and in TensorBoard."""

import html
import math
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._errors import require, warn
from ._job import Callback, Event

_LEAST_SHOWN_DOWNLOAD_BYTES = 4 << 20


def show_warnings(event: Event) -> None:
    if event["event"] == "warning":
        warn(event["text"].replace("warning: ", "", 1))


def _bar_of(event: Event) -> tuple[float, str] | None:
    """The share that is done, and the words beside it."""
    if event["event"] == "progress":
        return event["step"] / max(event["steps"], 1), event["text"]
    if event["event"] == "download" and event["total_bytes"] >= _LEAST_SHOWN_DOWNLOAD_BYTES:
        return event["bytes"] / event["total_bytes"], f"Downloading {event['file']} of {event['model']}"
    return None


class Terminal:
    """On a terminal the bar redraws in place. Elsewhere it is a line now and then."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._redraws = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._erasure = ""
        self._next_line_s = 0.0

    def __call__(self, event: Event) -> None:
        if event["event"] == "text":
            self._write(event["text"] + "\n")
        elif event["event"] in ("warning", "ended"):
            self._write("")
        elif bar := _bar_of(event):
            self._draw(*bar)

    def _draw(self, share: float, text: str) -> None:
        line = f"[{'#' * int(20 * share):.<20}] {text}"
        if self._redraws:
            self._write(line[: shutil.get_terminal_size().columns - 1])
            self._erasure = "\r\x1b[K"
        elif time.monotonic() >= self._next_line_s:
            self._next_line_s = time.monotonic() + 5
            self._write(line + "\n")

    def _write(self, text: str) -> None:
        try:
            self._stream.write(self._erasure + text)
            self._stream.flush()
        except (OSError, ValueError):
            # A closed pipe must not end the run.
            return
        self._erasure = ""


class Notebook:
    """One output of the cell that began the job. It stays there while the job goes on in the background."""

    _MOST_LINES = 200

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._bar = ""
        self._output: Any = None

    def __call__(self, event: Event) -> None:
        if event["event"] == "text":
            self._lines = [*self._lines[-self._MOST_LINES :], event["text"]]
        elif bar := _bar_of(event):
            words = html.escape("\n".join([bar[1], *event.get("devices", [])]))
            self._bar = f'<progress value="{bar[0]:.4f}"></progress> {words}'
        elif event["event"] == "ended" and self._bar:
            self._bar = ""
        else:
            return
        text = "".join(line + "\n" for line in self._lines)
        content = {"text/plain": text, "text/html": f"<pre>{html.escape(text)}{self._bar}</pre>"}
        if self._output is None:
            self._output = sys.modules["IPython"].display.display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)


def screen() -> Callback:
    ipython = sys.modules.get("IPython")
    return Notebook() if ipython is not None and hasattr(ipython.get_ipython(), "kernel") else Terminal()


def _scalars(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{name}/")
        elif isinstance(value, int | float) and math.isfinite(value):
            yield prefix + name, value


class TensorBoard:
    """Writes each step and evaluation. Without a folder of its own, it takes `tensorboard` in the run's."""

    def __init__(self, folder: Path | None) -> None:
        self._open = require("tensorboard.summary", "tensorboard").Writer
        self._folder = folder
        self._writer: Any = None

    def __call__(self, event: Event) -> None:
        kind = event.pop("event")
        if kind == "folder":
            self._folder = self._folder or Path(event["folder"]) / "tensorboard"
        elif kind in ("step", "evaluation"):
            self._writer = self._writer or self._open(str(self._folder))
            figures = {name: value for name, value in event.items() if name not in ("step", "epoch", "time_s")}
            for tag, value in _scalars(figures, "train/" if kind == "step" else ""):
                self._writer.add_scalar(tag, value, event["step"])
        elif kind == "ended" and self._writer is not None:
            self._writer.close()
