"""Event files as a DataFrame."""

import os
import posixpath
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyarrow.fs import FileSelector, FileType

from .. import _limits, _ray_compat
from .._batch import join
from .._events.reader import Scalars
from .._recording.checks import describe
from .._storage.location import Location, absolute
from .._trouble import warn


def read_scalars(
    path: Any, *, keys: str | Iterable[str] | None = None, include_superseded: bool = False
) -> pd.DataFrame:
    """Read every scalar point, with no sampling, as `run`, `key`, `step`, `value`, `wall_time`.

    Rows are ordered by run and key, and then as they were written. Files from Ray's default logger,
    tensorboardX, torch and TensorFlow 2 can be read too. A corrupt file gives its good part and a
    warning. A path that does not exist raises `FileNotFoundError`.

    Args:
        path: A folder, an event file or a URI, for which `run` is the path below it, as in
            TensorBoard. Or Ray's `ResultGrid`, `ExperimentAnalysis` or `Result`, for which `run`
            is the trial's id, followed by the sub-run if there is one, or Train's `rank_0`.
        keys: The key or keys to read. By default, all.
        include_superseded: Also give the points that TensorBoard's default server hides because a
            later point of the key is at the same or an earlier step, and a column `superseded`.
    """
    wanted = _wanted(keys)
    frames = []
    found: set[object] = set()
    for name, root in _roots(path):
        for folder, files in _event_files(root).items():
            scalars = Scalars()
            for file in files:
                with root.filesystem().open_input_stream(file, None, _limits.READ_AHEAD) as source:
                    scalars.read(source, file)
            found.update(scalars.keys)
            frames.append(_frame(join(name, folder) or ".", scalars, wanted, include_superseded))
    if not frames:
        shown = getattr(path, "experiment_path", None) or getattr(path, "path", path)
        warn(
            f"there is no event file in {shown}. If the callback had a log_dir, read that. "
            "For a trainer inside a Tune trial, read Tune's results."
        )
        frames.append(_frame("", Scalars(), wanted, include_superseded))
    elif missing := (wanted or set()) - found:
        warn(f"no run has a scalar named {reprlib.repr(sorted(missing))}. Keys must match exactly.")
    return pd.concat(frames, ignore_index=True)


def _wanted(keys: str | Iterable[str] | None) -> set[str] | None:
    if keys is None:
        return None
    wanted = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not all(isinstance(key, str) for key in wanted):
        raise TypeError(f"keys must be a str or several, got {describe(keys)}")
    return set(wanted)


def _roots(path: Any) -> list[tuple[str, Location]]:
    """Give the folders to search, each with the name of its run."""
    if isinstance(path, (str, os.PathLike)):
        root = Location.parse(absolute(path, "path"))
        if root.filesystem().get_file_info(root.path).type == FileType.NotFound:
            raise FileNotFoundError(f"no such file or folder: {os.fspath(path)}")
        return [("", root)]
    if (trials := _ray_compat.trials_of(path)) is not None:
        started = [trial for trial in trials if trial.relative_logdir]
        return [(t.trial_id, Location.on(t.storage.storage_filesystem, t.path)) for t in started]
    if hasattr(path, "filesystem") and hasattr(path, "metrics"):
        root = Location.on(path.filesystem, path.path)
        trial_id = (path.metrics or {}).get("trial_id")
        train = root.child("tensorboard")
        return [("", train) if not trial_id and train.names() else (trial_id or "", root)]
    raise TypeError(
        "path must be a folder, a URI, or Ray's ResultGrid, ExperimentAnalysis or Result, "
        f"got {describe(path)}"
    )


def _event_files(root: Location) -> dict[str, list[str]]:
    """Give each folder's event files in name order, as TensorBoard reads them."""
    filesystem = root.filesystem()
    if filesystem.get_file_info(root.path).is_file:
        return {"": [root.path]}
    found = filesystem.get_file_info(FileSelector(root.path, allow_not_found=True, recursive=True))
    folders: dict[str, list[str]] = {}
    for file in sorted(
        info.path for info in found if info.is_file and "tfevents" in info.base_name
    ):
        folder = posixpath.relpath("/" + posixpath.dirname(file), "/" + root.path)
        folders.setdefault("" if folder == "." else folder, []).append(file)
    return dict(sorted(folders.items()))


def _frame(run: str, scalars: Scalars, wanted: set[str] | None, superseded: bool) -> pd.DataFrame:
    codes, steps = np.asarray(scalars.key_codes), np.asarray(scalars.steps)
    by_key = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    # Protobuf gives bytes for a tag that is not UTF-8.
    names = [k if isinstance(k, str) else k.decode(errors="replace") for k in scalars.keys]
    chosen = [code for code, name in enumerate(names) if wanted is None or name in wanted]
    groups = [by_key[code] for code in sorted(chosen, key=names.__getitem__)]
    rows = np.concatenate([np.empty(0, np.intp), *groups])
    hidden = np.concatenate([np.empty(0, bool), *(_hidden(steps[group]) for group in groups)])
    if not superseded:
        rows = rows[~hidden]
    frame = pd.DataFrame(
        {
            "run": pd.Index([run], dtype=str).repeat(len(rows)),
            "key": pd.Index(names, dtype=str).take(codes[rows]),
            "step": steps[rows],
            "value": np.asarray(scalars.values)[rows],
            "wall_time": np.asarray(scalars.times)[rows],
        }
    )
    return frame.assign(superseded=hidden) if superseded else frame


def _hidden(steps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """A point stays only if every later point of its key has a greater step."""
    lowest_after = np.minimum.accumulate(steps[:0:-1])[::-1]
    return np.append(steps[:-1] >= lowest_after, False)
