"""An exported model, kept loaded in a process of the program. `src/commands/answer.rs` has the protocol."""

import json
import os
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import _program
from ._errors import InputError
from ._frames import as_plain, frame_of

MANIFEST = "model.json"
CLASS_VALUES = "class_values"
TEXTS_PER_REQUEST = 1 << 15


def load(folder: str | os.PathLike[str]) -> "Model":
    """Loads a folder that `export` wrote.

    The export of an estimator or a command runs the code in that folder, so load only one that you trust.
    """
    return Model(folder)


class Server:
    def __init__(self, folder: Path) -> None:
        self.owner = os.getpid()
        self.log = tempfile.TemporaryFile()
        self.process = _program.start(["--log-format=json", "answer", str(folder)], subprocess.PIPE, self.log)
        self.stop = weakref.finalize(self, stop, self.process, self.log, self.owner)
        self.read(1)

    def read(self, length: int) -> bytes:
        assert self.process.stdout
        reply = self.process.stdout.read(length)
        if len(reply) < length:
            status = self.process.wait()
            self.log.seek(0)
            raise _program.failure(status, [_program.parse(line)["message"] for line in self.log])
        return reply

    def ask(self, request: bytes, length: int) -> bytes:
        assert self.process.stdin
        self.process.stdin.writelines([len(request).to_bytes(8, "little"), request])
        self.process.stdin.flush()
        return self.read(length)


def stop(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    # A process that was forked from the owner must leave the owner's server alone.
    if os.getpid() == owner:
        process.kill()
        process.communicate()
        log.close()


class Model:
    """Labels texts. It may be shared by threads, forked and pickled.

    Attributes:
        classes_: The classes or labels, in the order of `predict_proba`'s columns.
        details: The content of `model.json`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self._lock = threading.Lock()
        self._server: Server | None = None
        self._running()

    def _running(self) -> Server:
        server = self._server
        if server is None or server.owner != os.getpid() or server.process.poll() is not None:
            self._server = server = Server(self.folder)
            self.details: dict[str, Any] = json.loads((self.folder / MANIFEST).read_bytes())
            classes = self.details.get(CLASS_VALUES, self.details["classes"])
            self.classes_: NDArray[Any] = np.array(
                classes, object if any(type(one) is str for one in classes) else None
            )
            self._target = self.details.get("target", "class")
        return server

    def predict(self, texts: Any) -> NDArray[Any]:
        """Each text's class, list of labels or number. An empty or missing text gets None, or NaN for a number.

        `texts` is a list, a column, or a frame with the model's columns. A model of pairs takes tuples.
        """
        outputs, named = self._answers(texts)
        if self._target == "number":
            return outputs[:, 0]
        answers: NDArray[Any]
        if self._target == "class":
            answers = self.classes_[named.argmax(axis=1)]
        else:
            answers = np.fromiter((self.classes_[row].tolist() for row in named), object, len(named))
        is_empty = np.isnan(outputs[:, 0])
        if is_empty.any():
            answers = answers.astype(object)
            answers[is_empty] = None
        return answers

    def predict_proba(self, texts: Any) -> NDArray[np.float32]:
        """A row for each text, and a column for each of `classes_`. An empty or missing text gets NaN."""
        if self._target == "number":
            raise InputError("the model predicts a number, so it has no probabilities; use predict")
        return self._answers(texts)[0]

    def _answers(self, texts: Any) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        per_row = 2 if "pair" in self.details else 1
        cells = self._cells(texts)
        with self._lock:
            server = self._running()
            width = max(len(self.classes_), 1)
            outputs = np.empty((len(cells) // per_row, width), np.float32)
            named = np.empty(outputs.shape, np.bool_)
            for start in range(0, len(outputs), TEXTS_PER_REQUEST):
                rows = slice(start, start + TEXTS_PER_REQUEST)
                size = outputs[rows].size
                request = "\0".join(cells[per_row * rows.start : per_row * rows.stop]).encode(errors="replace")
                try:
                    reply = server.ask(request, 5 * size)
                except BaseException:
                    # The rest of this reply would be taken for the next.
                    self.close()
                    raise
                outputs[rows] = np.frombuffer(reply, "<f4", size).reshape(-1, width)
                named[rows] = np.frombuffer(reply, np.bool_, size, 4 * size).reshape(-1, width)
        return outputs, named

    def _cells(self, texts: Any) -> list[str]:
        """The texts, or the two texts of each pair in turn."""
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise InputError("give a list of texts, as in predict(['one text'])")
        if hasattr(type(texts), "columns") or hasattr(type(texts), "column_names"):
            texts = self._rows_of_frame(texts)
        texts = texts.tolist() if hasattr(type(texts), "tolist") else texts
        if "pair" not in self.details:
            return list(map(as_text, texts))
        pairs = list(texts)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise InputError("the model reads pairs; give a list of tuples of two texts")
        return [as_text(text) for pair in pairs for text in pair]

    def _rows_of_frame(self, data: Any) -> list[Any]:
        frame = frame_of(data)

        def column(name: str) -> list[str]:
            at = frame.position(name)
            if at is None:
                raise InputError(f'the model reads the column "{name}", which the frame lacks; give the texts alone')
            return list(map(as_text, frame.cells(at)))

        names = self.details.get("text")
        parts = map(column, names if isinstance(names, list) else ["text"])
        texts = ["\n".join(row) for row in zip(*parts, strict=True)]
        return list(zip(texts, column(self.details["pair"]), strict=True)) if "pair" in self.details else texts

    def close(self) -> None:
        """Frees the model's memory now. It is loaded again if it is used."""
        if self._server is not None:
            self._server.stop()
            self._server = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.folder,)

    def __repr__(self) -> str:
        return f"<tenfold.Model {self.details['variant']!r} from {str(self.folder)!r}>"


def as_text(cell: Any) -> str:
    # A NUL parts the texts of a request. In a text it reads as a space.
    if isinstance(cell, str):
        return cell.replace("\0", " ")
    if isinstance(cell, list | tuple | np.ndarray):
        return " ".join(map(as_text, cell))
    return "" if pd.isna(cell) else as_text(str(as_plain(cell)))
