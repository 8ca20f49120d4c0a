"""Trains one neural network across several devices.

`fit` trains a PyTorch model, `run` trains an experiment, and `open` takes a run's folder. docs/python.md is the manual.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import Error, Stop
from ._errors import Warning as Warning

if TYPE_CHECKING:
    from ._fit import fit
    from ._rule import Upload
    from ._run import Run, run
    from ._run import open as open
    from ._stage import Stage

# `open` and `Warning` are left out, so that `from baton import *` does not hide Python's own.
__all__ = ["Error", "Run", "Stage", "Stop", "Upload", "fit", "run"]

# These are imported on first use, so that `import baton` waits for neither NumPy nor the library.
_MODULES = {"fit": "_fit", "Run": "_run", "open": "_run", "run": "_run", "Stage": "_stage", "Upload": "_rule"}


def __dir__() -> list[str]:
    return [*__all__, "Warning", "open", "__version__"]


# A type checker would take any name for an attribute of a module that has __getattr__.
if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("._library", __name__).library().baton_version().decode()
        if name not in _MODULES:
            raise AttributeError(f"module 'baton' has no attribute '{name}'")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
