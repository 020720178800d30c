"""The files that a study from Python is made of. They stay beside its results, so that it can be repeated."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path
from typing import Self

from ._errors import InputError

FOLDER = ".inputs"


class Inputs:
    """Each file lies in a folder that is named after its content, so a stored study never finds other data."""

    def __init__(self, results: Path) -> None:
        self.folder = results / FOLDER
        self.used: set[Path] = set()

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.lock = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot write results to {self.folder.parent}: {error.strerror}") from None
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self.lock)
            raise InputError(f"another study is writing to {self.folder.parent}; pass `name` or `out`") from None
        except OSError:
            # Some network file systems have no locks.
            pass
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.lock)

    def add(self, name: str, content: bytes) -> str:
        folder = self.folder / hashlib.sha256(content).hexdigest()[:16]
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
        self.used.add(folder)
        return str(folder / name)

    def remove_unused(self) -> None:
        for path in self.folder.iterdir():
            if path.is_dir() and path not in self.used:
                shutil.rmtree(path)
