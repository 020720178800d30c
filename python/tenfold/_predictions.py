"""Reads a dataset's predictions back onto the caller's rows, with the classes in the caller's types."""

import functools
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pandas as pd

from ._frames import Frame

BETWEEN_LABELS = "|"


def spelling(value: object) -> str:
    """The name that a plain value gets as a class."""
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


class Predictions:
    def __init__(self, file: Path, dataset: Mapping[str, Any], frame: Frame | None, renames: Mapping[Any, Any]) -> None:
        # The file is parsed only if it is asked for. Mapped, it outlives a later study that replaces it.
        with file.open("rb") as opened:
            self.file = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self.classes: list[str] = dataset["classes"]
        self.target: str = dataset["target"]
        self.renames = renames
        self.index = None if frame is None else frame.index
        self.labels = self.ids = None
        self.class_names: list[str] = []
        if frame is None:
            return
        if len(dataset["label_columns"]) == 1 and (at := frame.position(dataset["label_columns"][0])) is not None:
            self.labels = frame.column(at).copy()
            self.class_names = frame.class_names.get(at, [])
        if dataset["id_column"] and (at := frame.position(dataset["id_column"])) is not None:
            self.ids = frame.column(at).copy()

    @functools.cached_property
    def written(self) -> pd.DataFrame:
        self.file.seek(0)
        names = ["variant"] if self.target == "number" else ["variant", "label", "predicted"]
        table = pd.read_csv(cast(IO[bytes], self.file), dtype=dict.fromkeys([*names, "id"], "str"), na_filter=False)
        return table.astype(dict.fromkeys(names, "category"))

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """Each class's place, by the way that the file writes it."""
        columns = self.written.columns[len(self.written.columns) - len(self.classes) :]
        return {column.removeprefix("p_"): at for at, column in enumerate(columns)}

    def members(self, cell: str) -> list[int]:
        """The classes or labels in a cell. What a spreadsheet would take for a formula starts with an apostrophe."""
        names = [cell] if self.target == "class" or cell in self.places else filter(None, cell.split(BETWEEN_LABELS))
        return [self.places[name if name in self.places else name[1:]] for name in names]

    @functools.cached_property
    def class_values(self) -> list[Any]:
        """The caller's own value for each class, or else its name."""
        if self.labels is None or self.target == "number":
            return list(self.classes)
        labels = self.labels.dropna()
        distinct = (labels.explode().dropna() if self.target == "labels" else labels.map(hashable)).unique()
        known: dict[str, Any] = {spelling(value): value for value in distinct}
        known |= {name: number for number, name in enumerate(self.class_names)}
        known |= {spelling(value): value for value in self.renames.values()}
        values = [known[name] if name in known else self.value_by_rows(at) for at, name in enumerate(self.classes)]
        return [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]

    def value_by_rows(self, place: int) -> Any:
        """For a class whose name was tidied, as "007" is to "7": what most of its rows have."""
        if self.labels is None or self.target != "class":
            return self.classes[place]
        cells = [cell for cell in self.written["label"].cat.categories if self.members(cell) == [place]]
        rows = self.written["row"][self.written["label"].isin(cells)]
        values = self.labels.take(rows.to_numpy()).map(hashable)
        return values.value_counts().index[0] if len(values) else self.classes[place]

    def answers(self, cells: "pd.Series[Any]") -> Any:
        values = [[self.class_values[at] for at in self.members(cell)] for cell in cells.cat.categories]
        distinct = pd.Series([one[0] for one in values] if self.target == "class" else values, dtype=object)
        if self.target == "class" and self.labels is not None and self.labels.dtype != object and not self.renames:
            distinct = distinct.astype(self.labels.dtype)
        else:
            distinct = distinct.infer_objects()
        return distinct.array.take(cells.cat.codes.to_numpy())

    def frame(self, variants: list[str]) -> pd.DataFrame:
        """In the order of the variants, their repeats and the caller's rows."""
        table = self.written.copy()
        names = [name if name in variants else name.removeprefix("'") for name in table["variant"].cat.categories]
        order = pd.factorize(table["variant"])[0]
        table["variant"] = pd.Series(names).array.take(table["variant"].cat.codes.to_numpy())
        if self.target != "number":
            table["label"] = self.answers(table["label"])
            table["predicted"] = self.answers(table["predicted"])
        if self.ids is not None:
            table["id"] = self.ids.array.take(table["row"].to_numpy())
        table = table.take(np.lexsort([table["row"].to_numpy(), table["repeat"].to_numpy(), order]))
        rows = table["row"].to_numpy()
        return table.set_axis(pd.Index(rows) if self.index is None else self.index.take(rows))


def hashable(label: object) -> object:
    """A list of one class stands for that class."""
    return next(iter(label), None) if isinstance(label, list | tuple | set | np.ndarray) else label
