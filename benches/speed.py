"""Training speed beside the PyTorch baseline, in real tokens a second.

The baseline first tries each of its batchings, optimisers and precisions, and keeps the fastest. Then the two sides
take turns. With --whole they run all ten folds instead, several at once, and the table has wall time and accuracy.
"""

import argparse
import itertools
import json
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import BASELINE, arguments, labelled_lines, run, run_study, write_lines

MODELS = {
    "cnn": 'kind = "cnn"',
    "lstm": 'kind = "lstm"',
    "bilstm": 'kind = "lstm"\nbidirectional = true',
    "gru": 'kind = "gru"',
    "global-att-lstm": 'kind = "lstm"\npooling = "global-attention"',
    "self-att-lstm": 'kind = "lstm"\npooling = "self-attention"',
}
TRIAL_STEPS = "6"


def shape(args: argparse.Namespace, model: str, folder: Path) -> list[str]:
    flags = f"--model {model} --hidden {args.hidden} --batch {args.batch} --device {args.device}"
    return [*BASELINE, str(folder / "data.tsv"), *flags.split()]


def fastest_settings(command: list[str]) -> list[str]:
    """In one process, so that PyTorch starts only once. Each setting is warmed up before it is timed."""
    import torch
    import torch_cv

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    first = torch_cv.parser().parse_args(command[2:])
    texts, labels = torch_cv.read_rows(first.data, first.max_length)
    rates = {}
    for batching, adam, precision in itertools.product(["bucketed", "packed"], ["dense", "sparse"], ["f32", "bf16"]):
        flags = ("--batching", batching, "--adam", adam, "--precision", precision)
        for steps in ("1", TRIAL_STEPS):
            trial = torch_cv.parser().parse_args([*command[2:], *flags, "--epochs", "1", "--steps", steps])
            found = torch_cv.run_fold(trial, texts, labels, 0)
            rates[flags] = found["tokens"] / found["train_seconds"]
    return list(max(rates, key=lambda flags: rates[flags]))


def study(args: argparse.Namespace, model: str, dataset: str) -> str:
    settings = f"hidden = {args.hidden}\nbatch = {args.batch}\nepochs = {args.epochs}\npatience = {args.epochs}"
    reading = 'separator = "tab"\nheader = false\nlabel = 1\ntext = 2'
    return f"cv.repeats = 1\n[datasets.d]\n{dataset}\n{reading}\n[defaults]\n{settings}\n[models.m]\n{MODELS[model]}"


def one_fold(args: argparse.Namespace, model: str, folder: Path, baseline: list[str]) -> str:
    ours, theirs = [], []
    for _ in range(args.rounds):
        theirs.append(json.loads(run([*baseline, "--run", "0", "--steps", "100000"]).output)["tokens_per_second"])
        text = study(args, model, 'path = "train.tsv"\ntest = "test.tsv"')
        fold = run_study(args.tenfold, folder, text, ["--jobs", "1", "--device", args.device])[0]["results"][0][
            "folds"
        ][0]
        ours.append(fold["train_tokens"] / fold["train_seconds"])
    mine, other = statistics.median(ours), statistics.median(theirs)
    return f"{mine:,.0f} | {other:,.0f} | {mine / other:.2f}"


def all_folds(args: argparse.Namespace, model: str, folder: Path, baseline: list[str]) -> str:
    """Wall time includes starting up. Tokens a second are those of one fold among its neighbours."""
    shares = [[*baseline, "--run", *map(str, range(first, 10, args.jobs))] for first in range(args.jobs)]
    started = time.perf_counter()
    with ThreadPoolExecutor(args.jobs) as pool:
        parts = [json.loads(found.output) for found in pool.map(run, shares)]
    seconds, rate = time.perf_counter() - started, statistics.mean(part["tokens_per_second"] for part in parts)
    accuracy = statistics.mean(score for part in parts for score in part["folds"])
    theirs = f"{seconds:.1f} s, {rate:,.0f} tokens/s, {accuracy:.2%}"
    flags = ["--jobs", str(args.jobs), "--device", args.device] + ["--check-kernels"] * (args.device != "cpu")
    results, ours = run_study(args.tenfold, folder, study(args, model, 'path = "data.tsv"'), flags)
    folds, accuracy = results["results"][0]["folds"], results["results"][0]["metrics"]["accuracy"]["mean"]
    rate = sum(fold["train_tokens"] for fold in folds) / sum(fold["train_seconds"] for fold in folds)
    return f"{ours.seconds:.1f} s, {rate:,.0f} tokens/s, {accuracy:.2%} | {theirs} | {seconds / ours.seconds:.2f}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--data", nargs="+", default=["mr"], help="mr, imdb, or files of label<TAB>text lines")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["lstm", "self-att-lstm"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--jobs", type=int, default=2, help="folds at once, with --whole")
    parser.add_argument("--rows", type=int, help="use a sample of this many rows")
    for name, default in {"hidden": 256, "batch": 256, "epochs": 2, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    print("| Data | Model | Tenfold | PyTorch | Times faster | PyTorch's best settings |\n|---|---|---|---|---|---|")
    for data, model in itertools.product(args.data, args.models):
        lines = labelled_lines(data)
        lines = random.Random(0).sample(lines, min(args.rows or len(lines), len(lines)))
        with tempfile.TemporaryDirectory() as name:
            folder, tenth = Path(name), len(lines) // 10
            for part, rows in {"data": lines, "train": lines[tenth:], "test": lines[:tenth]}.items():
                write_lines(folder / f"{part}.tsv", rows)
            best = fastest_settings(shape(args, model, folder))
            baseline = [*shape(args, model, folder), *best, "--epochs", str(args.epochs)]
            figures = (all_folds if args.whole else one_fold)(args, model, folder, baseline)
        print(f"| {Path(data).stem} | {model} | {figures} | {', '.join(best[1::2])} |", flush=True)


if __name__ == "__main__":
    main()
