"""The command that trains a scikit-learn estimator on a fold, and that predicts with its export.

It travels with the study, so it imports nothing from the rest of the package.
"""

import json
import pickle
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.base import clone

Row = dict[str, Any]
Outputs = NDArray[np.float64]


def read_rows(name: str) -> list[Row]:
    with open(f"{name}.jsonl", "rb") as file:
        return [json.loads(line) for line in file]


def texts(rows: Sequence[Row]) -> Any:
    """A list of texts, or for pairs an array of two columns."""
    if "pair" in rows[0]:
        return np.array([[row["text"], row["pair"]] for row in rows], dtype=object)
    return [row["text"] for row in rows]


def class_values(names: list[str]) -> list[Any]:
    """The classes as the caller most likely has them, so that a `class_weight` finds its keys."""
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
        return [int(name) for name in names]
    return [False, True] if names == ["False", "True"] else list(names)


def targets(rows: Sequence[Row], task: Row) -> NDArray[Any]:
    if task["target"] == "labels":
        return np.array([[name in row["label"] for name in task["classes"]] for row in rows], dtype=int)
    if task["target"] == "number":
        return np.array([row["label"] for row in rows], dtype=float)
    values = dict(zip(task["classes"], class_values(task["classes"]), strict=True))
    return np.array([values[row["label"]] for row in rows])


def has_only_margins(model: Any) -> bool:
    return not hasattr(model, "predict_proba") and hasattr(model, "decision_function")


def raw_outputs(model: Any, rows: Sequence[Row], task: Row) -> Outputs:
    """Probabilities, margins or numbers, with a column for each of the study's classes."""
    methods = ["predict"] if task["target"] == "number" else ["predict_proba", "decision_function", "predict"]
    method = next(name for name in methods if hasattr(model, name) or name == "predict")
    found = getattr(model, method)(texts(rows))
    if isinstance(found, list) and task["target"] == "labels" and method == "predict_proba":
        # Each label has an array of its own, which has one column if the label was always or never set.
        found = np.column_stack([one @ np.asarray(known) for one, known in zip(found, model.classes_, strict=True)])
    found = np.asarray(found.toarray() if hasattr(found, "toarray") else found).reshape(len(rows), -1)
    if task["target"] != "class":
        return np.asarray(found, dtype=float)

    classes = class_values(task["classes"])
    if method == "predict":
        return np.asarray(found == np.array(classes), dtype=float)
    if method == "decision_function" and found.shape[1] == 1:
        found = np.hstack([-found, found]) / 2
    # A rare class may be missing from the training rows, and still needs its column.
    outputs = np.full((len(rows), len(classes)), -np.inf if method == "decision_function" else 0.0)
    outputs[:, [classes.index(known) for known in model.classes_]] = found
    return outputs


def from_margins(margins: Outputs, scale: float, task: Row) -> Outputs:
    return np.asarray(softmax(scale * margins, axis=1) if task["target"] == "class" else expit(scale * margins))


def outputs(model: Any, scale: float, rows: Sequence[Row], task: Row) -> Outputs:
    raw = raw_outputs(model, rows, task)
    return from_margins(raw, scale, task) if task["target"] != "number" and has_only_margins(model) else raw


def best_scale(margins: Outputs, rows: Sequence[Row], task: Row) -> float:
    """The factor that gives the margins their least log loss. It changes no answer."""
    truth = targets(rows, task)
    if task["target"] == "class":
        truth = truth[:, None] == np.array(class_values(task["classes"]))

    def loss(log_scale: float) -> float:
        probabilities = np.clip(from_margins(margins, np.exp(log_scale), task), 1e-7, 1 - 1e-7)
        of_others = (1 - truth) * np.log1p(-probabilities) if task["target"] == "labels" else 0
        return float(-np.sum(truth * np.log(probabilities) + of_others))

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 3), method="bounded").x))


def configured(task: Row) -> Any:
    estimator, objects = pickle.loads(Path("estimator.pickle").read_bytes())
    estimator.set_params(**{key: objects.get((key, value), value) for key, value in task["params"].items()})
    unseeded = [key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None]
    return estimator.set_params(**dict.fromkeys(unseeded, task["seed"]))


def fit(task: Row) -> None:
    """As the built-in linear models do, it learns from the validation rows too, once they have done their work."""
    estimator = configured(task)
    validation = read_rows("validation")
    # A refit's training rows include its validation rows.
    held_out = {(row["row"], row["text"]) for row in validation}
    training = [row for row in read_rows("train") if (row["row"], row["text"]) not in held_out]

    def fitted(rows: Sequence[Row]) -> Any:
        model = clone(estimator)
        model.fit(texts(rows), targets(rows, task))
        return model

    everything = sorted(training + validation, key=lambda row: row["row"])
    model = fitted(everything)
    scale = 1.0
    needs_scale = task["target"] != "number" and has_only_margins(model)
    if validation and (needs_scale or task["target"] == "labels" or task["fixed_test"]):
        early = fitted(training)
        if needs_scale:
            scale = best_scale(raw_outputs(early, validation, task), validation, task)
        np.savetxt("validation_predictions.csv", outputs(early, scale, validation, task), "%.9g", ",")

    test = read_rows("test")
    started = time.perf_counter()
    predictions = outputs(model, scale, test, task)
    Path("predict_seconds").write_text(str(time.perf_counter() - started))
    np.savetxt("predictions.csv", predictions, "%.9g", ",")
    Path("checkpoint").write_bytes(cloudpickle.dumps((model, scale)))


def predict(task: Row) -> None:
    answers = sys.stdout
    # What an estimator prints must not be taken for an answer.
    sys.stdout = sys.stderr
    members = [pickle.loads(Path(path).read_bytes()) for path in task["checkpoints"]]
    for line in sys.stdin.buffer:
        rows = json.loads(line)
        mean = np.mean([outputs(model, scale, rows, task) for model, scale in members], axis=0)
        print(json.dumps(mean.tolist()), file=answers, flush=True)


if __name__ == "__main__":
    {"fit": fit, "predict": predict}[sys.argv[1]](json.loads(Path("task.json").read_bytes()))
