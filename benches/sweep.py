"""A real sweep on MR: Tenfold beside Optuna (TPE with WilcoxonPruner) driving the PyTorch baseline.

Both get the same space, trials, epochs and cores. Afterwards Tenfold cross-validates the two winners' settings on new
folds, so that they are compared by the corrected test. That favours Tenfold's, so the baseline also scores its own.
"""

import argparse
import json
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch_cv
from corpora import labelled_lines, write_lines
from optuna.storages.journal import JournalFileBackend, JournalStorage

from common import BASELINE, arguments, cores, dataset, run, run_study

HIDDEN = [16, 32, 48]
RATES = (5e-4, 3e-2)
DROPOUTS = (0.0, 0.7)
FIXED = {"embedding": 32, "batch": 256, "epochs": 2}
NETWORK = ["--pooling=self-attention", "--attention=16"]
STUDY = f"""
{dataset("mr.tsv")}
[defaults]
kind = "lstm"
pooling = "self-attention"
attention_size = 16
""" + "".join(f"{key} = {value}\n" for key, value in FIXED.items())


def open_study(folder: Path, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(folder / "journal"))),
        sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True),
        pruner=optuna.pruners.WilcoxonPruner(),
        study_name="sweep",
        direction="maximize",
        load_if_exists=True,
    )


def baseline_settings(point: dict[str, Any]) -> dict[str, Any]:
    return FIXED | {"hidden": point["hidden"], "lr": point["learning_rate"], "dropout": point["dropout"]}


def drive(folder: Path, trials: int, seed: int, flags: list[str]) -> None:
    torch_cv.use_one_core()
    base = torch_cv.parser().parse_args([str(folder / "mr.tsv"), *NETWORK, *flags])
    texts, labels = torch_cv.read_rows(base.data, base.max_length)

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_categorical("hidden", HIDDEN)
        trial.suggest_float("learning_rate", *RATES, log=True)
        trial.suggest_float("dropout", *DROPOUTS)
        args, scores = argparse.Namespace(**vars(base) | baseline_settings(trial.params)), []
        for fold in random.Random(trial.number).sample(range(10), 10):
            scores.append(torch_cv.run_fold(args, texts, labels, fold)["accuracy"])
            trial.report(scores[-1], fold)
            if trial.should_prune():
                break
        return float(np.mean(scores))

    study = open_study(folder, seed)
    while len(study.get_trials(deepcopy=False)) < trials:
        study.optimize(objective, 1)


def in_pytorch(folder: Path, point: dict[str, Any], seed: int, flags: list[str]) -> float:
    settings = baseline_settings(point) | {"seed": seed}
    command = [*BASELINE, str(folder / "mr.tsv"), *NETWORK, *flags, *(f"--{k}={v}" for k, v in settings.items())]
    return float(np.mean([fold["accuracy"] for fold in json.loads(run(command).outputs[0])]))


def block(name: str, settings: dict[str, Any]) -> str:
    return f"[models.{name}]\n" + "".join(
        f"{key} = {settings[key]}\n" for key in ("hidden", "learning_rate", "dropout")
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--baseline", default="", help="the baseline's fastest flags here, as speed.py finds them")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    space = f"""
        [models.m.sweep]
        hidden = {HIDDEN}
        learning_rate = {{ min = {RATES[0]}, max = {RATES[1]}, log = true }}
        dropout = {{ min = {DROPOUTS[0]}, max = {DROPOUTS[1]} }}
        [search]
        trials = {args.trials}
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_lines(folder / "mr.tsv", labelled_lines("mr"))
        results, ours = run_study(
            args.tenfold, folder, f"seed = {args.seed}{STUDY}{space}", ["--jobs", str(cores()), "--device", "cpu"]
        )
        winner = next(found for found in results["results"] if found["variant"] == results["sweeps"][0]["best"])
        print(f"Tenfold: {ours.seconds:.1f} s, {results['tasks']['trained']} folds, {winner['variant']}", flush=True)
        study, started = open_study(folder, 0), time.perf_counter()
        with ProcessPoolExecutor(cores()) as pool:
            for driver in [
                pool.submit(drive, folder, args.trials, cores() * args.seed + core, args.baseline.split())
                for core in range(cores())
            ]:
                driver.result()
        seconds, folds = time.perf_counter() - started, sum(len(trial.intermediate_values) for trial in study.trials)
        print(
            f"Optuna: {seconds:.1f} s, {folds} folds, {study.best_params}; {seconds / ours.seconds:.1f} times as long"
        )
        winners = block("tenfold", winner["settings"]) + block("optuna", study.best_params)
        fresh = f"seed = {1000 + args.seed}\n{STUDY}{winners}"
        print(run_study(args.tenfold, folder, fresh, ["--device", "cpu"])[1].outputs[0])
        accuracy = in_pytorch(folder, study.best_params, 1000 + args.seed, args.baseline.split())
        print(f"Optuna's winner on new folds in PyTorch, for which it was tuned: {accuracy:.2%}")


if __name__ == "__main__":
    main()
