"""Rows for TensorBoard's HParams tab.

No `_hparams_/experiment` summary is ever written: TensorBoard would take its columns from one
run's and hide those of the others. Without it, the columns are all hparams and all scalars.
"""

import math
import numbers
import re
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from .summaries import builders, serialize, to_utf8

START = "_hparams_/session_start_info"
END = "_hparams_/session_end_info"

Value = bool | float | int | str

_MAX_DEPTH = 32
_MAX_TEXT = 1000
_SECRET = re.compile(
    r"(^|_)(secrets?|passwords?|passwd|pwd|passphrase|credentials?|authorization"
    r"|(api|access|private|secret|account|auth|license|wandb)_?keys?|connection_string)(_|$)"
)
_TOKEN = re.compile(r"(^|_)(auth|(access|api|auth|hf)?token)$")
_VOCABULARY = re.compile(r"(^|_)(bos|cls|eos|mask|pad|sep|unk|start|end|stop|image)_token$")
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]+)['"]?\s*[=:]\s*(\d+\b|None\b|True\b|False\b)?""")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:[^\s@]+@")


def flatten(config: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Value]:
    """Give a config's values as numbers, booleans and text, by their paths, less credentials."""
    flat: dict[str, Value] = {}
    for name, value in config.items():
        path = to_utf8(f"{prefix}{name}")
        if isinstance(value, Mapping) and value and depth < _MAX_DEPTH:
            flat |= flatten(value, path + "/", depth + 1)
        elif not _is_credential(path, shown := _to_value(value), is_text=value is not None):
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
        shown = str(getattr(value, "__name__", value) if callable(value) else value)
    except Exception:  # anybody's __str__
        shown = type(value).__name__
    return to_utf8(shown if len(shown) <= _MAX_TEXT else shown[:_MAX_TEXT] + "...")


def _is_credential(path: str, value: Value, *, is_text: bool) -> bool:
    """Judge by the name, and by the names inside a list's or an object's text."""
    if not isinstance(value, str):
        return not isinstance(value, bool) and _names_credential(path, is_text=False)
    return (
        _names_credential(path, is_text=is_text)
        or _URL_PASSWORD.search(value) is not None
        or any(
            _names_credential(name, is_text=not plain) for name, plain in _ASSIGNED.findall(value)
        )
    )


def _names_credential(name: str, *, is_text: bool) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    is_token = is_text and _TOKEN.search(words) and not _VOCABULARY.search(words)
    return bool(_SECRET.search(words) or is_token)
