"""Fine-tuning beside PyTorch, on the same rows and cores. Each part prints a table.

speed     tokens a second on one core or a GPU, with all of the encoder tuned
study     ten folds with `tune`, beside the frozen encoder and beside two of those folds in PyTorch
threads   one task on one core and on two
export    transformers' pipeline on `export --format huggingface`, against `tenfold predict`

Python's libraries may send telemetry, so they run in a network namespace with no route.
"""

import argparse
import csv
import json
import os
import random
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from contest import OFFLINE, gap, tenfold
from corpora import labelled_lines, short_name, write_lines
from scipy import stats

from common import HERE, Run, arguments, dataset, header, row, run, run_study

BASELINE = [*OFFLINE, sys.executable, str(HERE / "torch_tune.py")]
PIPELINE = """
import json, sys, transformers
folder, path = sys.argv[1:]
prefix = json.load(open(f"{folder}/config.json"))["tenfold"]["prefix"]
classify = transformers.pipeline("text-classification", model=folder, truncation=True, top_k=None, batch_size=8)
answers = classify([prefix + text for text in open(path).read().split("\\n")[:-1]])
print(json.dumps([{one["label"]: one["score"] for one in answer} for answer in answers]))
"""


def encoder(args: argparse.Namespace) -> str:
    return f'kind = "encoder"\npretrained = "{args.pretrained}"\n'


def one_task(args: argparse.Namespace, folder: Path, lines: list[str], model: str, cores: int) -> tuple[Any, Run]:
    """Trains on all but the last 50 lines, and tests on those."""
    write_lines(folder / "data.tsv", lines[:-50])
    write_lines(folder / "test.tsv", lines[-50:])
    study = f'cv.repeats = 1\ncv.validation = 0\n{dataset("data.tsv")}test = "test.tsv"\nnear_duplicates = false\n'
    flags = ["--device", args.device, "--cores", str(cores)]
    results, found = run_study(args.tenfold, folder, f"{study}[models.m]\n{encoder(args)}{model}", flags)
    return results["results"][0], found


def speed(args: argparse.Namespace, folder: Path) -> None:
    """Both sides leave their first two steps out. Tenfold does so by subtracting a run of two."""
    header("Tokens a second", "Precision", "Tenfold", "PyTorch", "Its flags", "Ratio", "Tokens in a text")
    lines = labelled_lines(args.data)
    for precision in args.precision:
        model = f'tune = "all"\nepochs = 1\nbatch = {args.batch}\nprecision = "{precision}"'
        if args.device == "cuda":
            # This compiles the kernels.
            one_task(args, folder, lines[: (2 + args.steps) * args.batch + 50], model, 1)
        tasks = [one_task(args, folder, lines[: steps * args.batch + 50], model, 1)[0] for steps in (2, 2 + args.steps)]
        first, whole = (task["folds"][0] for task in tasks)
        tokens = whole["train_tokens"] - first["train_tokens"]
        mine = tokens / (whole["train_seconds"] - first["train_seconds"])
        # With so many rows, its batches have hardly any padding.
        write_lines(folder / "roles.tsv", [f"train\t{line}" for line in lines[: 50 * args.batch]])
        shared = [*torch_flags(tasks[0]["settings"]), f"--steps={max(2, args.steps // 2)}"]
        shared += [f"--device={args.device}"] + ["--bfloat16"] * (precision != "f32")
        rates = {}
        for way in args.torch:
            found = run([*BASELINE, str(folder / "roles.tsv"), *shared, *way.split()])
            rates[way] = json.loads(found.outputs[0])["tokens_per_second"]
        best = max(rates, key=lambda way: rates[way])
        cells = [f"{mine:,.0f}", f"{rates[best]:,.0f}", best, f"{mine / rates[best]:.2f}"]
        row(short_name(args.data), precision, *cells, round(tokens / args.steps / args.batch))


def torch_flags(settings: dict[str, Any]) -> list[str]:
    keys = ("pretrained", "prefix", "tune", "epochs", "batch", "learning_rate", "head_rate")
    return [f"--{key.replace('_', '-')}={settings[key]}" for key in keys]


def two_folds(folder: Path, flags: list[str]) -> tuple[Run, list[Any]]:
    """PyTorch on folds 0 and 1 side by side. Like Tenfold, it leaves a tenth of the training rows out."""
    lines = [line.split("\t", 1) for line in (folder / "folds.tsv").read_text().split("\n")[:-1]]
    commands = []
    for tested in "01":
        dice = random.Random(0)
        roles = ["test" if fold == tested else "validation" if dice.random() < 0.1 else "train" for fold, _ in lines]
        marked = [f"{role}\t{rest}" for role, (_, rest) in zip(roles, lines, strict=True)]
        commands.append([*BASELINE, str(write_lines(folder / f"roles{tested}.tsv", marked)), *flags])
    found = run(*commands)
    return found, [json.loads(output) for output in found.outputs]


def study(args: argparse.Namespace, folder: Path) -> None:
    header(short_name(args.data), "Accuracy, time, memory", "Gap to Tenfold's tuned model", "Times sooner")
    frozen, _ = tenfold(args, folder, args.data, encoder(args))
    mine, _ = tenfold(args, folder, args.data, f"{encoder(args)}tune = {args.tune}")
    settings = json.loads((folder / "out/results.json").read_text())["results"][0]["settings"]
    row(f"`tune = {args.tune}`", mine, " ".join(torch_flags(settings)[3:]), "")
    row("Frozen", frozen, gap(frozen, mine), "")
    with open(folder / "out/predictions/d.csv", newline="") as file:
        records = [record for record in csv.DictReader(file) if record["fold"] in ("0", "1")]
    records.sort(key=lambda record: (record["fold"], int(record["row"])))
    hits = [record["predicted"] == record["label"] for record in records]
    row("Its folds 0 and 1", f"{statistics.mean(hits):.2%}", "", "")
    whole = {**settings, "tune": "all", "learning_rate": args.whole_rate}
    for way in args.torch:
        for name, chosen in (("the same layers cached", settings), ("all tuned", whole)):
            found, answers = two_folds(folder, [*torch_flags(chosen), *way.split()])
            predicted = [label for answer in answers for label in answer["predicted"]]
            theirs = [label == record["label"] for label, record in zip(predicted, records, strict=True)]
            differing = [their for hit, their in zip(hits, theirs, strict=True) if hit != their]
            p = stats.binomtest(sum(differing), len(differing)).pvalue if differing else 1
            # The folds could share the frozen layers' work and what is compiled, so those count once.
            frozen_seconds, first_seconds = (answers[0][f"{key}_seconds"] for key in ("frozen", "first_steps"))
            seconds = 5 * (found.seconds - frozen_seconds - first_seconds) + frozen_seconds / 2 + first_seconds
            cells = f"{statistics.mean(theirs):.2%}, {seconds:.0f} s, {found.peak_megabytes:,.0f} MB"
            behind = f"{100 * (statistics.mean(theirs) - statistics.mean(hits)):+.2f}, p = {p:.2f}"
            row(f"PyTorch, {name}", cells, behind, f"{seconds / mine.run.seconds:.1f}")


def threads(args: argparse.Namespace, folder: Path) -> None:
    header("One task", "Training on one core", "On two", "Ratio", "The whole run's", "Same predictions")
    lines = labelled_lines(args.data)[: args.steps * args.batch + 50]
    seconds, runs, predictions = [], [], set()
    for cores in (1, 2):
        result, found = one_task(args, folder, lines, f"tune = {args.tune}\nepochs = 1\nbatch = {args.batch}", cores)
        seconds.append(result["folds"][0]["train_seconds"])
        runs.append(found.seconds)
        predictions.add((folder / "out/predictions/d.csv").read_bytes())
    ratios = [f"{one / two:.2f}" for one, two in (seconds, runs)]
    row(
        f"{short_name(args.data)}, `tune = {args.tune}`",
        *(f"{s:.1f} s" for s in seconds),
        *ratios,
        len(predictions) == 1,
    )


def export(args: argparse.Namespace, folder: Path) -> None:
    header("Export", "Precision", "Largest gap in a probability", "Labels that differ")
    # Plain texts are normalised as they stand.
    lines = [line for line in labelled_lines(args.data) if line.isascii() and not set(line) & set("&<")]
    write_lines(folder / "data.tsv", lines[: args.steps * args.batch])
    write_lines(folder / "test.tsv", lines[-200:])
    texts = str(write_lines(folder / "texts.txt", [line.split("\t")[1] for line in lines[-200:]]))
    for precision in args.precision:
        model = f'{encoder(args)}tune = {args.tune}\nepochs = 1\nprecision = "{precision}"'
        text = f'cv.repeats = 1\n{dataset("data.tsv")}test = "test.tsv"\n[models.m]\n{model}'
        (folder / "study.toml").write_text(text)
        run([args.tenfold, "run", "study.toml", "--out", "out"], folder=folder)
        for form in ("tenfold", "huggingface"):
            run([args.tenfold, "export", "study.toml", "--format", form, "--out", form], folder=folder)
        own = run([args.tenfold, "predict", "tenfold", texts, "--json"], folder=folder).outputs[0].splitlines()
        theirs = json.loads(
            run([*OFFLINE, sys.executable, "-c", PIPELINE, "huggingface", texts], folder=folder).outputs[0]
        )
        pairs = list(zip((json.loads(line)["probabilities"] for line in own), theirs, strict=True))
        largest = max(abs(a[label] - b[label]) for a, b in pairs for label in a)
        differing = sum(max(a, key=a.get) != max(b, key=b.get) for a, b in pairs)
        row(f"{Path(args.pretrained).name}, `tune = {args.tune}`", precision, f"{largest:.1e}", f"{differing} of 200")


def main() -> None:
    parts = {part.__name__: part for part in (speed, study, threads, export)}
    parser = arguments(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of `speed`")
    parser.add_argument("--data", default="mr")
    parser.add_argument("--pretrained", default="intfloat/e5-small-v2")
    parser.add_argument("--tune", default="4", help="a number, or all")
    parser.add_argument("--whole-rate", type=float, default=1e-4, help="PyTorch's learning rate when it tunes all")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--precision", nargs="+", default=["int8", "f32"])
    ways = ["--attention sdpa", "--attention eager", "--attention eager --compile"]
    parser.add_argument("--torch", nargs="*", default=ways, help="each way to run PyTorch, as its flags")
    args = parser.parse_args()
    args.rounds = 1
    args.tune = '"all"' if args.tune == "all" else args.tune
    args.pretrained = os.path.abspath(args.pretrained) if os.path.isdir(args.pretrained) else args.pretrained
    with tempfile.TemporaryDirectory() as folder:
        parts[args.part](args, Path(folder))


if __name__ == "__main__":
    main()
