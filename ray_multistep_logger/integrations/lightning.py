"""A Lightning logger."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from .._recording.calls import flush, record_hparams
from .._writer.summary_writer import SummaryWriter
from ._extras import needs_extra
from ._repeats import WithoutRepeats

with needs_extra("lightning"):
    try:  # the same choice as Ray's own callbacks make
        from lightning.pytorch.loggers import Logger
        from lightning.pytorch.utilities import rank_zero_only
    except ModuleNotFoundError:
        from pytorch_lightning.loggers import Logger
        from pytorch_lightning.utilities import rank_zero_only

__all__ = ["MultiStepLightningLogger"]


class MultiStepLightningLogger(Logger):
    """Pass as `Trainer(logger=...)`. `self.log(...)` then shows at Lightning's own steps.

    Like Lightning's own loggers, it logs metrics on rank 0 only. `experiment` is a `SummaryWriter`
    on every rank.
    """

    def __init__(self) -> None:
        super().__init__()
        self.experiment = SummaryWriter()
        self._scalars = WithoutRepeats()

    @property
    def name(self) -> str:
        return ""  # with no version either, checkpoints go where they would with no logger

    @property
    def version(self) -> str:
        return ""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if rank_zero_only.rank == 0:
            self._scalars.log(metrics, 0 if step is None else step)

    def log_hyperparams(self, params: Mapping[str, Any] | Namespace, *_: Any, **__: Any) -> None:
        if rank_zero_only.rank == 0 and (
            values := vars(params) if isinstance(params, Namespace) else params
        ):
            record_hparams(values)

    def finalize(self, status: str) -> None:
        flush()
