"""Passes on the cluster benchmark's lines, and then measures Optuna with journal storage on the same machine.

Usage: cargo bench --bench cluster | python benches/cluster.py
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

# Optuna slows down as a study grows, so it gets a small one.
TRIALS = 2000


def open_study(path: str) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage, sampler = JournalStorage(JournalFileBackend(path)), optuna.samplers.RandomSampler()
    return optuna.create_study(storage=storage, sampler=sampler, study_name="empty", load_if_exists=True)


def work(path: str, trials: int) -> None:
    open_study(path).optimize(lambda trial: trial.suggest_float("x", 0, 1), trials)


def optuna_rate(processes: int) -> float:
    with tempfile.TemporaryDirectory(dir=".") as folder, ProcessPoolExecutor(processes) as pool:
        path = f"{folder}/journal"
        open_study(path)
        started = time.perf_counter()
        list(pool.map(work, [path] * processes, [TRIALS // processes] * processes))
        return TRIALS / (time.perf_counter() - started)


def main() -> None:
    print(sys.stdin.read(), end="")
    print(json.dumps({"load": "optuna", "tasks_a_second": max(map(optuna_rate, {1, os.cpu_count() or 1}))}))


if __name__ == "__main__":
    main()
