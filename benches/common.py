"""What the benchmarks share: running a program, and the data that both sides read."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BASELINE = [sys.executable, str(HERE / "torch_cv.py")]


@dataclass
class Run:
    output: str
    seconds: float
    # Of the largest single process.
    peak_megabytes: float


def run(command: list[str], folder: Path | None = None) -> Run:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{err.read()[-2000:]}")
        return Run(out.read(), seconds, usage.ru_maxrss / 1024)


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenfold", type=os.path.abspath, default=str(HERE.parent / "target/release/tenfold"))
    return parser


def run_study(tenfold: str, folder: Path, study: str, flags: list[str]) -> tuple[Any, Run]:
    """Each call has a new state folder, so nothing is reused."""
    (folder / "study.toml").write_text(study)
    with tempfile.TemporaryDirectory(dir=folder) as state:
        found = run([tenfold, "run", "study.toml", "--state", state, "--out", "out", *flags], folder)
    return json.loads((folder / "out/results.json").read_text()), found


def labelled_lines(name: str) -> list[str]:
    """`label<TAB>text` lines of mr or imdb, from where Tenfold keeps them, or else of the file with this name."""
    if name not in ("mr", "imdb"):
        return Path(name).read_text("utf-8").rstrip("\n").split("\n")
    folder = Path(os.environ.get("TENFOLD_DATA", Path.home() / ".cache/tenfold")) / name
    files = {str(path): path.read_bytes() for path in folder.glob("rt-polarity.*")}
    for path in folder.glob("*.tar.gz"):
        with tarfile.open(path) as archive:
            files |= {entry.name: file.read() for entry in archive if (file := archive.extractfile(entry))}
    if not files:
        raise SystemExit(f"{folder} is empty; `tenfold inspect builtin:{name}` downloads it")
    rows = []
    for member, content in sorted(files.items()):
        for label in ("neg", "pos"):
            if member.endswith(f"rt-polarity.{label}"):
                rows += [(label, line) for line in content.decode("cp1252").split("\n") if line.strip()]
            elif f"train/{label}/" in member:
                rows.append((label, content.decode().replace("<br />", " ")))
    return [f"{label}\t{' '.join(text.split())}" for label, text in rows]


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
