"""libbaton.so, with the types of capi/baton.h."""

import ctypes
import functools
import json
import os
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ._errors import Error, error

FOLDER = Path(__file__).parent
# In the order of baton_status, after BATON_OK.
CODES = (
    *("usage", "file", "syntax", "key", "value", "shape", "data", "unsupported", "placement", "limit"),
    *("address", "token", "protocol", "lost", "diverged", "write", "internal"),
)


class CTensor(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("rank", c_size_t), ("shape", POINTER(c_int64)), ("data", c_void_p))


LoadFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_int64), POINTER(c_uint64), POINTER(c_void_p))


class CSamples(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("count", c_int64),
        ("fields", c_size_t),
        ("field_names", POINTER(c_char_p)),
        ("field_types", POINTER(CTensor)),
        ("load", LoadFunction),
        ("context", c_void_p),
    )


class CUpload(ctypes.Structure):
    _fields_ = (("client", c_char_p), ("samples", c_int64), ("staleness", c_int64), ("weights", c_void_p))


class CRound(ctypes.Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("state", c_void_p),
        ("uploads", POINTER(CUpload)),
        ("upload_count", c_size_t),
        ("new_weights", c_void_p),
        ("new_state", c_void_p),
    )


RuleFunction = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(CRound))

_Handle = c_void_p
_NewHandle = POINTER(c_void_p)
_Tensors = (POINTER(CTensor), c_size_t)
# The calls that return a status, which becomes an Error.
_CHECKED: dict[str, tuple[Any, ...]] = {
    "baton_tensors_get": (_Handle, c_size_t, POINTER(CTensor)),
    "baton_tensors_add": (_Handle, c_char_p, POINTER(CTensor)),
    "baton_model_open": (c_char_p, _NewHandle),
    "baton_model_infer": (_Handle, *_Tensors),
    "baton_model_forward": (_Handle, *_Tensors),
    "baton_model_backward": (_Handle, *_Tensors),
    "baton_model_train": (_Handle, *_Tensors, POINTER(CTensor), POINTER(c_double)),
    "baton_model_update": (_Handle,),
    "baton_model_set_rate": (_Handle, c_double),
    "baton_model_take": (_Handle, c_int, _NewHandle),
    "baton_model_save": (_Handle, c_char_p),
    "baton_model_restore": (_Handle, c_char_p),
    "baton_job_open": (c_char_p, c_char_p, _NewHandle),
    "baton_job_supply": (_Handle, POINTER(CSamples)),
    "baton_job_give": (_Handle, c_char_p, POINTER(CTensor)),
    "baton_job_aggregate": (_Handle, RuleFunction, c_void_p),
    "baton_job_start": (_Handle,),
    "baton_job_next": (_Handle, c_int, POINTER(c_char_p)),
    "baton_job_wait": (_Handle, POINTER(c_char_p), _NewHandle),
}
# The others, with the type of their result first.
_UNCHECKED: dict[str, tuple[Any, ...]] = {
    "baton_version": (c_char_p,),
    "baton_last_error": (c_char_p,),
    "baton_tensors_name": (c_char_p, _Handle, c_size_t),
    "baton_tensors_close": (None, _Handle),
    "baton_model_input_name": (c_char_p, _Handle, c_size_t),
    "baton_model_output_name": (c_char_p, _Handle, c_size_t),
    "baton_model_close": (None, _Handle),
    "baton_job_stop": (None, _Handle),
    "baton_job_close": (None, _Handle),
}


def _check(status: Any, *_: object) -> Any:
    if status != 0:
        raise Error(CODES[status - 1], library().baton_last_error().decode(errors="replace"))


@functools.cache
def library() -> ctypes.CDLL:
    """Each call lets go of the interpreter's lock while it runs."""
    try:
        loaded = ctypes.CDLL(str(FOLDER / "lib/libbaton.so.0"))
    except OSError as failure:
        raise error("file", f"cannot load Baton's library: {failure}", "install the package again") from None
    for name, arguments in _CHECKED.items():
        function = getattr(loaded, name)
        function.argtypes, function.errcheck = arguments, _check
    for name, types in _UNCHECKED.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = types[0], types[1:]
    return loaded


class Owner:
    """Closes an object of the library once nothing refers to this."""

    def __init__(self, close: Any, handle: c_void_p) -> None:
        self._close, self._handle = close, handle

    def __del__(self) -> None:
        self._close(self._handle)


def names_of(function: Any, handle: c_void_p) -> list[str]:
    """From a call that gives the name at an index, and NULL past the last."""
    names: list[str] = []
    while (name := function(handle, len(names))) is not None:
        names.append(name.decode(errors="replace"))
    return names


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    # NumPy's and PyTorch's numbers and arrays.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is no number, text, list or dict")


def to_json(value: Any, indent: int | None = None) -> str:
    try:
        text = json.dumps(value, default=_plain, ensure_ascii=False, indent=indent, allow_nan=False)
        text.encode()
    except (TypeError, ValueError) as failure:
        raise error("value", f"a setting cannot be written down: {failure}") from None
    return text
