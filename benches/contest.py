"""`linear` and a frozen `encoder` beside the usual Python ways, on the same folds and cores. Each part prints a table.

linear    ten folds beside scikit-learn's TF-IDF and LinearSVC
encoder   ten folds beside sentence-transformers and ONNX Runtime, each with scikit-learn's logistic regression
int8      what int8 costs against f32
predict   an exported encoder beside ONNX Runtime

Python's libraries may send telemetry, so they run in a network namespace with no route.
"""

import argparse
import csv
import json
import math
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from corpora import labelled_lines, short_name, write_lines
from scipy import stats

from common import HERE, Run, arguments, dataset, header, row, run, run_study

OFFLINE = ["unshare", "--map-root-user", "--net", "env", "HF_HUB_OFFLINE=1"]
BASELINE = [*OFFLINE, sys.executable, str(HERE / "python_cv.py")]


@dataclass
class Entry:
    """One side's cross-validation."""

    run: Run
    # The accuracy on each fold.
    scores: list[float]

    def __str__(self) -> str:
        return f"{statistics.mean(self.scores):.2%}, {self.run.seconds:.1f} s, {self.run.peak_megabytes:,.0f} MB"


def entry(found: Run, folder: Path, predicted: list[str]) -> Entry:
    hits: dict[str, list[bool]] = {}
    for line, guess in zip((folder / "folds.tsv").read_text().split("\n")[:-1], predicted, strict=True):
        fold, label, _ = line.split("\t")
        hits.setdefault(fold, []).append(guess == label)
    return Entry(found, [statistics.mean(hits[fold]) for fold in sorted(hits)])


def gap(first: Entry, second: Entry) -> str:
    """In points, with the corrected resampled t-test that Tenfold's own reports use (Nadeau and Bengio 2003)."""
    gaps = [a - b for a, b in zip(first.scores, second.scores, strict=True)]
    error = math.sqrt(statistics.variance(gaps) * (1 / len(gaps) + 1 / (len(gaps) - 1)))
    p = 2 * stats.t.sf(abs(statistics.mean(gaps)) / error, len(gaps) - 1) if error else 1
    return f"{100 * statistics.mean(gaps):+.2f}, p = {p:.2f}"


def tenfold(args: argparse.Namespace, folder: Path, data: str, model: str) -> tuple[Entry, list[str]]:
    """Leaves its folds in folds.tsv. Also returns the flags that give a baseline the same encoder."""
    lines = labelled_lines(data)
    write_lines(folder / "data.tsv", lines)
    study = f'metric = "accuracy"\n{dataset("data.tsv")}[models.m]\n{model}'
    turns = [run_study(args.tenfold, folder, study, ["--device", "cpu"]) for _ in range(args.rounds)]
    results, found = min(turns, key=lambda turn: turn[1].seconds)
    with open(folder / "out/predictions/d.csv", newline="") as file:
        predictions = sorted(csv.DictReader(file), key=lambda record: int(record["row"]))
    folds = [f"{record['fold']}\t{line}" for record, line in zip(predictions, lines, strict=True)]
    write_lines(folder / "folds.tsv", folds)
    settings = results["results"][0]["settings"]
    flags = [f"--{key}={settings.get(key, '')}" for key in ("pretrained", "prefix")]
    return entry(found, folder, [record["predicted"] for record in predictions]), flags


def baseline(args: argparse.Namespace, folder: Path, way: str, flags: list[str]) -> Entry:
    turns = [run([*BASELINE, way, str(folder / "folds.tsv"), *flags]) for _ in range(args.rounds)]
    found = min(turns, key=lambda turn: turn.seconds)
    return entry(found, folder, json.loads(found.outputs[0]))


def onnx_flags(folder: Path, flags: list[str]) -> list[str]:
    """Exports the encoder the first time that it is asked for."""
    name, prefix = flags
    exported = folder / name.rsplit("/", 1)[1]
    if not exported.exists():
        run([*BASELINE, "export-onnx", str(exported), name])
    return [f"--pretrained={exported}", prefix]


def frozen(args: argparse.Namespace) -> str:
    return f'kind = "encoder"\npretrained = "{args.pretrained}"\n'


def linear(args: argparse.Namespace, folder: Path) -> None:
    header("Ten folds", "`linear`", "scikit-learn", "Gap", "Times sooner")
    for data in args.data:
        mine, _ = tenfold(args, folder, data, 'kind = "linear"')
        other = baseline(args, folder, "tfidf", [])
        row(short_name(data), mine, other, gap(mine, other), f"{other.run.seconds / mine.run.seconds:.1f}")


def encoder(args: argparse.Namespace, folder: Path) -> None:
    header("Ten folds", "`encoder`", "sentence-transformers", "Gap", "Times sooner", "ONNX Runtime", "Times sooner")
    for data in args.data:
        mine, flags = tenfold(args, folder, data, frozen(args))
        torch = min((baseline(args, folder, way, flags) for way in args.torch), key=lambda found: found.run.seconds)
        onnx = baseline(args, folder, "onnx", onnx_flags(folder, flags))
        times = [f"{other.run.seconds / mine.run.seconds:.1f}" for other in (torch, onnx)]
        row(short_name(data), mine, torch, gap(mine, torch), times[0], onnx, times[1])


def int8(args: argparse.Namespace, folder: Path) -> None:
    header("Ten folds", "int8", "f32", "Gap")
    for data in args.data:
        rounded, _ = tenfold(args, folder, data, frozen(args))
        exact, _ = tenfold(args, folder, data, frozen(args) + 'precision = "f32"')
        row(short_name(data), rounded, exact, gap(rounded, exact))


def predict(args: argparse.Namespace, folder: Path) -> None:
    """Whole processes. Tenfold's is an ensemble of ten, and ONNX Runtime only encodes."""
    header("`predict`", "Tenfold", "ONNX Runtime", "Times sooner", "One text: Tenfold", "ONNX Runtime")
    for data in args.data:
        lines = labelled_lines(data)
        write_lines(folder / "data.tsv", lines[:300])
        (folder / "s.toml").write_text(f"{dataset('data.tsv')}[models.m]\n{frozen(args)}")
        run([args.tenfold, "run", "s.toml", "--device", "cpu"], folder=folder)
        run([args.tenfold, "export", "s", "--out", "model", "--device", "cpu"], folder=folder)
        settings = json.loads((folder / "model/model.json").read_text())["settings"]
        flags = onnx_flags(folder, [f"--{key}={settings[key]}" for key in ("pretrained", "prefix")])
        seconds = []
        for chosen, rounds in ((lines, args.rounds), (lines[:1], 5)):
            write_lines(folder / "texts.txt", [line.split("\t")[1] for line in chosen])
            write_lines(folder / "folds.tsv", [f"0\t{line}" for line in chosen])
            mine = [args.tenfold, "predict", "model", "texts.txt"]
            for command in (mine, [*BASELINE, "onnx", "folds.tsv", "--only-encode", *flags]):
                seconds.append(statistics.median(run(command, folder=folder).seconds for _ in range(rounds)))
        many = [f"{seconds[0]:.1f} s", f"{seconds[1]:.1f} s", f"{seconds[1] / seconds[0]:.1f}"]
        row(f"{len(lines):,} of {short_name(data)}", *many, *(f"{1000 * cold:,.0f} ms" for cold in seconds[2:]))


PARTS = {"linear": linear, "encoder": encoder, "int8": int8, "predict": predict}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", nargs="+", default=["mr", "subj"], help="as for speed.py")
    parser.add_argument("--pretrained", default="auto", help="a name on the hub")
    parser.add_argument("--torch", nargs="+", choices=["torch", "bfloat16"], default=["torch", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=1, help="turns of each side, whose best counts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            PARTS[part](args, Path(folder))


if __name__ == "__main__":
    main()
