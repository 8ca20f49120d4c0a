"""What the package raises and warns of."""

import importlib
import warnings
from types import ModuleType


class Error(Exception):
    """Any failure of Baton. `code` is one of those in docs/commands.md, such as "shape"."""

    __module__ = "baton"

    def __init__(self, code: str, text: str) -> None:
        super().__init__(code, text)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class Stop(Exception):
    """A callback raises this to end its run. The run saves a checkpoint, and returns as usual."""

    __module__ = "baton"


class Warning(UserWarning):
    """Something that is legal, but probably not meant."""

    __module__ = "baton"


def error(code: str, what: str, hint: str = "") -> Error:
    """Worded as the library words its own."""
    return Error(code, f"error[{code}]: {what}" + (f"\n  hint: {hint}" if hint else ""))


def warn(text: str) -> None:
    # Python would show the line of this file that warns, which says nothing to a user.
    warnings.warn_explicit(text, Warning, "baton", 0)


def require(module: str, extra: str) -> ModuleType:
    """Imports what only an extra of the package installs."""
    try:
        return importlib.import_module(module)
    except ImportError as failure:
        raise error("unsupported", f"this needs {module}: {failure}", f"pip install 'baton-train[{extra}]'") from None
