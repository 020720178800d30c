"""The exceptions, which carry the program's own messages."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._results import Results


class TenfoldError(Exception):
    """The work failed."""


class InputError(TenfoldError, ValueError):
    """The data, a key or a model's folder is wrong."""


class StudyError(TenfoldError):
    """A study ended without all of its tasks. `results` has the models that did finish."""

    results: Results
