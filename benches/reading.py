"""Time and memory for reading a CSV of made-up reviews, beside pandas.

Tenfold's figure is that of `tenfold init`, which reads, normalises and checks every row. pandas has two: a whole
Python process that calls `read_csv`, and that call alone.
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

from common import arguments, run

PANDAS = """
import sys, time, pandas
started = time.perf_counter()
pandas.read_csv(sys.argv[1])
print(time.perf_counter() - started)
"""
ROUNDS = 3


def write_reviews(path: Path, rows: int) -> None:
    """One text in ten has a letter beyond ASCII, and most have a comma and so need quotes."""
    dice = random.Random(0)
    words = [f"{'abcdefgh'[: 1 + n % 6]}{n % 997}{',' * (n % 9 == 0)}" for n in range(5000)]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        for row in range(rows):
            text = " ".join(dice.choices(words, k=dice.randint(5, 35))) + " café" * (row % 10 == 0)
            writer.writerow([row, text, dice.choice(["negative", "neutral", "positive"])])


def main() -> None:
    tenfold = arguments(__doc__).parse_args().tenfold
    print("| Rows | File | Tenfold | pandas | Its `read_csv` alone |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for rows in (100_000, 1_000_000):
            path, ours, theirs = Path(name) / f"{rows}.csv", [], []
            write_reviews(path, rows)
            for turn in range(ROUNDS):
                ours.append(run([tenfold, "init", str(path), "--out", f"{path}.{turn}.toml"], watch_seconds=0.01))
                theirs.append(run([sys.executable, "-c", PANDAS, str(path)], watch_seconds=0.01))
            mine = f"{min(found.seconds for found in ours):.2f} s, {ours[0].peak_megabytes:.0f} MB"
            other = f"{min(found.seconds for found in theirs):.2f} s, {theirs[0].peak_megabytes:.0f} MB"
            other += f" | {min(float(found.outputs[0]) for found in theirs):.2f} s"
            print(f"| {rows:,} | {path.stat().st_size / 1e6:.0f} MB | {mine} | {other} |", flush=True)


if __name__ == "__main__":
    main()
