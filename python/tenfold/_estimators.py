"""Turns a scikit-learn estimator into a model of `kind = "command"`, which `run_estimator.py` trains."""

import site
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from ._errors import InputError
from ._inputs import Inputs

SCRIPT = Path(__file__).with_name("run_estimator.py")


def as_command(name: str, settings: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    estimator = unfitted(name, settings.pop("estimator"))
    known = estimator.get_params()
    # A study file cannot hold a tuple, None or an estimator. It gets their repr, and they travel in the pickle.
    objects: dict[tuple[str, str], object] = {}

    def written(key: str, value: object) -> object:
        if key not in known:
            raise InputError(f'the estimator of "{name}" has no parameter "{key}"; it has {", ".join(known)}')
        if isinstance(value, str | int | float | np.generic):
            return value
        shown = " ".join(repr(value).split())
        while objects.setdefault((key, shown), value) is not value:
            shown += "'"
        return shown

    def swept(key: str, values: Any) -> object:
        if isinstance(values, Mapping):
            written(key, 0)
            return values
        if isinstance(values, str) or not hasattr(values, "__iter__"):
            raise InputError(f'the sweep of "{key}" must be a list of values, or a dict with "min" and "max"')
        return [written(key, value) for value in values]

    params = {key: written(key, value) for key, value in settings.pop("params", {}).items()}
    sweep = dict(settings.pop("sweep", {}))
    shares = sweep.pop("train_share", None)
    sweep = {key: swept(key, values) for key, values in sweep.items()}
    files = [
        inputs.add(SCRIPT.name, SCRIPT.read_bytes()),
        inputs.add("estimator.pickle", pickled(name, estimator, objects)),
    ]
    return settings | {
        "kind": "command",
        "command": ["{python}", SCRIPT.name, "fit"],
        "predict": ["{python}", SCRIPT.name, "predict"],
        "files": files + list(settings.get("files", [])),
        "params": params,
        "sweep": {"params": sweep, "train_share": shares} if sweep or shares is not None else None,
    }


def unfitted(name: str, estimator: Any) -> Any:
    """A copy that has forgotten any rows that it was fitted on."""
    if isinstance(estimator, type) or not all(hasattr(estimator, method) for method in ["fit", "get_params"]):
        raise InputError(f'the model "{name}" must be a scikit-learn estimator, or a dict of settings with a "kind"')
    from sklearn.base import clone

    copy = clone(estimator)
    module = type(copy).__module__
    has_parts = any(hasattr(value, "fit") for value in copy.get_params().values())
    if module.startswith("sklearn.") and module != "sklearn.dummy" and not has_parts:
        raise InputError(
            f'the model "{name}" must turn texts into answers; put it in a pipeline, '
            "as in make_pipeline(TfidfVectorizer(), LogisticRegression())"
        )
    return copy


def own_modules() -> list[ModuleType]:
    """The caller's modules that are not installed, and that a worker or an export therefore could not import."""
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    found = []
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and vars(module).get("__name__") == name != "__main__":
            file = vars(module).get("__file__") or ""
            if file.endswith(".py") and not file.startswith(installed):
                found.append(module)
    return found


def pickled(name: str, estimator: object, objects: object) -> bytes:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in own_modules() if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps((estimator, objects)))
    except Exception as error:
        raise InputError(f'the estimator of "{name}" cannot be pickled: {error}') from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
