"""Writes cuDNN's description of the first GPU to a file. With it, cuDNN can choose its engines without that GPU."""

import ctypes
import sys
from pathlib import Path

# From cudnn_graph.h.
DESCRIPTOR, HANDLE_ATTRIBUTE, JSON_ATTRIBUTE = 38, 2701, 2702
HANDLE_TYPE, CHAR_TYPE = 0, 24


def description() -> bytes:
    cudnn = ctypes.CDLL("libcudnn.so.9")

    def call(function: str, *arguments: object) -> None:
        if status := getattr(cudnn, function)(*arguments):
            sys.exit(f"error: {function} gave the status {status}")

    handle, descriptor, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int64()
    call("cudnnCreate", ctypes.byref(handle))
    call("cudnnBackendCreateDescriptor", DESCRIPTOR, ctypes.byref(descriptor))
    call("cudnnBackendSetAttribute", descriptor, HANDLE_ATTRIBUTE, HANDLE_TYPE, ctypes.c_int64(1), ctypes.byref(handle))
    call("cudnnBackendFinalize", descriptor)
    attribute = (descriptor, JSON_ATTRIBUTE, CHAR_TYPE)
    call("cudnnBackendGetAttribute", *attribute, ctypes.c_int64(0), ctypes.byref(size), None)
    text = ctypes.create_string_buffer(size.value)
    call("cudnnBackendGetAttribute", *attribute, ctypes.c_int64(size.value), ctypes.byref(size), text)
    return text.raw


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(description())
