import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tenfold
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC


def words(estimator):
    return make_pipeline(TfidfVectorizer(), estimator)


def compare(frame, model, **keys):
    return tenfold.compare(frame, **{"text": "body", "label": "team", "folds": 2} | keys, models={"mine": model})


def test_predictions_are_scikit_learns_own_on_the_same_folds_and_are_reused(frame, tenfold_command):
    frame["team"] = np.arange(120) % 3 * 5
    pipeline = words(LogisticRegression(class_weight={10: 4}))
    results = compare(frame, pipeline)
    members = []
    for _, fold in results.predictions.groupby("fold"):
        rest = frame.drop(fold.index)
        members.append(pipeline.fit(rest["body"], rest["team"]).predict_proba(["a parcel"]))
        expected = pipeline.predict_proba(frame["body"][fold.index])
        np.testing.assert_allclose(fold[["p_0", "p_5", "p_10"]], expected, atol=1e-5)
    assert compare(frame, pipeline).details["tasks"]["reused"] == 2

    model = tenfold.load(results.export("model"))
    assert model.classes_.tolist() == [0, 10, 5]
    np.testing.assert_allclose(model.predict_proba(["a parcel"])[:, [0, 2, 1]], np.mean(members, axis=0), atol=1e-5)
    Path("new.txt").write_text("a parcel\n\n")
    assert tenfold_command("predict", "model", "new.txt").splitlines()[2] == "1,,,,,"


def test_a_sweep_takes_tuples_and_a_model_with_only_margins_gets_probabilities(frame):
    sweep = {"tfidfvectorizer__ngram_range": [(1, 1), (4, 4)]}
    results = compare(frame, {"estimator": words(LinearSVC()), "params": {"linearsvc__C": 0.5}, "sweep": sweep})
    assert results.leaderboard["variant"][0] == "mine[tfidfvectorizer__ngram_range=(1, 1)]"
    model = tenfold.load(results.export("model", refit=True))
    assert model.predict(["my password"]).tolist() == ["login"]
    assert model.predict_proba(["my password"]).max() > 0.9


@pytest.mark.parametrize("last", [OneVsRestClassifier(LinearSVC()), MultiOutputClassifier(LogisticRegression(C=100))])
def test_several_labels(frame, last):
    frame["team"] = [[["a"], ["a", "b"], ["c"]][row % 3] for row in range(120)]
    assert compare(frame, words(last)).leaderboard["micro_f1"][0] > 0.95


def test_numbers_from_pairs(frame):
    frame = frame.assign(title="a question", team=np.arange(120) % 3 + np.arange(120) / 1000)
    second = FunctionTransformer(lambda pairs: pairs[:, 1])
    results = compare(frame, make_pipeline(second, TfidfVectorizer(), Ridge(0.1)), text="title", pair="body")
    model = tenfold.load(results.export("model"))
    assert model.predict(frame[:3]) == pytest.approx([0, 1, 2], abs=0.4)
    assert model.predict([("a question", frame["body"][2])]) == model.predict(frame[2:3])


def test_an_export_holds_the_code_of_the_callers_own_module(frame, monkeypatch):
    Path("cleaning.py").write_text("def shout(text):\n    return text.upper()\n")
    monkeypatch.syspath_prepend(".")
    from cleaning import shout

    compare(frame, make_pipeline(TfidfVectorizer(preprocessor=shout), LogisticRegression())).export("model")
    Path("cleaning.py").unlink()
    code = "import tenfold; print(tenfold.load('model').predict(['a parcel'])[0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "post\n"


def test_a_broken_estimator_stops_at_once_and_the_others_are_kept(frame, capsys):
    with pytest.raises(tenfold.StudyError, match="(?s)Traceback.*'C' parameter") as raised:
        tenfold.compare(frame, models=["nbsvm", {"broken": words(LogisticRegression(C=-1))}])
    assert raised.value.results.leaderboard["state"].tolist() == ["complete", "incomplete"]
    assert len(raised.value.results.details["failures"]) <= 4
    assert capsys.readouterr().err.count("as above") == len(raised.value.results.details["failures"]) - 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(), "put it in a pipeline"),
        ({"estimator": words(LogisticRegression()), "sweep": {"C": [1, 2]}}, "logisticregression__C"),
    ],
)
def test_mistakes_are_named_before_any_training(frame, model, message):
    with pytest.raises(tenfold.InputError, match=message):
        compare(frame, model)
