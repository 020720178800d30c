"""What the benchmarks share: running programs, and printing tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BASELINE = [sys.executable, str(HERE / "torch_cv.py")]


@dataclass
class Run:
    outputs: list[str]
    seconds: float
    # Of all the processes together, with the pages that they share counted once.
    peak_megabytes: float


def sizes(process: int) -> Iterator[float]:
    """The proportional set size of a process and of each of its descendants, in MB."""
    with suppress(OSError, IndexError):
        yield int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1000
        for path in Path(f"/proc/{process}/task").glob("*/children"):
            for child in path.read_text().split():
                yield from sizes(int(child))


def run(*commands: list[str], folder: Path | None = None, watch_seconds: float = 0.25) -> Run:
    """Runs the commands side by side, and looks at their memory this often."""
    with ExitStack() as stack:
        files = [[stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)] for _ in commands]
        started, done, peaks = time.perf_counter(), threading.Event(), [0.0]
        processes = [
            subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
            for command, (out, err) in zip(commands, files, strict=True)
        ]

        def watch() -> None:
            while not done.wait(watch_seconds):
                peaks.append(sum(size for process in processes for size in sizes(process.pid)))

        threading.Thread(target=watch, daemon=True).start()
        statuses = [process.wait() for process in processes]
        seconds = time.perf_counter() - started
        done.set()
        for command, status, (out, err) in zip(commands, statuses, files, strict=True):
            out.seek(0)
            err.seek(0)
            if status:
                raise RuntimeError(f"{' '.join(command)} failed:\n{err.read()[-2000:]}")
        return Run([out.read() for out, _ in files], seconds, max(peaks))


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenfold", type=os.path.abspath, default=str(HERE.parent / "target/release/tenfold"))
    return parser


def dataset(file: str) -> str:
    """A study's table for a file of `label<TAB>text` lines."""
    return f'[datasets.d]\npath = "{file}"\nseparator = "tab"\nheader = false\nlabel = 1\ntext = 2\n'


def run_study(tenfold: str, folder: Path, study: str, flags: list[str]) -> tuple[Any, Run]:
    """Each call has a new state folder, so nothing is reused but the kernels that a GPU has compiled."""
    (folder / "study.toml").write_text(study)
    with tempfile.TemporaryDirectory(dir=folder) as state:
        (folder / "kernels").mkdir(exist_ok=True)
        Path(state, "worker").mkdir()
        Path(state, "worker/kernels").symlink_to((folder / "kernels").resolve())
        found = run([tenfold, "run", "study.toml", "--state", state, "--out", "out", *flags], folder=folder)
    return json.loads((folder / "out/results.json").read_text()), found


def cores() -> int:
    return len(os.sched_getaffinity(0))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")
