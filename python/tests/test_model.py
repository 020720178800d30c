import json
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tenfold


@pytest.fixture
def model(frame):
    with tenfold.load(tenfold.compare(frame, models="linear", folds=2).export("model")) as loaded:
        yield loaded


def test_any_text_gets_the_command_lines_answer(model, tenfold_command):
    texts = ["my\nparcel\r\n", "", "in\0voice invoice", None, " \n", "password \ud83d 好", "x" * 100_000]
    Path("new.jsonl").write_text("".join(json.dumps({"body": text}) + "\n" for text in texts))
    lines = [json.loads(line) for line in tenfold_command("predict", "model", "new.jsonl", "--json").splitlines()]
    assert model.predict(texts).tolist() == [line["predicted"] for line in lines]
    assert model.predict(texts).tolist()[:6] == ["post", None, "billing", None, None, "login"]
    probabilities = model.predict_proba(texts)
    assert np.isnan(probabilities[1]).all()
    np.testing.assert_allclose(probabilities[0], [lines[0]["probabilities"][name] for name in model.classes_])


def test_columns_frames_and_more_texts_than_a_request_holds(model, frame):
    expected = frame["team"].tolist()
    for texts in [frame, frame["body"], frame["body"].to_numpy(), pl.from_pandas(frame), iter(frame["body"])]:
        assert model.predict(texts).tolist() == expected
    assert model.predict(frame["body"].tolist() * 300).tolist() == expected * 300
    assert model.predict_proba([]).shape == (0, 3) and len(model.predict([])) == 0


def test_it_goes_on_after_bad_input(model):
    for texts, message in [("a parcel", "a list of texts"), (["x" * (5 << 20)], "longer than the limit")]:
        with pytest.raises(tenfold.InputError, match=message):
            model.predict(texts)
    assert model.predict(["a parcel"]).tolist() == ["post"]
    with pytest.raises(tenfold.InputError, match="model.json"):
        tenfold.load("absent")


def test_threads_forks_and_copies_get_their_own_answers(model, frame):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: model.predict([text])[0], frame["body"])) == frame["team"].tolist()
    child = multiprocessing.get_context("fork").Process(target=lambda: exit(model.predict(["parcel"])[0] != "post"))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert model.predict(["invoice"])[0] == pickle.loads(pickle.dumps(model)).predict(["invoice"])[0] == "billing"
