"""How many of the rows that the default run doubts most had their labels flipped, beside cleanlab.

A twentieth of each dataset's labels are changed to another class at random. cleanlab gets the leader's out-of-fold
probabilities. Datasets are named as in corpora.py.
"""

import csv
import json
import random
import tempfile
from pathlib import Path

import numpy
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from corpora import labelled_lines, short_name

from common import arguments, header, row, run


def write_flipped(name: str, path: Path, seed: int) -> set[int]:
    rows = [line.split("\t") for line in labelled_lines(name)]
    dice, classes = random.Random(seed), sorted({label for label, _ in rows})
    flipped = dice.sample(range(len(rows)), len(rows) // 20)
    for number in flipped:
        rows[number][0] = dice.choice([other for other in classes if other != rows[number][0]])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("label", "text"), *rows])
    return set(flipped)


def records(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def rankings(out: Path) -> dict[str, list[int]]:
    leader = json.loads((out / "results.json").read_text())["datasets"][0]["leaderboard"][0]["variant"]
    lines = [line for line in records(out / "predictions/data.csv") if line["variant"] == leader]
    columns = [column for column in lines[0] if column.startswith("p_")]
    probabilities = numpy.array([[float(line[column]) for column in columns] for line in lines])
    labels = numpy.array([columns.index("p_" + line["label"]) for line in lines])
    rows = numpy.array([int(line["row"]) for line in lines])
    found = find_label_issues(labels, probabilities, return_indices_ranked_by="self_confidence", n_jobs=1)
    return {
        "Tenfold": [int(line["row"]) for line in records(out / "label-issues/data.csv")],
        "cleanlab's issues": rows[found].tolist(),
        "cleanlab's scores": rows[get_label_quality_scores(labels, probabilities).argsort()].tolist(),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    header("Data", "Flipped", "Ranking", "Listed", "Flipped in the top 100", "In the top 5%", "In the list")
    for name in options.datasets:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            flipped = write_flipped(name, folder / "data.csv", options.seed)
            run([options.tenfold, "run", "data.csv", "--out", "out"], folder=folder)
            for ranking, rows in rankings(folder / "out").items():
                hits = [len(flipped.intersection(rows[:top])) for top in (100, len(flipped), len(rows))]
                row(short_name(name), len(flipped), ranking, len(rows), *hits)


if __name__ == "__main__":
    main()
