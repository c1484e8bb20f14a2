"""One folder's rows, and those that a trial has inherited, sorted into curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._events.reader import Scalars


class Piece(NamedTuple):
    """Rows of one folder, in the order written."""

    scalars: Scalars
    rows: slice
    logged_by: str


class Curves(NamedTuple):
    """Rows by key, and then as written."""

    keys: list[str]
    codes: NDArray[Any]
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]
    superseded: NDArray[np.bool_]
    pieces: NDArray[Any]  # which one each row is from
    restarts: list[float]  # the wall times of the first points after each


def sort_into_curves(pieces: list[Piece], *, with_superseded: bool) -> Curves:
    keys = sorted({key for piece in pieces for key in piece.scalars.keys})
    code_of = {key: code for code, key in enumerate(keys)}

    def column(read: Callable[[Scalars], Any]) -> NDArray[Any]:
        parts = [np.asarray(read(piece.scalars))[piece.rows] for piece in pieces]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    codes = column(
        lambda s: np.array([code_of[k] for k in s.keys], np.intc)[np.asarray(s.key_codes)]
    )
    sizes = [len(range(len(piece.scalars.steps))[piece.rows]) for piece in pieces]
    columns = [
        codes,
        column(lambda s: s.steps),
        column(lambda s: s.values),
        column(lambda s: s.times),
        np.repeat(np.arange(len(pieces), dtype=np.intc), sizes),
    ]
    if np.any(codes[1:] < codes[:-1]):
        order = np.argsort(codes, kind="stable")
        columns = [one[order] for one in columns]
    codes, steps, values, times, _ = columns
    hidden = _hidden(codes, steps)
    restarts = _restarts(pieces, steps, times, hidden)
    if with_superseded and any(piece.scalars.redrawn for piece in pieces):
        # A redraw writes points again that are no new ones: each counts once, where it came first.
        rows = np.stack([codes, steps, values.view(np.int64), times.view(np.int64)], axis=1)
        _, firsts, same = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        firsts, same = np.sort(firsts), same.ravel()
        hidden = ~np.isin(same, same[~hidden])[firsts]
        columns = [one[firsts] for one in columns]
    elif not with_superseded and hidden.any():
        columns, hidden = [one[~hidden] for one in columns], hidden[~hidden]
    return Curves(
        keys, columns[0], columns[1], columns[2], columns[3], hidden, columns[4], restarts
    )


def _restarts(pieces: list[Piece], steps: Any, times: Any, hidden: Any) -> list[float]:
    """A trial's attempts leave notes. Elsewhere, a restart shows only by what it has hidden."""
    starts = [note["at"] / 1e9 for p in pieces for _, note in p.scalars.notes if "trial" in note]
    if starts:
        ends = [
            p.scalars.times[p.rows.start] for p in pieces[1:] if range(len(p.scalars.times))[p.rows]
        ]
        return ends if len(pieces) > 1 else starts[1:]
    stays = 1 + np.flatnonzero(hidden[:-1] & ~hidden[1:])
    return sorted(set(times[stays[steps[stays] < steps[stays - 1]]].tolist()))


def _hidden(codes: NDArray[Any], steps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """A point stays only if every later point of its key has a greater step."""
    hidden = np.zeros(len(steps), bool)
    for code in np.unique(codes[1:][(steps[1:] <= steps[:-1]) & (codes[1:] == codes[:-1])]):
        start, end = np.searchsorted(codes, [code, code + 1])
        own = steps[start:end]
        hidden[start : end - 1] = own[:-1] >= np.minimum.accumulate(own[:0:-1])[::-1]
    return hidden
