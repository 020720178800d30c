"""The baseline for nbsvm: Wang and Manning 2012 in scikit-learn, for two classes.

Usage: sklearn_nbsvm.py DATA.tsv FOLD...
It counts the n-grams once for all folds. That leaks nothing, as a feature that training never saw gets no weight.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import LinearSVC

BETA = 0.25
# A word, or one sign or Han character.
TOKEN = r"[^\W\u3400-\u9fff]+(?:'\w+)*|\S"


def main() -> None:
    names, texts = zip(
        *(line.split("\t", 1) for line in Path(sys.argv[1]).read_text().split("\n") if line), strict=True
    )
    labels = np.unique(names, return_inverse=True)[1]
    x = CountVectorizer(binary=True, ngram_range=(1, 2), token_pattern=TOKEN).fit_transform(texts)
    splits, scores = list(StratifiedKFold(10, shuffle=True, random_state=0).split(labels, labels)), []
    for train, test in (splits[int(fold)] for fold in sys.argv[2:]):
        rows = x[train]
        negative, positive = (rows.T @ (labels[train] == label).astype(float) for label in (0, 1))
        seen = negative + positive > 0
        ratios = seen * np.log((positive + 1) / (positive + seen).sum() * (negative + seen).sum() / (negative + 1))
        rows.data = ratios[rows.indices]
        svm = LinearSVC(dual=True, tol=0.02).fit(rows, labels[train])
        weights = (1 - BETA) * np.abs(svm.coef_[0, seen]).mean() + BETA * svm.coef_[0]
        scores.append(float(np.mean((x[test] @ (ratios * weights) + BETA * svm.intercept_ > 0) == labels[test])))
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
