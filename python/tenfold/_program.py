"""Finds and runs the `tenfold` program."""

import functools
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ._errors import InputError, TenfoldError
from ._progress import Progress

BAD_INPUT = 2


@functools.cache
def path() -> str:
    """The program that was installed with this package, whether or not it is on the path."""
    for file in importlib.metadata.files("tenfold") or []:
        if file.name == "tenfold":
            return str(Path(file.locate()).resolve())
    raise TenfoldError("the tenfold program is missing from this installation; install the package again")


def start(arguments: Iterable[str], stdout: int | IO[bytes], stderr: int | IO[bytes]) -> subprocess.Popen[bytes]:
    # TENFOLD_LOG could silence the errors that become exceptions.
    environment = {name: value for name, value in os.environ.items() if name != "TENFOLD_LOG"}
    # Commands then find this Python, also in a notebook whose environment was never activated.
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    # In a session of its own, Ctrl-C reaches the program only through this package.
    return subprocess.Popen(
        [path(), *arguments],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env=environment,
        start_new_session=True,
    )


def flags(values: Mapping[str, object]) -> list[str]:
    """`{"min_recall": 0.9, "refit": True, "jobs": None}` gives `--min-recall=0.9 --refit`."""
    given = {key.replace("_", "-"): value for key, value in values.items() if value is not None and value is not False}
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in given.items()]


def parse(line: bytes) -> dict[str, Any]:
    """A line of the log or an event. What is not JSON comes from a bad flag, a crash or a model's own program."""
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    return record if isinstance(record, dict) else {"level": "ERROR", "message": line.decode(errors="replace").rstrip()}


def failure(status: int, messages: list[str]) -> TenfoldError:
    kind = InputError if status == BAD_INPUT else TenfoldError
    return kind("\n".join(messages) or f"tenfold ended with status {status}")


@dataclass
class Ended:
    output: str
    error: TenfoldError | None
    results: dict[str, Any] | None
    """The event that says where a study's results are."""

    def checked(self) -> str:
        if self.error:
            raise self.error
        return self.output


def run(arguments: Iterable[str], progress: bool = False, names: Mapping[str, str] | None = None) -> Ended:
    """Runs a command to its end. After an interrupt, it waits for the program to stop in good order.

    `names` take the place of paths in its messages.
    """
    errors: list[str] = []
    results: dict[str, Any] = {}

    def follow(log: IO[bytes], display: Progress) -> None:
        for record in map(parse, log):
            for file, name in (names or {}).items():
                record["message"] = record.get("message", "").replace(file, name)
            if record.get("event") == "progress":
                display.advance(record["done"], record["total"], record["note"])
            elif record.get("event") == "results":
                results.update(record)
            elif record["level"] == "ERROR":
                errors.append(record["message"])
            else:
                display.say(record["message"], is_warning=record["level"] == "WARN")

    with (
        tempfile.TemporaryFile() as output,
        Progress(progress) as display,
        start(["--log-format=events", *arguments], output, subprocess.PIPE) as process,
    ):
        assert process.stderr
        try:
            follow(process.stderr, display)
            status = process.wait()
        except BaseException:
            process.terminate()
            try:
                follow(process.stderr, display)
            finally:
                # It has ended, unless there was a second interrupt.
                process.kill()
                process.wait()
            for message in errors:
                display.say(message, is_warning=True)
            raise
        output.seek(0)
        return Ended(output.read().decode(), failure(status, errors) if status else None, results or None)
