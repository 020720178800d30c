"""Sets Tenfold's TPE beside random search and Optuna's TPE, at equal budgets.

Usage: cargo bench --bench search | python benches/search.py
"""

import json
import sys
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import optuna
from numpy.typing import NDArray
from scipy.optimize import rosen
from scipy.stats import mannwhitneyu

Point: TypeAlias = NDArray[np.float64]


def branin(u: Point) -> float:
    x, y = 15 * u[0] - 5, 15 * u[1]
    return float(
        (y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10
    )


def ackley(u: Point) -> float:
    x = 45 * u - 15
    return float(20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean())) - np.exp(np.cos(2 * np.pi * x).mean()))


def griewank(u: Point) -> float:
    x = 300 * u - 100
    return float(1 + (x**2).sum() / 4000 - np.cos(x / np.sqrt(np.arange(1, len(x) + 1))).prod())


FUNCTIONS: dict[str, Callable[[Point], float]] = {
    "branin": branin,
    "rosenbrock": lambda u: float(rosen(4 * u - 2)),
    "styblinski-tang": lambda u: float(np.polyval([0.5, 0, -8, 2.5, 0], 10 * u - 5).sum()),
    "ackley": ackley,
    "sphere": lambda u: float(((10 * u - 3) ** 2).sum()),
    "rastrigin": lambda u: float((10 + (8 * u - 3) ** 2 - 10 * np.cos(2 * np.pi * (8 * u - 3))).sum()),
    "griewank": griewank,
}


def optuna_best(name: str, dimensions: int, trials: int, parallel: int, seed: int) -> float:
    """Keeps `parallel` trials running, as Tenfold does."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True))
    space: dict[str, optuna.distributions.BaseDistribution] = {
        f"x{axis}": optuna.distributions.FloatDistribution(0, 1) for axis in range(dimensions)
    }
    running: deque[optuna.Trial] = deque()
    for asked in range(1, trials + 1):
        running.append(study.ask(space))
        while len(running) == parallel or (running and asked == trials):
            trial = running.popleft()
            study.tell(trial, FUNCTIONS[name](np.array([trial.params[key] for key in space])))
    return study.best_value


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| Function | At once | Random | Tenfold | Optuna | p |\n|---|---|---|---|---|---|")
    for found in map(json.loads, sys.stdin):
        for parallel in (1, 16):
            ours, shape = found[str(parallel)], (found["function"], found["dimensions"], found["trials"])
            theirs = [optuna_best(*shape, parallel, seed) for seed in range(len(ours))]
            medians = " | ".join(f"{np.median(values):.3g}" for values in (found["random"], ours, theirs))
            p = mannwhitneyu(ours, theirs).pvalue
            print(f"| {shape[0]}, {shape[1]} dimensions | {parallel} | {medians} | {p:.3f} |")


if __name__ == "__main__":
    main()
