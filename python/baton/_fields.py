"""How tuples, dicts and tables of Python become the named fields of an experiment's data."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array
from ._errors import error

# In the folder of a run that `fit` has started: the exported models and the arrays.
INPUTS_FOLDER = "inputs"
# There: what Python alone knows of them.
NOTES_FILE = "fit.json"
NOTES_VERSION = 1


def is_table(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def is_group(value: object) -> bool:
    """Whether it holds several arrays. A list of numbers, or of such lists, is one array."""
    if isinstance(value, Mapping | tuple):
        return True
    return isinstance(value, list) and any(isinstance(item, Mapping) or getattr(item, "ndim", 0) > 0 for item in value)


def named_fields(value: Any, stem: str) -> dict[str, Any]:
    """A dict's arrays keep their keys. Those of a tuple are STEM, STEM_2 and so on."""
    if not is_group(value):
        return {stem: value}
    if isinstance(value, Mapping):
        items = {str(key): item for key, item in value.items()}
    else:
        items = {f"{stem}_{number}" if number > 1 else stem: item for number, item in enumerate(value, 1)}
    fields: dict[str, Any] = {}
    for name, item in items.items():
        for inner, array in named_fields(item, name).items():
            if inner in fields:
                raise error("data", f"the data has two fields named '{inner}'")
            fields[inner] = array
    return fields


def table_values(table: Any, columns: Sequence[str] | None = None) -> Array:
    """These columns of a DataFrame, or all, as [rows, columns]."""
    places = {str(name): place for place, name in enumerate(table.columns)}
    if len(places) < len(table.columns):
        raise error("data", "the DataFrame has two columns of one name")
    wanted = list(places) if columns is None else columns
    if missing := [name for name in wanted if name not in places]:
        raise error("data", f"the DataFrame lacks the columns {missing}; it has {list(places)}")
    chosen = table.iloc[:, [places[name] for name in wanted]]
    if others := [name for name, dtype in zip(wanted, chosen.dtypes, strict=True) if dtype.kind not in "fiub"]:
        hint = "drop them, or turn them into numbers, as pandas.get_dummies does"
        raise error("data", f"the columns {others} of the DataFrame do not hold numbers", hint)
    if empty := [name for name, has_gap in zip(wanted, chosen.isna().any(), strict=True) if has_gap]:
        raise error("data", f"the columns {empty} of the DataFrame have missing values", "fill them, or drop the rows")
    return np.asarray(chosen.to_numpy(dtype=np.float32))


def columns_of_run(folder: Path) -> list[str] | None:
    """The columns that the model reads, if `fit` has trained it on a DataFrame."""
    file = folder / INPUTS_FOLDER / NOTES_FILE
    if not file.exists():
        return None
    try:
        notes = json.loads(file.read_bytes())
        version, columns = notes["version"], notes.get("columns")
    except (ValueError, TypeError, KeyError) as failure:
        raise error("data", f"{file} is damaged: {failure!r}") from None
    if version != NOTES_VERSION:
        raise error("unsupported", f"{file} has format version {version}, and this Baton reads {NOTES_VERSION}")
    return None if columns is None else list(columns)
