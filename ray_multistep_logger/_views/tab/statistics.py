"""A key and its statistics, such as `reward` and `reward/p95`, as one line within a band."""

from collections.abc import Collection

import numpy as np

from ..._base.parts import is_percentile
from ..charts.traces import Trace


def statistics_of(names: Collection[str]) -> dict[str, list[str]]:
    """Give the keys that make each key's band. A count or a sum has another unit."""
    found: dict[str, list[str]] = {}
    for name in names:
        base, _, statistic = name.rpartition("/")
        if base in names and (statistic in ("min", "max") or is_percentile(statistic)):
            found.setdefault(base, []).append(name)
    return {name: [f"{name}/std"] for name in names if f"{name}/std" in names} | found


def with_band(trace: Trace, statistics: dict[str, Trace]) -> Trace:
    values = [one.at(trace.x, "y") for one in statistics.values()]
    if is_spread(statistics):
        return trace._replace(band=(trace.y - values[0], trace.y + values[0]))
    edges = np.fmin.reduce([trace.y, *values]), np.fmax.reduce([trace.y, *values])
    return trace._replace(band=edges) if values else trace


def is_spread(names: Collection[str]) -> bool:
    return any(name.endswith("/std") for name in names)


def describe_band(names: list[str]) -> str:
    if is_spread(names):
        return f"The band reaches {names[0]} above and below the line"
    return f"The band reaches to {' and '.join(names)}, which {'are' if names[1:] else 'is'} dotted"
