"""What a study found."""

import functools
import html
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from . import _program
from ._frames import Frame
from ._model import CLASS_VALUES, MANIFEST
from ._predictions import Predictions

COMPARISON_COLUMNS = "dataset a b difference low high folds t p p_holm p_a p_rope p_b verdict".split()


class Results:
    """Printing it gives the leaderboard and the conclusion. In a notebook it shows the report.

    Attributes:
        leaderboard: A row for each model on each dataset, best first, with the columns of `summary.csv`.
        comparisons: A row for each pair of models.
        details: The content of `results.json`.
        folder: Where the report and the other files are.
    """

    def __init__(
        self,
        event: Mapping[str, Any],
        printed: str,
        place: list[str],
        frames: Mapping[str, Frame],
        renames: Mapping[str, Mapping[Any, Any]],
    ) -> None:
        self.folder = Path(event["folder"]).absolute()
        self.details: dict[str, Any] = json.loads((self.folder / "results.json").read_bytes())
        self.leaderboard = self._read_summary()
        self.comparisons = pd.DataFrame(self.details["comparisons"], columns=COMPARISON_COLUMNS)
        self._study = f"#{event['study']}"
        self._place = place
        self._printed = printed.rstrip()
        self._report = (self.folder / "report.html").read_text("utf-8")
        self._predictions = {}
        for dataset, file in zip(self.details["datasets"], event["predictions"], strict=True):
            name = dataset["name"]
            self._predictions[name] = Predictions(self.folder / file, dataset, frames.get(name), renames.get(name, {}))

    def _read_summary(self) -> pd.DataFrame:
        table = pd.read_csv(self.folder / "summary.csv", keep_default_na=False, na_values="")
        # The names are taken from JSON, since the file escapes them for spreadsheets.
        names = []
        for dataset in self.details["datasets"]:
            names += [(dataset["name"], standing["model"], standing["variant"]) for standing in dataset["leaderboard"]]
            names += [(dataset["name"], model, None) for model in dataset["incomplete"]]
        table[["dataset", "model", "variant"]] = pd.DataFrame(names)
        return table.drop(columns=["study_state", "failed_tasks", "positive"]).dropna(axis="columns", how="all")

    @property
    def conclusion(self) -> str:
        return "\n".join(dataset["conclusion"] for dataset in self.details["datasets"])

    @functools.cached_property
    def predictions(self) -> pd.DataFrame:
        """Each variant's out-of-fold predictions, on the frame's own index. Rows that were not tested are absent.

        It has the columns of the predictions file, and `dataset` if the study has several.
        """
        variants = [result["variant"] for result in self.details["results"]]
        tables = {name: predictions.frame(variants) for name, predictions in self._predictions.items()}
        if len(tables) == 1:
            return tables.popitem()[1]
        return pd.concat([table.assign(dataset=name) for name, table in tables.items()])

    def export(
        self,
        folder: str | os.PathLike[str],
        model: str | None = None,
        *,
        dataset: str | None = None,
        refit: bool = False,
        format: str | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        positive: object = None,
        progress: bool = True,
    ) -> Path:
        """Writes a model, by default the leader, for `load`. The arguments are the flags of `tenfold export`."""
        flags = {
            "out": folder,
            "model": model,
            "dataset": dataset,
            "refit": refit,
            "format": format,
            "min_precision": min_precision,
            "min_recall": min_recall,
            "positive": None if positive is None else str(positive),
        }
        said = _program.run(["export", self._study, *self._place, *_program.flags(flags)], progress).checked()
        if progress:
            print(end=said)
        if format != "huggingface":
            self._add_class_values(Path(folder, MANIFEST))
        return Path(folder)

    def _add_class_values(self, path: Path) -> None:
        manifest = json.loads(path.read_bytes())
        values = self._predictions[manifest["dataset"]].class_values
        if values != manifest["classes"] and all(isinstance(value, str | int | float) for value in values):
            staged = path.with_suffix(".new")
            staged.write_text(json.dumps(manifest | {CLASS_VALUES: values}, indent=2) + "\n")
            staged.replace(path)

    def __repr__(self) -> str:
        return self._printed

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 44rem; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{html.escape(self._report)}"></iframe>'
