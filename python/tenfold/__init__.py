"""Cross-validates text classifiers, and says which is really better.

The package drives the `tenfold` program, which does all the reading, training and statistics.
"""

from ._compare import compare
from ._errors import InputError, StudyError, TenfoldError
from ._model import Model, load
from ._results import Results

__all__ = ["InputError", "Model", "Results", "StudyError", "TenfoldError", "compare", "load"]
