"""Rows for TensorBoard's HParams tab.

No `_hparams_/experiment` summary is ever written: TensorBoard would take its columns from one
run's and hide those of the others. Without it, the columns are all hparams and all scalars.
"""

import math
import numbers
import reprlib
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _limits
from .._nested import is_vast, leaves
from .credentials import is_credential
from .summaries import builders, serialize, to_utf8

START = "_hparams_/session_start_info"
END = "_hparams_/session_end_info"

Value = bool | float | int | str


def flatten(config: Mapping[Any, Any]) -> dict[str, Value]:
    """Give a config's values as numbers, booleans and text, by their paths, less credentials."""
    flat: dict[str, Value] = {}
    for names, value in leaves(config, _limits.CONFIG_VALUES):
        path = to_utf8("/".join(f"{name}" for name in names))
        if not is_credential(path, value, shown := _to_value(value)):
            flat[path] = shown
    return flat


def start(values: dict[str, Value]) -> bytes:
    data = _plugin_data()
    data.session_start_info.start_time_secs = time.time()
    for name, value in values.items():
        cell = data.session_start_info.hparams[name]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, str):
            cell.string_value = value
        else:
            cell.number_value = value
    return _summary(START, data)


def end(*, failed: bool) -> bytes:
    data = _plugin_data()
    data.session_end_info.status = "STATUS_FAILURE" if failed else "STATUS_SUCCESS"
    data.session_end_info.end_time_secs = time.time()
    return _summary(END, data)


def _plugin_data() -> Any:
    from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

    return HParamsPluginData()


def _summary(tag: str, data: Any) -> bytes:
    plugin_data = {"plugin_name": "hparams", "content": data.SerializeToString()}
    return serialize(tag, builders().Summary(value=[{"metadata": {"plugin_data": plugin_data}}]))


def _to_value(value: Any) -> Value:
    if isinstance(value, (np.generic, np.ndarray)) and not value.shape:
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) <= 2**53 else str(value)  # a seed must stay exact
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    try:
        value = reprlib.repr(value) if is_vast(value) else value
        shown = str(getattr(value, "__name__", value) if callable(value) else value)
    except Exception:  # anybody's __str__
        shown = type(value).__name__
    return to_utf8(
        shown if len(shown) <= _limits.CONFIG_TEXT else shown[: _limits.CONFIG_TEXT] + "..."
    )
