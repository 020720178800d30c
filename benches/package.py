"""What the Python package adds to the command line's time: for a study, and for predicting.

Run it with a Python that has the wheel. It uses the program that was installed with it.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import pandas
import tenfold
from reading import write_reviews

PROGRAM = str(Path(sys.executable).with_name("tenfold"))
ROUNDS = 5


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(name: str, arguments: str, work: Callable[[], object]) -> None:
    """The least of several rounds, taken in turn."""

    def command() -> None:
        subprocess.run([PROGRAM, *arguments.split()], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    rounds = [(seconds(command), seconds(work)) for _ in range(ROUNDS)]
    of_command, of_python = map(min, zip(*rounds, strict=True))
    print(f"| {name} | {of_command:.2f} s | {of_python:.2f} s |", flush=True)


def measure(rows: int) -> None:
    write_reviews(Path("reviews.csv"), rows)
    frame = pandas.read_csv("reviews.csv")
    Path("texts.txt").write_text("\n".join(frame["text"]))

    def compare() -> tenfold.Results:
        return tenfold.compare(frame, text="text", label="label", models="linear", progress=False)

    # Training is the same work on both sides, and its noise would hide the difference, so it is done first.
    compare().export("model", progress=False)
    run = "run reviews.csv --text text --label label --models linear"
    side_by_side(f"A study of {rows:,} rows, all reused", run, compare)
    side_by_side("The same, with its predictions as a frame", run, lambda: compare().predictions)
    side_by_side(
        f"Loading ten folds and predicting {rows:,} texts",
        "predict model texts.txt",
        lambda: tenfold.load("model").predict(frame["text"]),
    )
    model = tenfold.load("model")
    times = [seconds(partial(model.predict, [text])) for text in frame["text"][:1000]]
    print(f"| One text, the median of 1,000 | | {1000 * statistics.median(times):.2f} ms |")


def main() -> None:
    print("| | Command line | Python |\n|---|---|---|")
    for rows in map(int, sys.argv[1:] or ["10000", "100000"]):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            measure(rows)


if __name__ == "__main__":
    main()
