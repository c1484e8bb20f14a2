"""What each statistic has to be."""

import numpy as np
import pytest

HOW = ["mean", "sum", "min", "max", "last", "count", "std", "p0", "p50", "p95", "p99.9"]


def by_numpy(pairs):
    """Take values with their weights. Give nothing if all weights are 0."""
    values, weights = np.array([pair for pair in pairs if pair[1]], float).reshape(-1, 2).T
    if not len(values):
        return {}
    with np.errstate(all="ignore"):
        mean = np.average(values, weights=weights)
        return {
            "mean": mean,
            "sum": values.sum(),
            "min": values.min(),
            "max": values.max(),
            "last": np.nan if np.isnan(values).any() else values[-1],
            "count": len(values),
            "std": np.sqrt(np.average((values - mean) ** 2, weights=weights)),
            "p0": values.min(),
        } | {how: np.percentile(values, float(how[1:])) for how in HOW[-3:]}


def close_to(expected, rel=1e-12):
    return pytest.approx(expected, rel=rel, abs=1e-6, nan_ok=True)
