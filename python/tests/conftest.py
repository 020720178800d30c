import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sys.executable).with_name("tenfold"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "models"))
    monkeypatch.delenv("TENFOLD_STATE", raising=False)


@pytest.fixture
def frame():
    """A row's team follows from one word of its text."""
    words = ["invoice", "parcel", "password"]
    body = [f"w{row} about my {words[row % 3]} x{row * 7 % 31} y{row % 11}" for row in range(120)]
    return pd.DataFrame({"body": body, "team": [["billing", "post", "login"][row % 3] for row in range(120)]})


@pytest.fixture
def tenfold_command():
    def run(*arguments):
        ended = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return run
