"""Which folders a path, or Ray's results, stand for."""

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

from .. import _ray_compat
from .._recording.checks import describe
from .._runs.pointer import follow_pointer
from .._storage.location import Location, absolute


class Source(NamedTuple):
    name: str  # of its run, or "" if the folders' own names are used
    root: Location
    config: Any = None  # if Ray's results have it


def find_sources(path: Any) -> list[Source]:
    if isinstance(path, (str, os.PathLike)):
        root = Location.parse(absolute(path, "path"))
        if root.filesystem().get_file_info(root.path).type.name == "NotFound":
            raise FileNotFoundError(f"no such file or folder: {os.fspath(path)}")
        return [Source("", root)]
    if (trials := _ray_compat.trials_of(path)) is not None:
        if not (started := list(filter(_ray_compat.folder_of, trials))):
            return []
        paths = _ray_compat.paths_of_trial(started[0])
        root = _events(Location.on(paths.filesystem, paths.experiment))
        return [Source(t.trial_id, root.child(_ray_compat.folder_of(t)), t.config) for t in started]
    if hasattr(path, "filesystem") and hasattr(path, "metrics"):
        root = Location.on(path.filesystem, path.path)
        if _ray_compat.is_train_result(path):
            return [Source("", follow_pointer(root) or root.child("tensorboard"))]
        events = _events(root.parent()).child(root.name())
        return [Source((path.metrics or {}).get("trial_id") or "", events, path.config)]
    raise TypeError(
        "path must be a folder, a URI, or Ray's ResultGrid, ExperimentAnalysis or Result, "
        f"got {describe(path)}"
    )


def _events(experiment: Location) -> Location:
    return follow_pointer(experiment) or experiment


def stored_config(folder: Location) -> Any:
    """Give what Ray's JSON logger has left in a trial's folder, or None."""
    with suppress(ValueError, OSError):
        return dict(json.loads(folder.child("params.json").read()))
    return None
