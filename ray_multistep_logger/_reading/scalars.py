"""Event files as a DataFrame."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from .. import _limits
from .._events import hparams
from .._events.reader import Scalars
from .._events.tree import event_files, read_folder
from .._folders import below, join
from .._patterns import matches
from .._recording.checks import describe
from .._trouble import Trouble, some_of, warn
from .curves import Piece, sort_into_curves
from .lineage import Family, Folders
from .sources import Source, find_sources, stored_config


def read_scalars(
    path: Any,
    *,
    keys: str | Iterable[str] | None = None,
    include_superseded: bool = False,
    lineage: bool = False,
    config: bool | str | Iterable[str] = False,
) -> pd.DataFrame:
    """Read every scalar point, with no sampling, as `run`, `key`, `step`, `value`, `wall_time`.

    Rows are ordered by run and key, and then as they were written. Files from Ray's default logger,
    tensorboardX, torch and TensorFlow 2 can be read too. A corrupt file gives its good part and a
    warning. A path that does not exist raises `FileNotFoundError`.

    Args:
        path: A folder, an event file or a URI, for which `run` is the path below it, as in
            TensorBoard. Or Ray's `ResultGrid`, `ExperimentAnalysis` or `Result`, for which `run`
            is the trial's id, followed by the sub-run if there is one, or Train's `rank_0`.
        keys: The key or keys to read. By default, all. `*` matches any text, unless a key exists
            exactly as typed.
        include_superseded: Also give the points that TensorBoard's default server hides because a
            later point of the key is at the same or an earlier step, and a column `superseded`.
        lineage: Give for each trial the history of the weights that it ended with, through PBT's
            exploits, and a column `logged_by` with the id of the trial that logged each point.
        config: Add each trial's config, or the values named, as columns such as `config/opt/lr`.
    """
    patterns = None if keys is None else to_names(keys, "keys")
    names = None if isinstance(config, bool) else to_names(config, "config")

    def wanted(key: str) -> bool:
        return patterns is None or is_wanted(key, patterns)

    sources = _read(find_sources(path), wanted)
    found = {key for _, folders in sources for s in folders.values() for key in s.keys}
    chosen = found if patterns is None else choose_keys(found, patterns)
    family = Family(wanted)
    trials = [family.add(source.root, folders) if lineage else {} for source, folders in sources]

    frames, configs = [], []
    sub_runs: dict[str, Any] = {}
    for (source, folders), own in zip(sources, trials, strict=True):
        runs = {name: [Piece(s, slice(None), source.name)] for name, s in folders.items()}
        for name, trial in own.items():
            runs |= {join(name, sub_run): p for sub_run, p in family.lineage(trial).items()}
        config_of = _config_finder(source, folders)
        for name, pieces in sorted(runs.items()):
            run = join(source.name, name) or "."
            frames.append(_frame(run, pieces, found - chosen, include_superseded, lineage))
            holder, values = config_of(name) if config is not False else (name, {})
            configs.append(values)
            if values and name != holder:
                sub_runs[run] = below(holder, name)

    if not frames:
        shown = getattr(path, "experiment_path", None) or getattr(path, "path", path)
        warn(
            f"there is no event file in {shown}. If the callback had a log_dir, read that, or "
            "Ray's results. For a trainer inside a Tune trial, read Tune's results."
        )
        nothing = [Piece(Scalars(wanted), slice(None), "")]
        return _frame("", nothing, set(), include_superseded, lineage)
    if missing := [p for p in patterns or () if not any(matches(key, p) for key in found)]:
        warn(f"no run has a scalar named {some_of(missing)}.")
    restarts = {run: at for f in frames for run, at in f.attrs.pop("restarts").items() if at}
    frame = pd.concat(frames, ignore_index=True)
    frame = frame if config is False else _with_configs(frame, frames, configs, names)
    for_plots = {"restarts": restarts, "sub_runs": sub_runs}
    frame.attrs = {name: by_run for name, by_run in for_plots.items() if by_run}
    return frame


def to_names(given: Any, what: str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{what} must be a str or several, got {describe(given)}")
    return names


def is_wanted(key: str, patterns: list[str]) -> bool:
    return key in patterns or any("*" in pattern and matches(key, pattern) for pattern in patterns)


def choose_keys(found: set[str], patterns: list[str]) -> set[str]:
    """A key that exists exactly as typed is no pattern."""
    wild = [pattern for pattern in patterns if pattern not in found]
    return found.intersection(patterns) | {key for key in found if is_wanted(key, wild)}


def _read(sources: list[Source], wanted: Callable[[str], bool]) -> list[tuple[Source, Folders]]:
    with ThreadPoolExecutor(_limits.READ_THREADS) as pool:
        remote = any(source.root.remote is not None for source in sources)
        each: Callable[..., Iterator[Any]] = pool.map if remote else map
        trees = list(each(event_files, [source.root for source in sources]))
        read = each(lambda f: read_folder(f, wanted), [f for t in trees for f in t.values()])
        return [(s, {n: next(read) for n in tree}) for s, tree in zip(sources, trees, strict=True)]


def _frame(
    run: str, pieces: list[Piece], unwanted: set[str], superseded: bool, lineage: bool
) -> pd.DataFrame:
    curves = sort_into_curves(pieces, with_superseded=superseded)
    columns = {
        "run": pd.Index([run], dtype=str).repeat(len(curves.steps)),
        "key": pd.Index(curves.keys, dtype=str).take(curves.codes),
        "step": curves.steps,
        "value": curves.values,
        "wall_time": curves.times,
    }
    if superseded:
        columns["superseded"] = curves.superseded
    if lineage:
        who = [piece.logged_by or run for piece in pieces]
        columns["logged_by"] = pd.Index(who, dtype=str).take(curves.pieces)
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {"restarts": {run: curves.restarts}}
    return frame[~frame["key"].isin(unwanted)] if unwanted else frame


def _config_finder(source: Source, folders: Folders) -> Callable[[str], tuple[str, dict[str, Any]]]:
    """A sub-run has the config of the nearest folder above it that has one. That is given too."""

    @cache
    def find(name: str) -> tuple[str, dict[str, Any]]:
        if source.config and name:
            return find("")
        if stored := source.config or (name in folders and stored_config(source.root.child(name))):
            return name, hparams.to_row(hparams.settings_or_warn(stored, Trouble(), hidden=[]))
        # A Train run's row is in its first rank's folder.
        for holder in folders.get(name), folders.get(join(name, "rank_0")):
            if holder and holder.row:
                return name, hparams.read_start(holder.row)
        return find(posixpath.dirname(name)) if name else ("", {})

    return find


def _with_configs(
    frame: pd.DataFrame, parts: list[pd.DataFrame], configs: list[Any], names: list[str] | None
) -> pd.DataFrame:
    table = pd.DataFrame(configs, index=range(len(configs)))
    if names is not None:
        names = [name if name in table else name.removeprefix("config/") for name in names]
        inside = {name: [c for c in table if below(name, c) is not None] for name in names}
        if missing := [name for name, columns in inside.items() if not columns]:
            raise ValueError(
                f"no run's config has {some_of(missing)}. "
                f"They have {some_of(list(table)) or 'nothing'}"
            )
        table = table[list(dict.fromkeys(c for columns in inside.values() for c in columns))]
    rows = table.take(np.repeat(table.index, list(map(len, parts)))).reset_index(drop=True)
    return pd.concat([frame, rows.add_prefix("config/")], axis=1)
