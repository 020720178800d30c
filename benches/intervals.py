"""How often intervals hold the truth, and how often "equivalent" is false, on small samples with real nbsvm runs.

The truth is the mean score, on 2,000 rows that no sample holds, of models that train on nine tenths of a sample.
"""

import itertools
import json
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

from corpora import labelled_lines, write_lines

from common import arguments, header, row, run

ROWS = 300
ROPE = 0.01
METRICS = ["accuracy", "macro_f1", "f1", "recall", "roc_auc"]
MODELS = {"plain": "", "balanced": 'class_weights = "balanced"', "bayes": "beta = 0"}


def draw(classes: list[list[str]], rows: int, minority: float, dice: random.Random) -> list[str]:
    """A share that comes to half a row is rounded either way, as it is in the training rows of folds."""
    rare = int(rows * minority + dice.uniform(0.01, 0.99))
    return dice.sample(dice.sample(classes[0], rare) + dice.sample(classes[1], rows - rare), rows)


def run_all(tenfold: str, folder: Path, samples: list[list[str]], positive: str, test: bool) -> None:
    study = f'metric = "accuracy"\ncheckpoints = "none"\ncv.repeats = 1\nrope = {ROPE}\n'
    for number, lines in enumerate(samples):
        write_lines(folder / f"{number}.tsv", lines)
        study += f'[datasets.d{number}]\npath = "{number}.tsv"\nheader = false\nlabel = 1\ntext = 2\n'
        study += f'separator = "tab"\npositive = "{positive}"\n' + ('test = "test.tsv"\n' if test else "")
    study += "".join(f'[models.{name}]\nkind = "nbsvm"\n{settings}\n' for name, settings in MODELS.items())
    (folder / "study.toml").write_text(study)
    run([tenfold, "run", "study.toml", "--out", "out"], folder=folder)


def report(tenfold: str, folder: Path, metric: str) -> Any:
    run([tenfold, "report", "--metric", metric, "--out", "out"], folder=folder)
    return json.loads((folder / "out/results.json").read_text())


def measure(tenfold: str, folder: Path, name: str, minority: float, count: int) -> None:
    dice = random.Random(0)
    lines = sorted(labelled_lines(name))
    classes = [list(same) for _, same in itertools.groupby(lines, lambda line: line.partition("\t")[0])]
    positive = classes[0][0].partition("\t")[0]
    test = draw(classes, 2000, minority, dice)
    pools = [sorted(set(same) - set(test)) for same in classes]
    write_lines(folder / "test.tsv", test)
    run_all(tenfold, folder, [draw(pools, ROWS * 9 // 10, minority, dice) for _ in range(count)], positive, True)
    scores = report(tenfold, folder, "accuracy")["results"]
    run_all(tenfold, folder, [draw(pools, ROWS, minority, dice) for _ in range(count)], positive, False)
    for metric in METRICS:
        truth = {
            model: statistics.mean(found["metrics"][metric]["mean"] for found in scores if found["model"] == model)
            for model in MODELS
        }
        results = report(tenfold, folder, metric)
        own = [(found["metrics"][metric], truth[found["model"]], found["model"]) for found in results["results"]]
        gaps = [
            (found, truth[found["a"]] - truth[found["b"]], found["a"] + found["b"]) for found in results["comparisons"]
        ]
        false = [gap["verdict"] == "equivalent" for gap, true, _ in gaps if abs(true) > ROPE]
        widths = sum(interval["high"] - interval["low"] for interval, _, _ in own)
        row(
            f"{name}, {minority:.0%}",
            metric,
            f"{least_coverage(own):.1%}",
            f"{least_coverage(gaps):.1%}",
            f"{sum(false)} of {len(false)}",
            f"{widths / sum(width_by_folds(found, metric) for found in results['results']):.2f}",
        )


def width_by_folds(variant: Any, metric: str) -> float:
    """Of the interval that the variance between ten folds gives by itself."""
    scores = [fold["metrics"][metric] for fold in variant["folds"]]
    margin = 2.262 * ((1 / 10 + 1 / 9) * statistics.variance(scores)) ** 0.5
    return min(1, statistics.mean(scores) + margin) - max(0, statistics.mean(scores) - margin)


def least_coverage(intervals: list[tuple[Any, float, str]]) -> float:
    """Of the model, or pair of models, whose intervals hold the truth least often."""
    holds: dict[str, list[bool]] = {}
    for interval, truth, name in intervals:
        holds.setdefault(name, []).append(interval["low"] <= truth <= interval["high"])
    return min(sum(held) / len(held) for held in holds.values())


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()
    header("Data, minority", "Metric", "Scores covered", "Gaps covered", 'False "equivalent"', "Times wider")
    for name, minority in itertools.product(["mr", "subj"], [0.1, 0.15, 0.5]):
        with tempfile.TemporaryDirectory() as folder:
            measure(options.tenfold, Path(folder), name, minority, options.samples)


if __name__ == "__main__":
    main()
