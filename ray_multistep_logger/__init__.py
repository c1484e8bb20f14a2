"""TensorBoard logging for Ray Tune and Ray Train, with every value at its own step.

The names in `__all__`, `testing` and the adapters in `integrations` are public. Anything that
starts with an underscore is private.
"""

import importlib
from typing import TYPE_CHECKING

from . import testing
from ._api import flush, log, log_dict, log_histogram, log_image, log_series, log_text

if TYPE_CHECKING:
    from ._local import log_to
    from ._read import read_scalars
    from ._train.callback import MultiStepTrainCallback
    from ._tune.callback import MultiStepLoggerCallback
    from .integrations._log_handler import LogHandler
    from .integrations._summary_writer import SummaryWriter

__version__ = "0.1.0"

__all__ = [
    "LogHandler",
    "MultiStepLoggerCallback",
    "MultiStepTrainCallback",
    "SummaryWriter",
    "flush",
    "log",
    "log_dict",
    "log_histogram",
    "log_image",
    "log_series",
    "log_text",
    "log_to",
    "read_scalars",
    "testing",
]

# Loaded on first use, so that code which only logs imports neither Ray nor tensorboardX.
_LAZY = {
    "LogHandler": ".integrations._log_handler",
    "MultiStepLoggerCallback": "._tune.callback",
    "MultiStepTrainCallback": "._train.callback",
    "SummaryWriter": ".integrations._summary_writer",
    "log_to": "._local",
    "read_scalars": "._read",
}

if not TYPE_CHECKING:  # or type checkers would accept any misspelt name

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
