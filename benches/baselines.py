"""nbsvm beside scikit-learn, and `predict` beside PyTorch. The baselines get a process on each core."""

import argparse
import json
import statistics
import sys
from pathlib import Path

from corpora import labelled_lines, short_name, spliced, write_lines
from shapes import SELF_ATTENTION, Shape

from common import HERE, cores, dataset, header, row, run, run_study

PREDICTED_WORDS = 2_200_000


def nbsvm(args: argparse.Namespace, folder: Path) -> None:
    header("Ten folds of nbsvm", "Tenfold", "scikit-learn", "Times sooner")
    for data in args.data + args.other:
        path = write_lines(folder / "data.tsv", labelled_lines(data))
        study = dataset("data.tsv") + '[models.m]\nkind = "nbsvm"'
        command, ours, theirs = [sys.executable, str(HERE / "sklearn_nbsvm.py"), str(path)], [], []
        for _ in range(args.rounds):
            theirs.append(run(*(command + list(map(str, range(first, 10, cores()))) for first in range(cores()))))
            results, found = run_study(args.tenfold, folder, study, ["--device", "cpu"])
            ours.append(found)
        mine, other = (min(runs, key=lambda found: found.seconds) for runs in (ours, theirs))
        accuracy = statistics.mean(score for output in other.outputs for score in json.loads(output))
        row(
            short_name(data),
            f"{mine.seconds:.2f} s, {results['results'][0]['metrics']['accuracy']['mean']:.2%}",
            f"{other.seconds:.2f} s, {accuracy:.2%}",
            f"{other.seconds / mine.seconds:.1f}",
        )


def export(tenfold: str, folder: Path, lines: list[str], shape: Shape) -> None:
    """Leaves one model in `single`, and that of each fold in `ensemble`. A short training is enough to time them."""
    write_lines(folder / "data.tsv", lines)
    (folder / "s.toml").write_text(dataset("data.tsv") + shape.toml(epochs=1))
    run([tenfold, "run", "s.toml", "--device", "cpu"], folder=folder)
    run([tenfold, "export", "s", "--out", "ensemble", "--device", "cpu"], folder=folder)
    run([tenfold, "export", "s", "--out", "single", "--refit", "--device", "cpu"], folder=folder)


def predict(args: argparse.Namespace, folder: Path) -> None:
    """Tenfold's time is its whole process. PyTorch's leaves out starting up, but for the single text."""
    header(
        "Texts", "Model", "PyTorch", "Tenfold", "with `--fast`", "One text: PyTorch", "Tenfold", "its ensemble of ten"
    )
    for data in args.data:
        lines = labelled_lines(data)
        words = statistics.mean(line.count(" ") + 1 for line in lines)
        texts = [line.split("\t")[1] for line in spliced(lines, int(round(PREDICTED_WORDS / words, -4)))]
        many, one = write_lines(folder / "many.txt", texts), write_lines(folder / "one.txt", texts[:1])
        for shape in (Shape("cnn"), SELF_ATTENTION):
            export(args.tenfold, folder, lines[: int(250_000 / words)], shape)
            command = [sys.executable, str(HERE / "torch_predict.py"), *shape.flags()]
            command += ["--words", str(folder / "single/vocabulary-0.txt")]

            def baseline(
                parts: int, running: int, *flags: str, command: list[str] = command, file: Path = many
            ) -> float:
                shares = ([*command, str(file), *flags, f"--folds={parts}", f"--run={k}"] for k in range(running))
                return max(float(output.split()[-1]) for output in run(*shares).outputs)

            def own(model: str, file: Path, *flags: str) -> float:
                return run([args.tenfold, "predict", model, str(file), *flags], folder=folder).seconds

            choices = [(f"--precision={precision}", f"--batch={b}") for precision in ("bf16", "f32") for b in (64, 256)]
            best = min(choices, key=lambda flags: baseline(10, 1, *flags))
            turns = [
                (baseline(cores(), cores(), *best), own("single", many), own("single", many, "--fast"))
                for _ in range(args.rounds)
            ]
            other, *mine = map(min, zip(*turns, strict=True))
            cold = [run([*command, str(one), "--folds=1", "--run=0"]).seconds]
            cold += [statistics.median(own(model, one) for _ in range(5)) for model in ("single", "ensemble")]
            figures = f"{other:.2f} s", *(f"{seconds:.2f} s ({other / seconds:.1f}x)" for seconds in mine)
            row(f"{len(texts):,} like {short_name(data)}", shape, *figures, *(f"{1000 * s:,.0f} ms" for s in cold))
