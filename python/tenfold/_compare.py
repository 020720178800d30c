"""`compare`."""

import os
import tomllib
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from . import _program
from ._errors import InputError, StudyError, TenfoldError
from ._frames import Frame
from ._inputs import Inputs
from ._results import Results
from ._study import Study, Table, is_path, plain

PathLike = str | os.PathLike[str]

# Flags of `run`. An export may have to train, and takes the first kind too.
WORKER_FLAGS = ["jobs", "cores", "memory", "snapshot_every"]
RETRY_FLAGS = ["retries", "stall"]


def compare(
    data: Any = None,
    *,
    models: Any = None,
    out: PathLike | None = None,
    state: PathLike | None = None,
    access: PathLike | None = None,
    coordinator: str | None = None,
    progress: bool = True,
    **keys: Any,
) -> Results:
    """Cross-validates models on the same folds, and compares them. Finished tasks are never trained again.

    Args:
        data: A pandas or Polars frame, a Hugging Face dataset, a path, `builtin:NAME` or a study file.
        models: A dict from names to settings or scikit-learn estimators, or a list of such dicts and of
            built-in names such as "linear". Unless given, those of the study file or the default line-up.
        out: The folder for the results, by default `results/NAME`.
        state: The folder that keeps finished tasks, by default `.tenfold`.
        access: A user's access file, to train on that cluster. `coordinator` replaces the address in it.
        progress: Whether to show progress.
        keys: Any key of a study file, such as `text`, `label`, `group`, `metric`, `folds` or `search`. On this
            machine also `jobs`, `cores`, `memory`, `retries`, `stall` and `snapshot_every`.

    Raises:
        InputError: The data or a key is wrong.
        StudyError: Some tasks failed. Its `results` has the models that finished.
    """
    keys = {key: value for key, value in keys.items() if value is not None}
    worker = {key: keys.pop(key) for key in WORKER_FLAGS if key in keys}
    retrying = {key: keys.pop(key) for key in RETRY_FLAGS if key in keys}
    if access is None and coordinator is not None:
        raise InputError("`coordinator` needs `access`, the user's access file of that cluster")
    if access is None:
        folder = os.path.abspath(state or os.environ.get("TENFOLD_STATE") or ".tenfold")
        place = _program.flags(worker | {"state": folder, "device": keys.pop("device", None)})
        command = ["run", *place, *_program.flags(retrying)]
    elif worker or retrying or state is not None:
        raise InputError(f"`{[*worker, *retrying, 'state'][0]}` is for a study on this machine; a cluster has its own")
    else:
        place = _program.flags({"access": os.path.abspath(access), "coordinator": coordinator})
        command = ["submit", "--wait", *place]

    def run(file: PathLike, results: PathLike | None, names: Mapping[str, str]) -> _program.Ended:
        return _program.run([*command, *_program.flags({"out": results}), "--", os.fspath(file)], progress, names)

    if is_study_file(data) and models is None and not keys:
        return concluded(run(data, out, {}), place, {}, {})

    table = first_table(data, keys.pop("datasets", None), keys.pop("name", None))
    results = Path(out or Path("results", urllib.parse.quote(table["name"], " ").lstrip(".") or "study")).absolute()
    with Inputs(results) as inputs:
        study = Study(table, inputs)
        study.set_keys(keys)
        if models is not None or "models" not in table:
            study.set_models("default" if models is None else models)
        study.write_frames()
        file = inputs.folder / "study.toml"
        file.write_bytes(tomli_w.dumps(plain(study.table)).encode())
        ended = run(file, results, study.names)
        if ended.results:
            inputs.remove_unused()
        return concluded(ended, place, study.frames, study.table["datasets"])


def is_study_file(data: Any) -> bool:
    return is_path(data) and os.fspath(data).lower().endswith(".toml")


def first_table(data: Any, datasets: Mapping[str, Any] | None, name: str | None) -> Table:
    """The study before its keys and models are set."""
    if (data is None) == (datasets is None):
        raise InputError("give either the data, or several as `datasets`")
    if is_study_file(data):
        path = Path(data).absolute()
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{data}: {error}") from None
        folder = path.parent / os.path.expanduser(table.get("folder", ""))
        name = name or table.get("name") or path.name.partition(".")[0]
        return {"datasets": {}} | table | {"name": name, "folder": folder}

    if is_path(data) and not name:
        name = Path(data).name.removeprefix("builtin:").partition(".")[0]
    name = name or "data"
    tables = {name: {"path": data}}
    if datasets is not None:
        tables = {key: dict(entry) if type(entry) is dict else {"path": entry} for key, entry in datasets.items()}
    return {"name": name, "folder": os.getcwd(), "datasets": tables}


def concluded(ended: _program.Ended, place: list[str], frames: dict[str, Frame], datasets: Table) -> Results:
    if ended.results is None:
        raise ended.error or TenfoldError("the program wrote no results")
    renames = {str(name): dataset.get("labels") or {} for name, dataset in datasets.items()}
    results = Results(ended.results, ended.output, place, frames, renames)
    if ended.error:
        failures = results.details["failures"][-1:]
        causes = [f"{failure['task']}: {failure['message']}" for failure in failures]
        error = StudyError("\n".join([str(ended.error), *causes]))
        error.results = results
        raise error
    return results
