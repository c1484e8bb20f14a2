"""A stand-in for the `SummaryWriter` of tensorboardX and of torch, which can be pickled."""

import os
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._batch import ROW
from .._events import hparams, summaries
from .._recording import checks
from .._recording.calls import record_item
from .._storage.location import absolute
from .._trouble import warn_once
from .target import Target, sub_run_name

_NOT_CARRIED = {
    "add_custom_scalars",
    "add_custom_scalars_marginchart",
    "add_custom_scalars_multilinechart",
    "add_embedding",
    "add_graph",
    "add_histogram_raw",
    "add_image_with_boxes",
    "add_mesh",
    "add_onnx_graph",
    "add_openvino_graph",
    "add_pr_curve_raw",
    "add_tensor",
    "export_scalars_to_json",
}


class SummaryWriter:
    """Has the usual methods, and may be made on the driver and captured by training code.

    In a Tune trial, a Train worker or a `log_to` block it logs as `log` does, and the last part of
    `log_dir`, if given, names a sub-run. Passed from there to a Ray task or actor, it logs to a
    sub-run for that process. Anywhere else it writes to `log_dir`.

    Tags are kept exactly, and a missing `global_step` is 0. Using it after `close` opens it again.
    What it cannot carry, such as graphs and embeddings, warns once. Arguments that tune the
    originals' queues, file names and float formats are accepted and have no effect.
    """

    __module__ = "ray_multistep_logger"

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        *,
        logdir: str | os.PathLike[str] | None = None,
        comet_config: Mapping[str, Any] | None = None,
    ) -> None:
        given = log_dir or logdir
        default = f"runs/{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        directory = absolute(given or default, "log_dir")
        self.log_dir = self.logdir = os.fspath(given or default)
        last_part = os.path.basename(directory.partition("?")[0].rstrip("/")) if given else ""
        self._target = Target(directory, sub_run_name(last_part)) if write_to_disk else None
        if purge_step is not None:
            _warn_not_carried("purge_step", " Restarts are resolved key by key without it.")
        if comet_config and not comet_config.get("disabled"):
            _warn_not_carried("comet_config")

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in _NOT_CARRIED:
            raise AttributeError(f"'SummaryWriter' object has no attribute {name!r}")
        return lambda *args, **kwargs: _warn_not_carried(name)

    def get_logdir(self) -> str:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        display_name: Any = "",
        summary_description: Any = "",
        *,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        key = checks.to_key(tag)
        self._add_scalars(
            {"": {key: checks.to_value(key, scalar_value)}}, key, global_step, walltime
        )

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Draw several lines in one chart, each from a sub-run `main_tag/name`."""
        key = checks.to_key(main_tag)
        values = checks.to_scalars(tag_scalar_dict)
        runs = {sub_run_name(key, name): {key: value} for name, value in values.items()}
        self._add_scalars(runs, key, global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        edges = None if isinstance(bins, str) and bins == "tensorflow" else bins
        self._add_array(
            tag, "histogram", values, global_step, walltime, summaries.histogram, edges, max_bins
        )

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        self._add_array(
            tag, "image", img_tensor, global_step, walltime, summaries.image, dataformats
        )

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        if isinstance(img_tensor, list) and len(dataformats) == 3:
            dataformats = "N" + dataformats
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        if (pixels := summaries.render(checks.to_key(tag), figure, close=close)) is not None:
            self.add_image(tag, pixels, global_step, walltime, "NCHW"[-pixels.ndim :])

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Show Markdown, under `tag/text_summary` as the originals do."""
        key = checks.to_key(checks.to_key(tag) + "/text_summary")
        text = checks.to_text(tag, text_string)
        self._add_item(
            key,
            "text",
            text,
            global_step,
            walltime,
            lambda: summaries.text(key, text, markdown=True),
        )

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        self._add_array(
            tag, "audio", snd_tensor, global_step, walltime, summaries.audio, sample_rate
        )

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        self._add_array(
            tag, "image", vid_tensor, global_step, walltime, summaries.video, fps, dataformats
        )

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        scores = checks.to_array(tag, predictions, "predictions").astype(np.float64)
        weights = None if weights is None else checks.to_array(tag, weights, "weights")
        options = (scores, num_thresholds, weights)
        self._add_array(
            tag, "PR curve", labels, global_step, walltime, summaries.pr_curve, *options
        )

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: Any = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """Add a row to the HParams tab, as a sub-run named by `run_name` or else by the time."""
        if isinstance(hparam_domain_discrete, str):  # tensorboardX's order: name, global_step
            name = hparam_domain_discrete
        if not isinstance(run_name, str | None):
            run_name, global_step = None, run_name
        if not isinstance(hparam_dict, Mapping):
            raise TypeError(f"hparam_dict must be a mapping, got {checks.describe(hparam_dict)}")
        row = sub_run_name(name or run_name or str(time.time()))
        self._add_scalars({row: checks.to_scalars(metric_dict)}, "hparams", global_step, None)
        start, end = hparams.start(hparams.flatten(hparam_dict)), hparams.end(failed=False)
        self._add_item(hparams.START, ROW, dict(hparam_dict), 0, None, lambda: start, row)
        self._add_item(hparams.END, ROW, None, 0, None, lambda: end, row)

    def flush(self) -> None:
        if self._target:
            self._target.flush()

    def close(self) -> None:
        if self._target:
            self._target.close()

    def _add_scalars(
        self, runs: dict[str, dict[str, float]], key: str, step: Any, walltime: float | None
    ) -> None:
        step, now = _when(key, step, walltime)
        if self._target:
            scope = self._target.find()
            for folder, values in runs.items():
                scope.child(folder).scalars(values, step, now)

    def _add_array(
        self,
        tag: str,
        kind: str,
        value: Any,
        step: Any,
        walltime: float | None,
        encode: Callable[..., bytes | None],
        *options: Any,
    ) -> None:
        key = checks.to_key(tag)
        array = checks.to_array(key, value)
        self._add_item(key, kind, array, step, walltime, lambda: encode(key, array, *options))

    def _add_item(
        self,
        key: str,
        kind: str,
        value: Any,
        step: Any,
        walltime: float | None,
        encode: Callable[[], bytes | None],
        folder: str = "",
    ) -> None:
        step, now = _when(key, step, walltime)
        if self._target:
            scope = self._target.find().child(folder)
            record_item(key, kind, value, step, encode, scope=scope, now=now)


def _when(key: str, step: Any, walltime: float | None) -> tuple[int, float]:
    now = time.time() if walltime is None else checks.to_wall_time(key, walltime)
    return 0 if step is None else checks.to_step(key, step), now


def _warn_not_carried(what: str, advice: str = "") -> None:
    warn_once(what, f"SummaryWriter does not support {what}, and ignores it.{advice}")
