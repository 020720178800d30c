"""The caller's tables: pandas and Polars frames, and Hugging Face datasets."""

import json
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ._errors import InputError


@dataclass
class Frame:
    names: list[Hashable]
    index: "pd.Index[Any]"
    column: "Callable[[int], pd.Series[Any]]"
    """By its position. A column is converted only if it is needed."""
    class_names: dict[int, list[str]] = field(default_factory=dict)
    """For the columns that hold the numbers of named classes."""

    def position(self, name: object) -> int | None:
        found = [at for at, own in enumerate(self.names) if str(own) == str(name)]
        return found[0] if len(found) == 1 else None

    def as_json(self, wanted: Iterable[object] | None) -> bytes:
        """The wanted columns. If one is not there as it is spelled, the program gets all, to find it or list them."""
        positions = {self.position(name) for name in wanted or [None]}
        kept = sorted(at for at in positions if at is not None)
        if None in positions:
            kept = list(range(len(self.names)))
        rows = list(zip(*map(self.cells, kept), strict=True))
        table = {"columns": [str(self.names[at]) for at in kept], "data": rows}
        return json.dumps(table, default=as_plain, check_circular=False, separators=(",", ":")).encode()

    def cells(self, position: int) -> list[Any]:
        """Numbers, dates and truth values are spelled as in `to_csv`, so that such a file is the same dataset."""
        column = self.column(position)
        if names := self.class_names.get(position):
            return [class_name(number, names) for number in column]
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        is_spelled = column.dtype.kind != "O" or pd.api.types.infer_dtype(column) == "boolean"
        cells = (column.astype(str) if is_spelled else column).to_numpy(dtype=object, copy=True)
        cells[column.isna().to_numpy()] = None
        return list(cells)


def class_name(number: Any, names: list[str]) -> Any:
    """Rows with no label have the class -1."""
    if isinstance(number, np.ndarray):
        return [class_name(item, names) for item in number]
    return None if pd.isna(number) or number < 0 else names[int(number)]


def as_plain(cell: object) -> object:
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def frame_of(data: Any, wanted: Iterable[object] = ()) -> Frame:
    """A level of a pandas index counts as a column if it is wanted."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if isinstance(data, pd.DataFrame):
        levels = [name for name in data.index.names if name in list(wanted) and name not in data.columns]
        table = data.reset_index(level=levels) if levels else data
        return Frame(list(table.columns), data.index, lambda at: table.iloc[:, at])
    if "polars" in libraries and hasattr(data, "lazy"):
        polars = data.lazy().collect()
        index = pd.RangeIndex(len(polars))
        return Frame(polars.columns, index, lambda at: pd.Series(polars.to_series(at).to_list(), dtype=object))
    if "datasets" in libraries and isinstance(data, dict):
        raise InputError(f"the dataset has the splits {', '.join(data)}; pass one, and another as `test` if you wish")
    if "datasets" in libraries and hasattr(data, "num_rows"):
        return frame_of_dataset(data)
    raise InputError(
        f"the data is a {type(data).__name__}; give a pandas or Polars frame, a Hugging Face dataset or a path"
    )


def frame_of_dataset(dataset: Any) -> Frame:
    names = dataset.column_names
    frame = Frame(
        names, pd.RangeIndex(len(dataset)), lambda at: dataset.select_columns(names[at]).to_pandas().iloc[:, 0]
    )
    for at, name in enumerate(names):
        feature = dataset.features[name]
        if classes := getattr(getattr(feature, "feature", feature), "names", None):
            frame.class_names[at] = classes
    return frame
