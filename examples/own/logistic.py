"""A scikit-learn model as a Tenfold command: TF-IDF and logistic regression."""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline


def rows(name: str) -> list[dict[str, str]]:
    with open(f"{name}.jsonl", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def probabilities(model: Pipeline, texts: list[str], classes: int) -> np.ndarray:
    # A rare class may be missing from the training rows, and still needs its column.
    found = np.zeros((len(texts), classes))
    found[:, model.classes_] = model.predict_proba(texts)
    return found


def predict(task: dict[str, Any]) -> None:
    models = [pickle.loads(Path(path).read_bytes()) for path in task["checkpoints"]]
    for line in sys.stdin:
        texts = [row["text"] for row in json.loads(line)]
        mean = np.mean([probabilities(model, texts, len(task["classes"])) for model in models], axis=0)
        print(json.dumps(mean.tolist()), flush=True)


def fit(task: dict[str, Any]) -> None:
    train = rows("train")
    model = make_pipeline(
        TfidfVectorizer(ngram_range=(1, task["params"]["ngrams"]), sublinear_tf=True),
        LogisticRegression(C=task["params"]["c"], max_iter=1000, random_state=task["seed"]),
    )
    model.fit([row["text"] for row in train], [task["classes"].index(row["label"]) for row in train])
    for part, output in [("test", "predictions.csv"), ("validation", "validation_predictions.csv")]:
        if texts := [row["text"] for row in rows(part)]:
            np.savetxt(output, probabilities(model, texts, len(task["classes"])), delimiter=",")
    Path("checkpoint").write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    step = predict if sys.argv[1:] == ["predict"] else fit
    step(json.loads(Path("task.json").read_text("utf-8")))
