"""Why a run has ended early, in one line."""

import re
from traceback import format_exception_only

from . import limits
from .credentials import redact

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_RAISED = re.compile(r"(?:[\w<>]+\.)*(\w+(?:\(\w+\))?(?:: .*)?)")


def of_error(error: BaseException) -> str | None:
    return of_traceback("".join(format_exception_only(error)))


def of_traceback(text: str) -> str | None:
    """Give the last exception's type and first line. Ray's own errors quote that of the worker."""
    lines = _COLOURS.sub("", text).splitlines()
    last_frame = max((n for n, line in enumerate(lines) if line.startswith('  File "')), default=0)
    raised = next(filter(None, map(_RAISED.fullmatch, lines[last_frame:])), None)
    return raised and redact(raised[1].rstrip(": "), [])[: limits.CONFIG_TEXT]


def last_in_error_file(data: bytes) -> str | None:
    """Tune adds each failure of a trial to its `error.txt`."""
    *_, last = re.split(r"(?m)^Failure # \d+ .*\n", data.decode(errors="replace"))
    return of_traceback(last)
