"""The commands `baton` and `baton-agent` that pip puts on the path. Each becomes the program in this package."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    program = Path(__file__).parent / "bin" / name
    # Python ignores these signals, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


def orchestrator() -> None:
    _become("baton")


def agent() -> None:
    _become("baton-agent")
