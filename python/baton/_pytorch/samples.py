"""The data of `fit` as named fields: arrays that are written to files, or a Dataset that is asked for each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._arrays import Array, as_numpy, engine_dtype, for_engine
from .._errors import Error, error
from .._fields import is_group, is_table, named_fields, table_values
from .._job import Supply
from .seeding import Seeding

Batch = dict[str, torch.Tensor]
Label = str | Sequence[str] | None
# Where a dict has its target, unless `label` says otherwise.
_USUAL_LABELS = ("labels", "label", "target", "y")


@dataclass(frozen=True)
class Parts:
    """A sample, or all of them, as the model's inputs and the loss's target. Each is an array, a tuple or a dict."""

    inputs: Any
    target: Any = None

    def fields(self) -> dict[str, Any]:
        inputs = named_fields(self.inputs, "input")
        if self.target is None:
            return inputs
        target = named_fields(self.target, "label")
        if shared := inputs.keys() & target.keys():
            raise error("data", f"both the inputs and the target have a field '{min(shared)}'", "rename one")
        return inputs | target

    def filled(self, batch: Batch) -> "Parts":
        """The same tuples and dicts, around other values."""
        values = iter([batch[name] for name in self.fields()])

        def fill(part: Any) -> Any:
            if not is_group(part):
                return next(values)
            return (
                {key: fill(item) for key, item in part.items()} if isinstance(part, Mapping) else tuple(map(fill, part))
            )

        return Parts(fill(self.inputs), None if self.target is None else fill(self.target))


@dataclass
class Layout:
    """Finds the inputs and the target in the training data, and then in the same places in all other data."""

    label: Label
    # If not, the model computes its loss, and a dict is its input as a whole.
    wants_target: bool
    # Of a DataFrame: those that the model reads, and the names in the label's column if it has no numbers.
    columns: list[str] | None = None
    classes: list[str] | None = None
    # Set if the model gives one number for a label's column. The column then becomes floats of this shape.
    label_shape: tuple[int, ...] | None = None

    def split(self, value: Any) -> Parts:
        if is_table(value):
            return self._split_table(value)
        if isinstance(value, Mapping):
            return self._split_dict(value)
        if self.label is not None:
            raise error("usage", "`label` names a key of a dict or a column of a DataFrame, but the data is neither")
        if not is_group(value) or len(value) == 1:
            return Parts(value[0] if is_group(value) else value)
        if not value:
            raise error("data", "the data is empty")
        *inputs, target = value
        if len(inputs) == 1 and is_table(inputs[0]):
            inputs = [self._features(inputs[0])]
        return Parts(inputs[0] if len(inputs) == 1 else tuple(inputs), self._target(target))

    def _labels_among(self, keys: Sequence[Any]) -> list[Any]:
        if self.label is None:
            return [key for key in _USUAL_LABELS if self.wants_target and key in keys][:1]
        labels = [self.label] if isinstance(self.label, str) else list(self.label)
        if missing := [name for name in labels if name not in keys]:
            raise error("data", f"`label` names {missing}, but the data has {list(keys)}")
        return labels

    def _split_dict(self, value: Mapping[str, Any]) -> Parts:
        labels = self._labels_among(list(value))
        inputs = {key: item for key, item in value.items() if key not in labels}
        target = {key: value[key] for key in labels}
        return Parts(inputs, target[labels[0]] if len(labels) == 1 else target or None)

    def _split_table(self, table: Any) -> Parts:
        labels = self._labels_among(list(table.columns))
        if not labels and self.wants_target:
            raise error("data", f"which column is the target? The DataFrame has {list(table.columns)}", "pass label=")
        is_one = isinstance(self.label, str | None)
        target = self._target(table[labels[0] if is_one else labels]) if labels else None
        return Parts(self._features(table.drop(columns=labels)), target)

    def _features(self, table: Any) -> Array:
        self.columns = self.columns or [str(name) for name in table.columns]
        return table_values(table, self.columns)

    def _target(self, target: Any) -> Any:
        if is_table(target):
            return table_values(target)
        if not hasattr(target, "iloc"):
            return target
        numbers = self._numbers(target)
        return numbers if self.label_shape is None else numbers.astype(np.float32).reshape(-1, *self.label_shape)

    def _numbers(self, target: Any) -> Array:
        if target.isna().any():
            raise error("data", f"the column '{target.name}' has missing values", "fill them, or drop the rows")
        if target.dtype.kind in "fiub":
            return np.array(target.tolist())
        if self.classes is None:
            known = target.cat.categories if hasattr(target, "cat") else sorted(set(target.astype(str)))
            self.classes = [str(name) for name in known]
        numbers = {name: number for number, name in enumerate(self.classes)}
        if unknown := set(target.astype(str)) - numbers.keys():
            raise error("data", f"the class '{min(unknown)}' is none of those trained on, {self.classes}")
        return np.array([numbers[name] for name in target.astype(str)], dtype=np.int64)


class ArraySamples:
    def __init__(self, parts: Parts, name: str) -> None:
        self.parts = parts
        self.arrays = {key: as_numpy(value, f"'{key}' of {name}") for key, value in parts.fields().items()}
        counts = {key: len(array) if array.ndim else 0 for key, array in self.arrays.items()}
        if len(set(counts.values())) != 1 or 0 in counts.values():
            raise error("data", f"each array of {name} needs a row for each sample, but their lengths are {counts}")
        self.count = min(counts.values())

    def rows(self, numbers: list[int]) -> dict[str, Array]:
        return {key: for_engine(array[numbers], key) for key, array in self.arrays.items()}


class DatasetSamples:
    def __init__(self, dataset: Any, layout: Layout, name: str) -> None:
        self._dataset, self._layout, self._name = dataset, layout, name
        self._seeding = Seeding()
        self.count = len(dataset)
        if self.count == 0:
            raise error("data", f"{name} has no samples")
        self._seeding.run_each(self._take_example, [0])

    def _sample(self, number: int) -> Any:
        try:
            return self._dataset[number]
        except Exception as failure:
            what = f"sample {number} of {self._name} cannot be loaded: {type(failure).__name__}: {failure}"
            raise error("data", what) from failure

    def _take_example(self, number: int) -> None:
        sample = self._sample(number)
        self.parts = self._layout.split(sample)
        fields = self.parts.fields()
        self._example = {key: for_engine(self._array(key, value, number), key) for key, value in fields.items()}
        self._is_plain_tuple = type(sample) is tuple and not any(
            is_group(one) or hasattr(one, "iloc") for one in sample
        )

    def _array(self, key: str, value: Any, number: int) -> Array:
        try:
            return as_numpy(value, f"'{key}' in sample {number} of {self._name}")
        except Error as failure:
            raise Error("data", f"{failure}\n  hint: let the Dataset give only tensors, arrays and numbers") from None

    def _values(self, number: int) -> Sequence[Any]:
        """In the order of the fields."""
        sample = self._sample(number)
        # Naming the fields takes longer than a small model needs for the sample.
        if self._is_plain_tuple and type(sample) is tuple and len(sample) == len(self._example):
            return sample
        fields = self._layout.split(sample).fields()
        if fields.keys() != self._example.keys():
            what = f"sample {number} of {self._name} has {list(fields)}, but the first has {list(self._example)}"
            raise error("data", what)
        return [fields[key] for key in self._example]

    def _fitting_array(self, key: str, value: Any, number: int) -> Array:
        array, example = self._array(key, value, number), self._example[key]
        # A whole number, such as 0, may stand for a float.
        fits = engine_dtype(array) == example.dtype or (example.dtype.kind, array.ndim) == ("f", 0)
        if array.shape != example.shape or not fits:
            got, wanted = (f"{engine_dtype(one)} {list(one.shape)}" for one in (array, example))
            what = f"'{key}' is {got} in sample {number} of {self._name}, but {wanted} in the first"
            raise error("data", what, "pad, crop or resize all samples to one shape")
        return array

    def load(self, numbers: list[int], seeds: list[int], fields: list[Array]) -> None:
        # Each is copied at once, since a Dataset may write the next into the same memory.
        def load_row(row: int) -> None:
            for key, value, field in zip(self._example, self._values(numbers[row]), fields, strict=True):
                field[row] = self._fitting_array(key, value, numbers[row])

        self._seeding.run_each(load_row, seeds)

    def rows(self, numbers: list[int]) -> dict[str, Array]:
        fields = {key: np.empty((len(numbers), *one.shape), one.dtype) for key, one in self._example.items()}
        self.load(numbers, [0] * len(numbers), list(fields.values()))
        return fields

    def supply(self) -> Supply:
        return Supply(self.count, self._example, self.load)


Samples = ArraySamples | DatasetSamples


def read_samples(data: Any, layout: Layout, name: str) -> Samples:
    if isinstance(data, torch.utils.data.DataLoader):
        raise error("usage", f"{name} is a DataLoader, but Baton makes its own batches", "pass its .dataset")
    if isinstance(data, torch.utils.data.IterableDataset):
        what = f"{name} is an IterableDataset, but after a crash Baton must be able to ask for any sample again"
        raise error("unsupported", what, "give it __len__ and __getitem__")
    if type(data) is torch.utils.data.TensorDataset:
        data = data.tensors
    is_list_of_samples = isinstance(data, list) and bool(data) and all(map(is_group, data))
    has_arrays = is_group(data) or is_table(data) or isinstance(data, torch.Tensor | np.ndarray)
    if has_arrays and not is_list_of_samples:
        return ArraySamples(layout.split(data), name)
    if isinstance(data, str | bytes) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise error("data", f"{name} is a {type(data).__name__}", "pass tensors, arrays, a DataFrame or a Dataset")
    return DatasetSamples(data, layout, name)


def spread_rows(samples: Samples, count: int) -> dict[str, Array]:
    """Some from all over the data, since the first may all be of one class."""
    return samples.rows([_with_a_label(samples, index * samples.count // count) for index in range(count)])


def _with_a_label(samples: Samples, first: int) -> int:
    """The first sample from here on that has a label. If none of a batch has one, PyTorch's loss is not a number."""
    no_label, most_tries = -100, 1000
    for number in range(first, first + min(most_tries, samples.count)):
        arrays = samples.rows([number % samples.count]).values()
        if not any(array.dtype == np.int64 and (array == no_label).all() for array in arrays):
            return number % samples.count
    return first


def as_batch(arrays: Mapping[str, Array]) -> Batch:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def write_arrays(arrays: Mapping[str, Array], folder: Path, stem: str) -> dict[str, str]:
    """Returns each field's file name. A field's own name may hold anything, so the files are numbered."""
    rows_at_once = 1024
    files = {}
    for number, (name, array) in enumerate(arrays.items()):
        files[name] = f"{stem}-{number}.npy"
        # Baton would take a file of bytes with such a shape for pictures, and scale them.
        dtype = np.dtype("int16") if array.dtype == np.uint8 and array.ndim >= 3 else engine_dtype(array)
        with (folder / files[name]).open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(file, header)
            for first in range(0, len(array), rows_at_once):
                file.write(np.ascontiguousarray(array[first : first + rows_at_once], dtype).data)
    return files
