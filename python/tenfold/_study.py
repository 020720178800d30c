"""From the arguments of `compare` to the tables of a study file. The program checks their keys and values."""

import functools
import json
import os
import tomllib
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _program
from ._errors import InputError
from ._estimators import as_command
from ._frames import Frame, frame_of
from ._inputs import Inputs

Table = dict[str, Any]

COLUMN_KEYS = ["text", "pair", "label", "id", "time", "fold", "group", "slices"]


@functools.cache
def schema() -> Table:
    keys: Table = json.loads(_program.run(["schema"]).checked())["properties"]
    return keys


def plain(value: Any) -> Any:
    """As TOML can hold it. A key whose value is None is unset."""
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, list | tuple | range) or hasattr(value, "tolist"):
        return [plain(inner) for inner in value]
    raise InputError(f"{value!r} cannot be the value of a key; give text, a number, a list or a dict")


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


class Study:
    def __init__(self, table: Table, inputs: Inputs) -> None:
        self.table = table
        self.inputs = inputs
        self.names: dict[str, str] = {}
        """What messages call the files that frames were written to."""
        self.frames: dict[str, Frame] = {}
        """For each dataset that is a frame, the one whose rows are tested."""

    def set_keys(self, keys: Mapping[str, Any]) -> None:
        """Puts each key in the table where it belongs. One that is not known goes to the datasets, and is refused."""
        datasets = self.table["datasets"].values()
        for key, value in keys.items():
            inner = [name for name in ["cv", "search"] if key in schema()[name]["properties"]]
            if key in schema():
                is_table = isinstance(value, Mapping)
                self.table[key] = self.table.get(key, {}) | dict(value) if is_table else value
            elif inner and key not in schema()["datasets"]["additionalProperties"]["properties"]:
                self.table.setdefault(inner[0], {})[key] = value
            else:
                for dataset in datasets:
                    dataset[key] = value

    def set_models(self, models: Any) -> None:
        is_list = isinstance(models, list | tuple)
        parts = models if is_list else models.split(",") if isinstance(models, str) else [models]
        self.table["models"] = {}
        if names := [part.strip() for part in parts if isinstance(part, str)]:
            line_up = tomllib.loads(_program.run(["line-up", "--", *names]).checked())
            defaults = line_up["defaults"] | self.table.get("defaults", {})
            self.table = line_up | self.table | {"models": line_up["models"], "defaults": defaults}
        for part in parts:
            if isinstance(part, Mapping):
                self.table["models"] |= {name: self.model(name, model) for name, model in part.items()}
            elif not isinstance(part, str):
                raise InputError("each model of your own needs a name, as in models={'mine': pipeline}")

    def model(self, name: str, model: Any) -> Table:
        if isinstance(model, str):
            return {"kind": model}
        settings = dict(model) if isinstance(model, Mapping) else {"estimator": model}
        return as_command(name, settings, self.inputs) if "estimator" in settings else settings

    def write_frames(self) -> None:
        """Puts files in the place of the datasets' frames."""
        for name, dataset in self.table["datasets"].items():
            named = {key: plain(dataset[key]) for key in COLUMN_KEYS if dataset.get(key) is not None}
            wanted = [one for value in named.values() for one in (value if isinstance(value, list) else [value])]
            wanted += list(dataset.get("keep") or [])
            for key, file in [("path", "data.json"), ("test", "test.json")]:
                data = dataset.get(key)
                if data is None:
                    continue
                self.frames.pop(str(name), None)
                if not (is_path(data) or key == "test" and type(data) is dict):
                    self.frames[str(name)] = frame = frame_of(data, wanted)
                    is_chosen = "text" in named and "label" in named
                    dataset[key] = self.inputs.add(file, frame.as_json(wanted if is_chosen else None))
                    self.names[dataset[key]] = "the frame" if key == "path" else "the test frame"
