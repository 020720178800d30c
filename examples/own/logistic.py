"""A scikit-learn model as a Tenfold command: TF-IDF and logistic regression."""

import json
import pickle
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline


def rows(name: str) -> list[dict[str, str]]:
    with open(f"{name}.jsonl", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def main() -> None:
    task, train = json.loads(Path("task.json").read_text("utf-8")), rows("train")
    model = make_pipeline(
        TfidfVectorizer(ngram_range=(1, task["params"]["ngrams"]), sublinear_tf=True),
        LogisticRegression(C=task["params"]["c"], max_iter=1000, random_state=task["seed"]),
    )
    model.fit([row["text"] for row in train], [task["classes"].index(row["label"]) for row in train])
    for part, output in [("test", "predictions.csv"), ("validation", "validation_predictions.csv")]:
        if texts := [row["text"] for row in rows(part)]:
            # A rare class may be missing from the training rows, and still needs its column.
            probabilities = np.zeros((len(texts), len(task["classes"])))
            probabilities[:, model.classes_] = model.predict_proba(texts)
            np.savetxt(output, probabilities, delimiter=",")
    Path("checkpoint").write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    main()
