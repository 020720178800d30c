"""Everything else that a user waits for, through the command line, at a usual size and at ten times that."""

import argparse
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from corpora import labelled_lines, spliced, write_lines

from common import Run, cores, dataset, header, row, run

ROWS = 50_000
VECTORS = 100_000
NETWORK = 'kind = "lstm"\npooling = "self-attention"\nhidden = 32\nembedding = 300\nepochs = 1'


def write_vectors(path: Path, words: list[str], count: int) -> None:
    vector = np.random.default_rng(0).standard_normal(300).astype("<f4").tobytes()
    with path.open("wb") as file:
        file.write(f"{count} 300\n".encode())
        for number in range(count):
            file.write((words[number] if number < len(words) else f"word_{number}").encode() + b" " + vector)


def steps(tenfold: str, folder: Path, lines: list[str], scale: int) -> Iterator[tuple[str, Run]]:
    def timed(command: str) -> Run:
        return run([tenfold, *command.split()], folder=folder, watch_seconds=0.03)

    def study(name: str, model: str, top: str = "") -> None:
        (folder / f"{name}.toml").write_text(f"{top}\n{dataset('d.tsv')}[models.m]\n{model}")

    rows = spliced(lines, ROWS * scale)
    write_lines(folder / "d.tsv", rows)
    write_lines(folder / "new.txt", [line.split("\t")[1] for line in rows])
    write_vectors(folder / "v.bin", sorted({word for line in lines for word in line.split()}), VECTORS * scale)
    study("svm", 'kind = "nbsvm"')
    study("net", NETWORK)
    study("vectors", f'{NETWORK}\nvectors = "v.bin"')
    study("grid", f"{NETWORK}\nsweep.dropout = {[n / 10_000 for n in range(500 * scale)]}", "search.racing = false")
    yield "Starting: `--version`", timed("--version")
    yield "Reading: `init`", timed("init d.tsv")
    yield "Tokenising and counting: `inspect`", timed("inspect d.tsv")
    yield "Making folds: `run --dry-run`", timed("run svm.toml --dry-run --state dealt")
    yield f"That with a file of {VECTORS:,} vectors", timed("run vectors.toml --dry-run --state dealt")
    yield "That with a grid of 500 variants", timed("run grid.toml --dry-run --state dealt")
    with subprocess.Popen(
        [tenfold, "coordinator", "--listen=127.0.0.1:0", "--state=hub"], cwd=folder, stderr=subprocess.DEVNULL
    ) as hub:
        while hub.poll() is None and not (folder / "hub/local.access").exists():
            time.sleep(0.01)
        try:
            yield "Uploading: `submit`", timed("submit svm.toml --access hub/user.access")
        finally:
            hub.terminate()
    yield "Ten folds of nbsvm: `run`", timed("run svm.toml --device cpu")
    found = timed("run net.toml --device cpu")
    folds = json.loads((folder / "results/net/results.json").read_text())["results"][0]["folds"]
    found.seconds -= sum(fold["train_seconds"] for fold in folds) / min(cores(), len(folds))
    yield "A network's `run`, less its training: evaluation, checkpoints and report", found
    yield "The same `run` again", timed("run net.toml --device cpu")
    yield "Statistics and files: `report --metric roc_auc`", timed("report net --metric roc_auc")
    yield "`export` of nbsvm", timed("export svm --out svm --device cpu")
    yield "`export` of the network", timed("export net --out net --device cpu")
    yield "`predict` of every row by ten nbsvms", timed("predict svm new.txt")
    yield "`predict` of every row by ten networks", timed("predict net new.txt")


def waits(args: argparse.Namespace, folder: Path) -> None:
    measured = []
    for scale in (1, 10):
        (folder / "work").mkdir()
        measured.append(dict(steps(args.tenfold, folder / "work", labelled_lines(args.data[0]), scale)))
        shutil.rmtree(folder / "work")
    header("Step", f"{ROWS:,} rows", "Ten times the rows, vectors and variants")
    for step in measured[0]:
        runs = (found[step] for found in measured)
        row(step, *(f"{r.seconds:.3f} s" + f", {r.peak_megabytes:,.0f} MB" * (r.peak_megabytes > 0) for r in runs))
