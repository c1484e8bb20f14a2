"""What a trial's result and config become in TensorBoard."""

import re
import time
from functools import lru_cache
from typing import Any

import numpy as np
from ray.tune.utils import flatten_dict

from .. import _ray_compat
from .._batch import SCALAR, Column, join, pack_point
from .._events import hparams, summaries
from .._recording.checks import STEP_LIMIT, to_value
from .._trouble import Trouble

_NOT_PLOTTED = ("config", "pid", "timestamp", "time_total_s", "training_iteration")
_NUMBERS = (int, float, np.float32, np.int32, np.int64)


def result_columns(
    result: dict[str, Any], prefix: str, step_key: str | None, trouble: Trouble
) -> list[Column]:
    """Give the tags, steps and values that Ray's `TBXLoggerCallback` would write."""
    flat = flatten_dict({k: v for k, v in result.items() if k not in _NOT_PLOTTED})
    if step_key is None:
        given = result.get("timesteps_total") or result.get("training_iteration")
    else:
        given = result.get(step_key, flat.get(step_key))
    step = _to_step(given)
    if step is None:
        trouble.warn_once(
            "step",
            f"a result has no usable step: its {step_key or 'timesteps_total'!r} is {given!r}. "
            "Such results are left out of TensorBoard, and are still in result.json.",
        )
        return []
    if isinstance(given, (float, np.floating)) and step != given:
        trouble.warn_once(
            "fraction",
            f"a result's step {given} is cut to {step}, and TensorBoard shows one result for each "
            "step. Give `result_step_key` a whole number that grows with each result.",
        )

    now = time.time()
    columns: list[Column] = []
    for name, value in flat.items():
        if isinstance(value, _NUMBERS):
            if value == value:
                tag = _tag(prefix, name)
                columns.append(("", tag, SCALAR, pack_point(now, step, to_value(tag, value))))
        elif (isinstance(value, list) and value) or (isinstance(value, np.ndarray) and value.size):
            tag = _tag(prefix, name)
            if summary := _array_summary(tag, value, trouble):
                columns.append(("", tag, _kind(value), (step, now, summary)))
    return columns


def hparam_values(trial: Any, which: str) -> dict[str, hparams.Value]:
    everything = hparams.flatten(trial.config)
    if which == "all":
        return everything
    # Values are read from the config: `evaluated_params` has placeholders for objects.
    chosen = {*map(str, trial.evaluated_params), *_ray_compat.sampled_paths(trial)}
    return {
        name: value
        for name, value in everything.items()
        if any(f"{name}/".startswith(f"{path}/") or path.startswith(f"{name}/") for path in chosen)
    }


def exploit_note(
    trial: Any, donor: dict[str, Any], which: str, first_config: dict[str, hparams.Value]
) -> str:
    """Name the donor. Of the config, show what HParams does and what PBT has changed."""
    lines = [
        f"Exploited trial {donor['trial_id']} at its iteration {donor.get('training_iteration')}."
    ]
    if which != "none":
        in_row = hparam_values(trial, which)
        lines.append("New config:")
        for name, value in hparams.flatten(trial.config).items():
            if name in in_row or value != first_config.get(name):
                lines.append(f"  {name}: {value}")
    return "\n".join(lines)


def _to_step(given: Any) -> int | None:
    try:
        step = int(given)
    except (TypeError, ValueError, OverflowError):
        return None
    return step if -STEP_LIMIT <= step < STEP_LIMIT else None


@lru_cache(maxsize=1 << 16)
def _tag(prefix: str, name: object) -> str:
    return join(prefix, re.sub(r"[^-/\w.]", "_", str(name))) or "_"  # as tensorboardX renames


def _kind(array: Any) -> str:
    return "image" if getattr(array, "ndim", 1) in (3, 4, 5) else "histogram"


def _array_summary(tag: str, value: Any, trouble: Trouble) -> bytes | None:
    build = summaries.builders()
    dimensions = value.ndim if isinstance(value, np.ndarray) else 1
    try:
        if dimensions in (3, 4):
            summary = build.image("_", value, dataformats="NCHW"[-dimensions:])
        elif dimensions != 5:
            summary = build.histogram("_", value, summaries.default_bins())
        elif summaries.has_media("moviepy", "Video"):
            summary = build.video("_", value, fps=20)
        else:
            return None
    except Exception as error:  # a result may hold anything, and must not stop the driver
        trouble.warn_once(("result", tag), f"cannot show {tag!r} in TensorBoard: {error}")
        return None
    return summaries.serialize(tag, summary)
