import contextlib
import html
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbclient
import nbformat
import pytest
import tenfold
from conftest import PROGRAM, ROOT
from sklearn.dummy import DummyClassifier


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_readmes_lines_run(frame):
    frame.to_csv("tickets.csv", index=False)
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    exec(code, {})
    assert tenfold.load("model").predict(["my parcel"]).tolist() == ["post"]


def test_the_example_notebook_shows_progress_and_the_report(tmp_path):
    (tmp_path / "sample.csv").write_bytes((ROOT / "examples/sample.csv").read_bytes())
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    nbclient.NotebookClient(notebook).execute(cwd=tmp_path)
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert "<progress" in shown and "<iframe" in shown


def test_results_have_frames_a_report_and_a_study_file_that_repeats_them(frame, tenfold_command):
    models = ["nbsvm", {"=words": {"kind": "linear", "sweep": {"c": [0.1, 1.0]}}}]
    results = tenfold.compare(
        frame, models=models, cv={"folds": 3}, seed=4, metric="log_loss", racing=False, name="a b"
    )
    board = results.leaderboard
    assert set(board["model"]) == {"nbsvm", "=words"} and board["log_loss"].is_monotonic_increasing
    assert (board[["model_bytes", "predict_seconds"]] > 0).all(axis=None)
    assert results.comparisons[["a", "b"]].values.tolist() == [["nbsvm", "=words"]]
    assert results.conclusion in repr(results)
    assert html.escape(Path("results/a b/report.html").read_text()) in results._repr_html_()
    assert "0 tasks would train and 9" in tenfold_command("run", "results/a b/study.toml", "--dry-run")

    # A later study in the same folder changes nothing that the earlier one holds.
    tenfold.compare(frame[:60], models="nbsvm", folds=2, name="a b")
    assert results.predictions["variant"].value_counts().to_dict() == dict.fromkeys(
        ["nbsvm", "=words[c=0.1]", "=words[c=1.0]"], 120
    )
    assert tenfold.load(results.export("model")).details["provenance"]["data"]["rows"] == 120


def test_a_study_file_runs_as_it_is_or_with_other_keys(frame):
    Path("project").mkdir()
    frame.to_csv("project/tickets.csv", index=False)
    Path("project/mine.toml").write_text("cv.folds = 3\n[datasets.d]\npath = 'tickets.csv'\n[models.a]\nkind = 'nbsvm'")
    assert len(tenfold.compare("project/mine.toml").predictions) == 120
    results = tenfold.compare(Path("project/mine.toml"), repeats=2)
    assert results.details["tasks"] == {"trained": 3, "reused": 3, "failed": 0}
    assert results.folder == Path("results/mine").absolute()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label": "teem"}, 'no column "teem"; its columns are "body", "team"'),
        ({"lable": "team"}, 'did you mean "label"'),
        ({"folds": 1}, "from 2 to 100"),
        ({"models": "lineer"}, "lineer"),
        ({"models": {"a": {"kind": "linear", "c": -1}}}, "c must be"),
        ({"models": {"a": 3}}, "must be a scikit-learn estimator"),
        ({"jobs": 0}, "--jobs"),
        ({"access": "absent.access"}, "absent.access"),
    ],
)
def test_bad_input_raises_the_programs_own_message(frame, keys, message):
    with pytest.raises(tenfold.InputError, match=message):
        tenfold.compare(frame, **{"models": "nbsvm"} | keys)


WAITING = """
import pandas, tenfold
slow = {"kind": "command", "command": ["sh", "-c", "echo $$ > %s/pid; exec sleep 600"]}
try:
    tenfold.compare(pandas.read_csv("tickets.csv"), folds=2, jobs=1, models={"quick": "nbsvm", "slow": slow})
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupt_or_a_dead_kernel_leaves_no_process_and_the_study_resumes(frame, tmp_path, stop):
    frame.to_csv("tickets.csv", index=False)
    with subprocess.Popen([sys.executable, "-c", WAITING % tmp_path], stdout=subprocess.PIPE, text=True) as python:
        wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
        python.send_signal(stop)
        assert python.stdout.read() == ("interrupted\n" if stop == signal.SIGINT else "")
    command = Path("/proc", Path("pid").read_text().strip(), "cwd")
    wait_for(lambda: not os.path.exists(command) and Path("results/data/results.json").exists())

    def resumed():
        # The program frees its state folder a moment after it has written the results.
        with contextlib.suppress(tenfold.InputError):
            return tenfold.compare(frame, folds=2, models="nbsvm").details["tasks"]["reused"] == 2

    wait_for(resumed)


def test_a_cluster_trains_an_estimator_and_exports_it(frame):
    coordinator = [PROGRAM, "coordinator", "--state", "hub", "--listen", "127.0.0.1:0"]
    worker = [PROGRAM, "worker", "--access", "hub/worker.access", "--state", "cache", "--allow-commands"]
    with contextlib.ExitStack() as stack:
        for command in [coordinator, worker]:
            stack.callback(stack.enter_context(subprocess.Popen(command, env={"PATH": "/absent"})).terminate)
            wait_for(Path("hub/worker.access").exists)
        guess = DummyClassifier(strategy="constant", constant="post")
        results = tenfold.compare(frame, models={"guess": guess}, folds=2, access="hub/user.access")
        assert tenfold.load(results.export("model")).predict(["an invoice"]).tolist() == ["post"]
    assert not Path(".tenfold").exists()
