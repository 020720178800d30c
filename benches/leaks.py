"""How well near copies are kept together, and how many rows keep their fold when a dataset grows.

A quarter of 2,000 MR sentences get an edited copy with the same label. The labels are shuffled first, so any score
above 50% is a leak.
"""

import csv
import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corpora import labelled_lines, short_name, write_lines

from common import arguments, dataset, header, row, run, run_study

Edit = Callable[[list[str], random.Random], list[str]]
NBSVM = '[models.m]\nkind = "nbsvm"\n'


def typo(word: str, dice: random.Random) -> str:
    at = dice.randrange(len(word))
    return word[:at] + dice.choice("aeioustn") + word[at + 1 :]


def some_words(share: float, change: Callable[[str, random.Random], str]) -> Edit:
    def edit(words: list[str], dice: random.Random) -> list[str]:
        chosen = set(dice.sample(range(len(words)), max(1, round(share * len(words)))))
        return [change(word, dice) if at in chosen else word for at, word in enumerate(words)]

    return edit


def any_word(_: str, dice: random.Random) -> str:
    return dice.choice(dice.choice(labelled_lines("mr")).split()[1:])


EDITS: dict[str, Edit] = {
    "A link added": lambda words, dice: [*words, f"https://t.example/{dice.getrandbits(40):x}"],
    "A retweet prefix": lambda words, dice: ["RT", f"@user{dice.randrange(9999)}:", *words],
    "A number added": lambda words, dice: [*words, str(dice.randrange(9999))],
    "Other punctuation": lambda words, _: [word for word in words if word[0].isalnum()] + ["!!"],
    "A typo in a tenth of the words": some_words(0.1, typo),
    "A typo in a quarter of the words": some_words(0.25, typo),
    "A fifth of the words deleted": some_words(0.2, lambda _, __: ""),
    "A fifth of the words replaced": some_words(0.2, any_word),
    "The words shuffled": lambda words, dice: dice.sample(words, len(words)),
    "Cut to its first 60%": lambda words, _: words[: max(1, round(0.6 * len(words)))],
    "A signature added": lambda words, _: [*words, *"Sent from my phone , please excuse any typos".split()],
    "Another sentence added": lambda words, dice: words + dice.choice(labelled_lines("mr")).split()[1:],
}


def planted(edit: Edit, seed: int) -> list[str]:
    dice = random.Random(seed)
    texts = [line.partition("\t")[2] for line in dice.sample(labelled_lines("mr"), 2000)]
    rows = [(["neg", "pos"][at % 2], text) for at, text in enumerate(texts)]
    rows += [(label, " ".join(edit(text.split(), dice)).strip() or text) for label, text in rows[:500]]
    return [f"{label}\t{text}" for label, text in dice.sample(rows, len(rows))]


def inspect(tenfold: str, path: Path) -> Any:
    flags = ["--separator", "tab", "--header", "false", "--label", "1", "--text", "2", "--json"]
    return json.loads(run([tenfold, "inspect", str(path), *flags]).outputs[0])


def leaks(tenfold: str, folder: Path, seeds: int) -> None:
    header("Edit", "Copies found", "With `near_duplicates = false`", "By default", "Intervals that hold 50")
    for name, edit in EDITS.items():
        found, scores = 0, dict[str, list[Any]]()
        for seed in range(seeds):
            counts = inspect(tenfold, write_lines(folder / "d.tsv", planted(edit, seed)))
            found += counts["near_duplicates"] + counts["duplicates"]
            for setting in ("false", "true"):
                study = f"{dataset('d.tsv')}near_duplicates = {setting}\n{NBSVM}"
                results, _ = run_study(tenfold, folder, study, [])
                scores.setdefault(setting, []).append(results["results"][0]["metrics"]["accuracy"])
        means = [f"{100 * sum(score['mean'] for score in runs) / seeds:.1f}" for runs in scores.values()]
        holding = sum(score["low"] <= 0.5 <= score["high"] for score in scores["true"])
        row(name, f"{found / seeds / 500:.0%}", *means, f"{holding} of {seeds}")


def folds_of(tenfold: str, folder: Path, lines: list[str]) -> dict[str, str]:
    write_lines(folder / "d.tsv", lines)
    run_study(tenfold, folder, dataset("d.tsv") + NBSVM, [])
    with open(folder / "out/predictions/d.csv", newline="", encoding="utf-8") as file:
        return {lines[int(found["row"])]: found["fold"] for found in csv.DictReader(file)}


def real_data(tenfold: str, folder: Path, names: list[str]) -> None:
    header("Dataset", "Rows", "Near copies", "Rows that keep their fold with 5% more")
    for name in names:
        lines = labelled_lines(name)
        counts = inspect(tenfold, write_lines(folder / "d.tsv", lines))
        before = folds_of(tenfold, folder, lines[: round(len(lines) / 1.05)])
        after = folds_of(tenfold, folder, lines)
        kept = sum(after[line] == fold for line, fold in before.items()) / len(before)
        row(short_name(name), f"{len(lines):,}", f"{counts['near_duplicates'] / len(lines):.2%}", f"{kept:.0%}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--other", nargs="*", default=[], help="more datasets, as benches/corpora.py names them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        leaks(options.tenfold, Path(folder), options.seeds)
        real_data(options.tenfold, Path(folder), ["mr", "subj", *options.other])


if __name__ == "__main__":
    main()
