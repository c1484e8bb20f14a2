"""The functions that training code calls."""

import struct
from collections.abc import Callable, Mapping
from time import time
from typing import Any

from .. import _limits
from .._batch import POINT, ROW
from .._events import hparams, summaries
from . import checks, router
from .scope import Scope

_pack = POINT.pack


def log(key: str, value: Any, step: Any) -> None:
    """Record one number at its own step, from any module or thread.

    `value` is a Python number, or a numpy, torch or JAX value with one element. It is copied at
    the call. `step` is a whole number that should grow from one call to the next of the same key:
    one that does not is written too, with one warning for the key.

    Raises `TypeError` or `ValueError` for a wrong argument, and never for trouble with delivery.
    """
    try:
        track = router.open_tracks[key]
        if type(value) is not float:
            value = checks.to_value(key, value)
        if type(step) is int and step > track.last_step:
            track += _pack(time(), step, value)
            track.last_step = step
            return
    except (KeyError, TypeError, OverflowError, struct.error):
        pass  # a new key, or something wrong, which the checks below will name
    key = checks.to_key(key)
    values, step = {key: checks.to_value(key, value)}, checks.to_step(key, step)
    router.scope().scalars(values, step, time())


def log_dict(values: Mapping[str, Any], step: Any) -> None:
    """Record many numbers at one step. Nested mappings join their keys with "/".

    If one entry is wrong, none is recorded.
    """
    scalars = checks.to_scalars(values)
    step = checks.to_step(next(iter(scalars), ""), step)
    if scalars:
        router.scope().scalars(scalars, step, time())


def log_series(key: str, values: Any, steps: Any) -> None:
    """Record many steps of one key, from two equally long arrays, tensors, lists or ranges.

    All the points get the time of this call. If one is wrong, none is recorded.
    """
    key = checks.to_key(key)
    values, steps = checks.to_series(key, values, steps)
    now, stride = time(), _limits.SEND_EARLY // POINT.size  # so that a long one can wait for room
    for at in range(0, len(steps), stride):
        router.scope().series(key, values[at : at + stride], steps[at : at + stride], now)


def log_histogram(key: str, value: Any, step: Any) -> None:
    """Record the distribution of an array or tensor. NaN and infinities are left out."""
    key = checks.to_key(key)
    array = checks.to_array(key, value)
    record_item(key, "histogram", array, step, lambda: summaries.histogram(key, array))


def log_image(key: str, value: Any, step: Any) -> None:
    """Record a PIL image, or an array or tensor shaped HW, HWC or CHW with 1, 3 or 4 channels.

    Integers run from 0 to 255 and floats from 0 to 1. A shape that fits both ways is read as HWC.
    """
    key = checks.to_key(key)
    if hasattr(value, "convert") and hasattr(value, "mode"):
        value = value.convert("RGBA" if "A" in value.mode else "RGB")
    array = checks.to_array(key, value, "pixels")
    record_item(key, "image", array, step, lambda: summaries.single_image(key, array))


def log_text(key: str, value: str, step: Any, *, markdown: bool = False) -> None:
    """Record text, which TensorBoard shows literally unless `markdown` is true."""
    key = checks.to_key(key)
    value = checks.to_text(key, value)
    record_item(key, "text", value, step, lambda: summaries.text(key, value, markdown=markdown))


def flush() -> None:
    """Send everything logged so far, waiting a few seconds at most. Never reports to Ray."""
    router.scope().recorder.flush()


def record_hparams(values: Mapping[str, Any]) -> None:
    """Give the run itself a row in the HParams tab, unless Tune's callback does."""
    summary = hparams.start(hparams.flatten(values))
    record_item(hparams.START, ROW, dict(values), 0, lambda: summary)


def record_item(
    key: str,
    kind: str,
    value: Any,
    step: Any,
    encode: Callable[[], bytes | None],
    *,
    scope: Scope | None = None,
    now: float | None = None,
) -> None:
    """Record anything but a scalar. `encode` gives None if it has warned that it cannot."""
    now = time() if now is None else now
    step = checks.to_step(key, step)
    try:
        summary = encode()
    except (AssertionError, IndexError, TypeError, ValueError) as error:  # tensorboardX asserts
        raise ValueError(f"key {key!r}: cannot be logged as {kind}: {error}") from error
    if summary is not None:
        checks.check_size(key, summary)
        (scope or router.scope()).item(key, kind, value, summary, step, now)
