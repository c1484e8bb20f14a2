"""An output format for the logger of Stable-Baselines3."""

import numbers
from typing import Any

import numpy as np

from .._base.extras import needs_extra
from .._recording.calls import record_hparams
from .._writer.summary_writer import adapters_writer

with needs_extra("sb3"):
    from stable_baselines3.common.logger import Figure, HParam, Image, KVWriter, Video

__all__ = ["MultiStepOutputFormat"]


class MultiStepOutputFormat(KVWriter):
    """Gives the tags and steps of SB3's own TensorBoard output.

    Use it as `model.set_logger(Logger(None, [MultiStepOutputFormat()]))`. When calling `learn`
    more than once, pass `reset_num_timesteps=False`, or the steps start again.
    """

    def __init__(self) -> None:
        self._writer = adapters_writer()

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0
    ) -> None:
        for key, value in key_values.items():
            if "tensorboard" in (key_excluded.get(key) or ()):
                continue
            # With several environments, an off-policy algorithm writes more than once at a step.
            self._writer._scope().allow_repeat(key, step)
            if isinstance(value, str):
                self._writer.add_text(key, value, step)
            elif isinstance(value, (numbers.Real, np.bool_)):
                self._writer.add_scalar(key, value, step)
            elif isinstance(value, Video):
                self._writer.add_video(key, value.frames, step, value.fps)
            elif isinstance(value, Figure):
                self._writer.add_figure(key, value.figure, step, value.close)
            elif isinstance(value, Image):
                self._writer.add_image(key, value.image, step, dataformats=value.dataformats)
            elif isinstance(value, HParam):
                record_hparams(value.hparam_dict)
            elif hasattr(value, "shape"):
                self._writer.add_histogram(key, value, step)

    def close(self) -> None:
        self._writer.close()
