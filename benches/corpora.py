"""The benchmarks' data, as `label<TAB>text` lines that both sides read."""

import csv
import functools
import os
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path

DATA = Path(os.environ.get("TENFOLD_DATA", Path.home() / ".cache/tenfold"))


def polar_rows(files: dict[str, bytes]) -> Iterator[tuple[str, str]]:
    """The two files of MR or SUBJ, or a file for each text in folders named neg and pos. Of IMDB, the training half."""
    for name, content in sorted(files.items()):
        for label, subj_file in (("neg", "plot.tok.gt9.5000"), ("pos", "quote.tok.gt9.5000")):
            if name.endswith((f"rt-polarity.{label}", subj_file)):
                yield from ((label, line) for line in content.decode("cp1252").split("\n"))
            elif f"{label}/" in name and "test/" not in name:
                yield label, content.decode(errors="replace").replace("<br />", " ")


def unpacked(path: Path) -> dict[str, bytes]:
    if not path.name.endswith(".tar.gz"):
        return {path.name: path.read_bytes()}
    with tarfile.open(path) as archive:
        return {entry.name: file.read() for entry in archive if (file := archive.extractfile(entry))}


@functools.cache
def labelled_lines(name: str) -> list[str]:
    """Of a built-in, such lines in a .tsv, a .tar.gz with neg and pos folders, or `FILE.csv:LABEL:TEXT`. Shuffled.

    `skewed:` before any of them takes a skewed sample of about 2,000 rows.
    """
    if name.startswith("skewed:"):
        return skewed(labelled_lines(name.removeprefix("skewed:")), 2000)
    if name.endswith(".tsv"):
        rows = [line.partition("\t")[::2] for line in Path(name).read_text("utf-8").split("\n")]
    elif ".csv:" in name:
        path, label, text = name.rsplit(":", 2)
        with open(path, newline="", encoding="utf-8-sig") as file:
            rows = [(row[label], row[text]) for row in csv.DictReader(file)]
    else:
        paths = [Path(name)] if name.endswith(".tar.gz") else [p for p in (DATA / name).glob("*") if p.is_file()]
        if not paths:
            raise SystemExit(f"{DATA / name} is empty; `tenfold inspect builtin:{name}` downloads it")
        rows = list(polar_rows({member: content for path in paths for member, content in unpacked(path).items()}))
    lines = [f"{label}\t{' '.join(text.split())}" for label, text in rows if text.strip()]
    return random.Random(0).sample(lines, len(lines))


def short_name(name: str) -> str:
    return Path(name).name.split(".")[0] + (", skewed" if name.startswith("skewed:") else "")


def spliced(lines: list[str], count: int, seed: int = 0) -> list[str]:
    """Any number of new rows with real lengths and words: each joins the halves of two texts that share a label."""
    dice, by_label = random.Random(seed), dict[str, list[list[str]]]()
    for label, _, text in (line.partition("\t") for line in lines):
        by_label.setdefault(label, []).append(text.split())
    made = []
    for label in dice.choices(list(by_label), k=count):
        first, second = dice.choices(by_label[label], k=2)
        made.append(f"{label}\t{' '.join(first[: len(first) // 2 + 1] + second[len(second) // 2 :])}")
    return made


def skewed(lines: list[str], count: int) -> list[str]:
    """A sample in which the nth class has a share in proportion to n to the power of -0.7, as support tickets have."""
    dice, by_label = random.Random(0), dict[str, list[str]]()
    for line in lines:
        by_label.setdefault(line.partition("\t")[0], []).append(line)
    weights = [(1 + rank) ** -0.7 for rank in range(len(by_label))]
    sizes = [round(count * weight / sum(weights)) for weight in weights]
    classes = sorted(by_label.values(), key=len, reverse=True)
    sample = [line for rows, size in zip(classes, sizes, strict=True) for line in rows[:size]]
    return dice.sample(sample, len(sample))


def write_lines(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


if __name__ == "__main__":
    import sys

    print(*labelled_lines(sys.argv[1])[: int(sys.argv[2])], sep="\n")
