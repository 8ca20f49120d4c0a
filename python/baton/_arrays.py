"""Between NumPy's arrays and the library's tensors, without copies."""

import ctypes
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import error
from ._library import CTensor, Owner, library, names_of

Array: TypeAlias = NDArray[Any]
# In the order of baton_dtype.
DTYPES = tuple(map(np.dtype, ("float32", "int64", "uint8", "bool")))


def as_numpy(value: Any, what: str) -> Array:
    """An array of numbers, from NumPy, PyTorch, pandas or lists. It is the same memory where that can be."""
    if hasattr(value, "detach"):
        # NumPy has no bfloat16.
        value = value.float() if value.element_size() < 4 and value.is_floating_point() else value
    try:
        array: Array = value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)
    except (TypeError, ValueError) as failure:
        raise error("data", f"{what} is not an array: {failure}") from None
    if array.dtype.kind not in "fiub":
        held = type(value).__name__ if array.ndim == 0 else f"array of {array.dtype}"
        raise error("data", f"{what} is a {held}, but must hold real numbers")
    return array


def engine_dtype(array: Array) -> Any:
    """The type in which the engine computes with such values."""
    if array.dtype in DTYPES:
        return array.dtype
    return DTYPES[0] if array.dtype.kind == "f" else DTYPES[1]


def for_engine(value: Any, what: str) -> Array:
    """It copies only what has another type than the engine's, or gaps."""
    array = as_numpy(value, what)
    return np.require(array, engine_dtype(array), ["C", "A"])


def view_of(array: Array) -> CTensor:
    """Of an array from for_engine(), which must outlive the view's use."""
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    return CTensor(DTYPES.index(array.dtype), array.ndim, shape, array.ctypes.data)


def views_of(arrays: Sequence[Array]) -> Any:
    return (CTensor * len(arrays))(*map(view_of, arrays))


class Memory:
    """Shows memory to NumPy. An array that is made of it keeps `owner` alive."""

    def __init__(self, address: int, dtype: Any, shape: tuple[int, ...], owner: object = None) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "data": (address, False), "typestr": dtype.str, "shape": shape}


def take_arrays(handle: ctypes.c_void_p) -> dict[str, Array]:
    """The arrays own the baton_tensors from now on."""
    return _arrays_of(handle, Owner(library().baton_tensors_close, handle))


def copy_arrays(handle: ctypes.c_void_p) -> dict[str, Array]:
    """Of baton_tensors that stay the library's."""
    return {name: array.copy() for name, array in _arrays_of(handle, None).items()}


def _arrays_of(handle: ctypes.c_void_p, owner: Owner | None) -> dict[str, Array]:
    arrays = {}
    for index, name in enumerate(names_of(library().baton_tensors_name, handle)):
        tensor = CTensor()
        library().baton_tensors_get(handle, index, tensor)
        dtype, shape = DTYPES[tensor.dtype], tuple(tensor.shape[: tensor.rank])
        arrays[name] = np.asarray(Memory(tensor.data, dtype, shape, owner)) if tensor.data else np.empty(shape, dtype)
    return arrays
