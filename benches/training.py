"""Training beside the PyTorch baseline: tokens a second on one core, and whole studies on all of them."""

import argparse
import dataclasses
import functools
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch_cv
from corpora import labelled_lines, short_name, write_lines
from shapes import FEW, HIERARCHY, PARTS, SELF_ATTENTION, SIZES, Shape

from common import BASELINE, dataset, header, row, run, run_study

# About this many tokens are timed on each side in a round at the paper's size.
TOKENS = 300_000
LEAST_STEPS = 4


def first_fold(shape: Shape, path: Path) -> torch_cv.Fold:
    args = shape.baseline(path)
    return torch_cv.Fold(args, *torch_cv.read_rows(path, args.max_length), 0)


@functools.cache
def prepared(data: str, hierarchical: bool, folder: Path) -> torch_cv.Fold:
    path = write_lines(folder / "all.tsv", labelled_lines(data))
    return first_fold(HIERARCHY if hierarchical else Shape(), path)


def rate(learner: torch_cv.Learner, steps: int) -> float:
    """Over batches from all along the whole dataset's range of lengths, after warming up on the longest."""
    every = sorted(learner.batches(learner.fold.train), key=lambda rows: learner.fold.lengths[rows].sum())
    every = [rows for rows in every if len(rows) == learner.args.batch]
    chosen = [every[int((step + 0.5) / steps * len(every))] for step in reversed(range(steps))]
    # oneDNN builds its kernels anew for each length, which a real run would pay only once.
    learner.learn({int(learner.fold.lengths[rows].max()): rows for rows in chosen}.values())
    tokens, seconds = learner.learn(chosen)
    return tokens / seconds


def fastest(shape: Shape, fold: torch_cv.Fold, device: str) -> tuple[list[str], torch_cv.Learner]:
    """Tries the other choice of each setting in turn, and keeps it if it is faster."""
    step_tokens = shape.batch * fold.lengths.mean()
    steps, best = max(1, round(TOKENS / 12 / step_tokens)), 0.0
    keys = ["precision", "adam", "compile" if shape.kind == "mlstm" else "batching"]
    chosen = {key: torch_cv.CHOICES[key][0] for key in keys}
    for trial in [chosen, *({key: torch_cv.CHOICES[key][1]} for key in keys)]:
        flags = [f"--{key}={value}" for key, value in (chosen | trial).items()]
        learner = torch_cv.Learner(shape.baseline(Path(), f"--device={device}", *flags), fold)
        if (found := rate(learner, steps)) > best:
            chosen, best, winner = chosen | trial, found, (flags, learner)
    return winner


def peak() -> float:
    """The most operations a second that PyTorch's own matrix product reaches, in either precision."""
    rates = []
    for dtype in (torch.float32, torch.bfloat16):
        square = torch.randn(1024, 1024).to(dtype)
        for _ in range(10):
            started = time.perf_counter()
            square @ square
            rates.append(2 * 1024**3 / (time.perf_counter() - started))
    return max(rates)


def distinct_share(fold: torch_cv.Fold, batch: int) -> float:
    batches = [fold.train[start : start + batch] for start in range(0, len(fold.train), batch)][:8]
    words = [torch.cat([part for at in rows for part in fold.documents[at]]) for rows in batches]
    return sum(len(found.unique()) for found in words) / sum(map(len, words))


def grid(args: argparse.Namespace) -> Iterator[tuple[str, Shape]]:
    pretrained = [dataclasses.replace(SELF_ATTENTION, vectors=args.vectors, frozen=frozen) for frozen in (False, True)]
    cells = [(data, shape) for data in args.data for shape in PARTS + pretrained * bool(args.vectors) + SIZES]
    cells += [(data, shape) for data in args.other for shape in FEW]
    return (cell for cell in cells if args.only.search(f"{short_name(cell[0])} {cell[1]}"))


def tokens_a_second(args: argparse.Namespace, folder: Path) -> None:
    """The baseline buckets the whole dataset, as it needs to. Tenfold's rate is that of an epoch on a sample.

    Both sides are warm: Tenfold's rounds are tasks in one trainer, as a study's folds are, between the baseline's.
    """
    torch_cv.use_one_core()
    most = peak()
    header("Data", "Model", "Tenfold", "PyTorch", "Times", f"Share of {most / 1e9:.0f} GFLOP/s", "PyTorch's settings")
    for data, shape in grid(args):
        fold, lines = prepared(data, shape.pooling == "hierarchical-attention", folder), labelled_lines(data)
        work = max(1, (shape.hidden / 256) ** 2 * shape.layers * (1 + shape.bidirectional))
        steps = max(LEAST_STEPS, round(TOKENS / work / shape.batch / fold.lengths.mean()))
        write_lines(folder / "test.tsv", lines[:16])
        sample = write_lines(folder / "train.tsv", lines[16 : 16 + steps * shape.batch]).read_text().count("\n")
        study = f"cv = {{ repeats = {args.rounds}, validation = 0 }}\n"
        study += dataset("train.tsv") + 'test = "test.tsv"\n'
        study += shape.toml(epochs=-(-steps * shape.batch // sample))
        flags, learner = fastest(shape, fold, args.device)
        theirs = [rate(learner, max(LEAST_STEPS, steps // 3))]
        results = run_study(args.tenfold, folder, study, ["--jobs", "1", "--device", args.device])[0]
        theirs += [rate(learner, max(LEAST_STEPS, steps // 3)) for _ in range(args.rounds - 1)]
        ours = [found["train_tokens"] / found["train_seconds"] for found in results["results"][0]["folds"]]
        mine, other, operations = max(ours), max(theirs), shape.operations(distinct_share(fold, shape.batch))
        share = f"{mine * operations / most:.0%}" if operations and args.device == "cpu" else ""
        settings = ", ".join(flag[2:] if "compile" in flag else flag.split("=")[1] for flag in flags)
        row(short_name(data), shape, f"{mine:,.0f}", f"{other:,.0f}", f"{mine / other:.2f}", share, settings)


def summary(folds: list[dict[str, float]], seconds: float, megabytes: float) -> str:
    tokens, spent = (sum(fold[key] for fold in folds) for key in ("tokens", "train_seconds"))
    accuracy = statistics.mean(fold["accuracy"] for fold in folds)
    return f"{seconds:.1f} s, {megabytes:,.0f} MB, {tokens / spent:,.0f} tokens/s, {accuracy:.2%}"


def whole_studies(args: argparse.Namespace, folder: Path) -> None:
    """Ten folds from command to report, several at once. Tokens a second are those of a fold among its neighbours."""
    torch_cv.use_one_core()
    header("Data", "Model", "Tenfold", "PyTorch", "Times sooner", "Share of its memory")
    for data in args.data:
        lines = labelled_lines(data)
        lines = lines[: int(np.searchsorted(np.cumsum([line.count(" ") for line in lines]), args.study_words))]
        # As Tenfold would choose it: an epoch gets 32 steps.
        batch = min(256, 2 ** int(np.log2(len(lines) * 0.81 / 32)))
        shape, path = dataclasses.replace(SELF_ATTENTION, batch=batch), write_lines(folder / "data.tsv", lines)
        command = [*BASELINE, str(path), *shape.flags(), f"--epochs={args.epochs}", f"--device={args.device}"]
        command += fastest(shape, first_fold(shape, path), args.device)[0]
        theirs = run(*([*command, "--run", *map(str, range(first, 10, args.jobs))] for first in range(args.jobs)))
        flags = ["--jobs", str(args.jobs), "--device", args.device]
        if args.device == "cuda":
            # This compiles the kernels.
            run_study(args.tenfold, folder, "cv.folds = 2\n" + dataset("data.tsv") + shape.toml(1), flags)
        results, ours = run_study(args.tenfold, folder, dataset("data.tsv") + shape.toml(args.epochs), flags)
        own = [found | found["metrics"] | {"tokens": found["train_tokens"]} for found in results["results"][0]["folds"]]
        other = [found for output in theirs.outputs for found in json.loads(output)]
        row(
            f"{short_name(data)}, {len(lines):,} rows",
            shape,
            summary(own, ours.seconds, ours.peak_megabytes),
            summary(other, theirs.seconds, theirs.peak_megabytes),
            f"{theirs.seconds / ours.seconds:.2f}",
            f"{ours.peak_megabytes / theirs.peak_megabytes:.0%}",
        )
