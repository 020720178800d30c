import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tenfold


def compare(data, **keys):
    return tenfold.compare(data, **{"text": "body", "label": "team", "models": "linear", "folds": 3} | keys)


def test_a_frame_and_its_csv_share_their_tasks(frame, tenfold_command):
    frame.loc[5, "body"] = None
    frame["team"] = frame["team"] == "post"
    frame.to_csv("tickets.csv", index=False)
    tenfold_command("run", "tickets.csv", "--models", "linear", "--folds", "3")
    hub = datasets.Dataset.from_pandas(frame)
    for data in [frame, pl.from_pandas(frame), pl.from_pandas(frame).lazy(), hub, "tickets.csv"]:
        assert compare(data).details["tasks"] == {"trained": 0, "reused": 3, "failed": 0}


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([10, -2, 3]),
        pd.Series([10.0, -2.0, 3.0]),
        pd.Series([10, 2, 3], dtype="Int8"),
        pd.Series([True, False, False]),
        pd.Series([True, False, False], dtype="boolean"),
        pd.Series(pd.Categorical(["b", "a", "c"], categories=["c", "unused", "b", "a"], ordered=True)),
        pd.Series(pd.Categorical([7, 8, 9])),
        pd.Series(["=SUM(A1)", " 007", 'a, "b"\nc']),
    ],
    ids=lambda labels: f"{labels.dtype}-{labels[0]}",
)
def test_labels_come_back_on_their_rows_in_their_own_type(frame, labels):
    frame["team"] = labels.take(np.arange(120) % 3).array
    frame.index = np.random.default_rng(0).integers(40, size=120)
    frame.iloc[[0, 7], 0] = None
    frame.iloc[8, 0] = " "
    results = compare(frame)
    kept = frame.iloc[[row for row in range(120) if row not in [0, 7, 8]]]
    for column in ["label", "predicted"]:
        pd.testing.assert_series_equal(results.predictions[column], kept["team"], check_names=False)

    predicted = tenfold.load(results.export("model")).predict(["an invoice", "a parcel"]).tolist()
    assert predicted == labels.tolist()[:2]
    assert type(predicted[0]) is type(labels.tolist()[0])


def test_columns_are_guessed_and_a_missing_label_is_skipped(frame, caplog):
    frame["team"] = frame["team"].map({"billing": 0, "post": 1, "login": 2}).where(frame.index != 4)
    predictions = tenfold.compare(frame, models="nbsvm", folds=3, progress=False).predictions
    assert predictions["label"].equals(frame["team"].dropna())
    assert "skipped 1 row with no label" in caplog.text


def test_the_classes_of_a_hugging_face_dataset_are_named_and_come_back_as_numbers(frame):
    hub = datasets.Dataset.from_pandas(frame).class_encode_column("team").shuffle(seed=1)
    predictions = compare(hub).predictions
    assert list(predictions.columns[-3:]) == ["p_billing", "p_login", "p_post"]
    assert predictions["predicted"].tolist() == list(hub["team"])
    with pytest.raises(tenfold.InputError, match="splits train, test"):
        compare(hub.train_test_split(seed=0))


def test_lists_of_labels_and_numbers(frame):
    frame["tags"] = [[[1], [2, 30], []][row % 3] for row in range(120)]
    frame["cost"] = np.arange(120) % 3 * 10 + np.arange(120) / 1000
    results = compare(frame, label="tags")
    assert results.predictions["label"].tolist() == frame["tags"].tolist()
    assert tenfold.load(results.export("tags")).predict(["my parcel", ""]).tolist() == [[2, 30], None]
    results = compare(frame, label="cost")
    assert results.predictions["label"].tolist() == frame["cost"].tolist()
    assert tenfold.load(results.export("cost")).predict([frame["body"][2]])[0] == pytest.approx(20, abs=3)


def test_a_test_frame_an_id_in_the_index_and_mapped_labels(frame):
    frame.index = pd.Index(range(1000, 1120), name="ticket")
    results = compare(frame[:90], test=frame[90:], id="ticket", labels={"billing": 0, "post": 1}, drop=["login"])
    tested = frame[90:].query("team != 'login'")
    first = results.predictions.query("repeat == 0")
    assert first.index.equals(tested.index) and first["id"].tolist() == tested.index.tolist()
    assert first["label"].tolist() == [0, 1] * 10


def test_rows_in_time_order_with_several_datasets(frame):
    frame["day"] = pd.date_range("2024-01-01", periods=120, tz="Europe/Oslo")[::-1]
    results = compare(None, datasets={"plain": frame, "timed": {"path": frame, "time": "day"}})
    assert results.leaderboard["dataset"].tolist() == ["plain", "timed"]
    timed = results.predictions.query("dataset == 'timed'")
    assert 0 in timed.index and 119 not in timed.index
