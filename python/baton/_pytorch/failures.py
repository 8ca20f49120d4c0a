"""Turns what PyTorch raises into an Error that names the module and the operator, without pages of its trace."""

import contextlib
import io
import linecache
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch

from .._errors import Error, error

# In an exported graph, the user's module is this attribute of a wrapper.
WRAPPED = "wrapped"
_INTERNAL_FOLDERS = (Path(torch.__file__).parent, Path(__file__).parent)


def module_path(scope: str) -> str:
    """From the exporter's name for a module. Empty for the whole model, and for a node that is in no module."""
    # In a model that has a module under two names, the exporter leaves the wrapper out itself.
    return "" if scope == WRAPPED or scope.startswith("_empty_") else scope.removeprefix(f"{WRAPPED}.")


def describe_module(path: str, kind: str) -> str:
    return f"the module '{path}' ({kind})" if path else kind


def _module_of(node: torch.fx.Node, otherwise: str = "the model or its loss") -> str:
    path, kind = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    return describe_module(module_path(path), str(kind).rpartition(".")[2]) if module_path(path) else otherwise


def refuse_node(node: torch.fx.Node, why: str, target: Any = None) -> NoReturn:
    raise error("unsupported", f"{_module_of(node)} cannot be exported, since it uses {target or node.target}: {why}")


def _causes(failure: BaseException) -> list[BaseException]:
    return [failure, *(_causes(failure.__cause__) if failure.__cause__ else [])]


def _first_line(failure: BaseException) -> str:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(failure)).strip()
    return f"{type(failure).__name__}: {text.splitlines()[0][:300] if text else ''}"


def place_of(failure: BaseException, model: torch.nn.Module) -> tuple[str, str]:
    """The innermost module that was running, and the last line outside PyTorch. Either may be empty."""
    paths = {id(module): path for path, module in model.named_modules()}
    module, line = "", ""
    for cause in _causes(failure):
        for frame, number in traceback.walk_tb(cause.__traceback__):
            owner, file = frame.f_locals.get("self"), frame.f_code.co_filename
            if id(owner) in paths:
                module = describe_module(paths[id(owner)], type(owner).__name__)
            if not any(map(Path(file).is_relative_to, _INTERNAL_FOLDERS)) and "contextlib" not in file:
                line = f"`{linecache.getline(file, number).strip()}` ({Path(file).name}:{number})"
    return module, line


def running_failure(failure: Exception, model: torch.nn.Module, subject: str) -> Error:
    """PyTorch itself cannot run it on this data."""
    module, line = place_of(failure, model)
    place = "".join(f", {word} {text}" for word, text in (("in", module), ("at", line)) if text)
    return error("data", f"{subject} fails on the data in PyTorch too{place}: {_first_line(failure)}")


def tracing_failure(failure: Exception, model: torch.nn.Module, subject: str) -> Error:
    for cause in _causes(failure):
        if isinstance(cause, Error) and not place_of(failure, model)[0]:
            return cause
    module, line = place_of(failure, model)
    what = f"{module or subject} cannot be exported" + (f", at {line}" if line else "")
    innermost = _causes(failure)[-1]
    if isinstance(innermost, Error):
        return Error(innermost.code, str(innermost).replace(": ", f": {what}: ", 1))
    if any(
        "DataDependent" in type(cause).__name__ or "PendingUnbacked" in type(cause).__name__
        for cause in _causes(failure)
    ):
        why = (
            "what it does next, or a shape, depends on the values in a tensor, as with `if`, item() or a mask as index"
        )
        return error("unsupported", f"{what}: {why}", "use torch.where, or multiply by the mask")
    return error("unsupported", f"{what}: {_first_line(innermost)}")


def conversion_failure(failure: Exception, subject: str) -> Error:
    innermost = _causes(failure)[-1]
    frames = [frame for cause in _causes(failure) for frame, _ in traceback.walk_tb(cause.__traceback__)]
    # The converter's errors have no field for the node that it was at.
    nodes = [
        one for frame in frames for one in map(frame.f_locals.get, ("node", "n")) if isinstance(one, torch.fx.Node)
    ]
    if not nodes:
        return error("unsupported", f"{subject} cannot be converted to ONNX: {_first_line(innermost)}")
    operator = getattr(nodes[-1].target, "__qualname__", nodes[-1].target)
    what = f"{_module_of(nodes[-1], subject)} cannot be exported, since it uses {operator}"
    why = "" if type(innermost).__name__ == "DispatchError" else f" in this form: {_first_line(innermost)}"
    return error(
        "unsupported", f"{what}, which PyTorch cannot write as ONNX{why}", "docs/operators.md lists what Baton has"
    )


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporters print and log much that a user cannot act on."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
