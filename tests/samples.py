"""Makes a release's samples: `python tests/samples.py tests/data/<version>`, on that release."""

import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np


def log_a_bit_of_everything(folder):
    """Two blocks, the second of which goes back. Every release takes these calls."""
    import ray_multistep_logger as logger

    for first in (0, 150):
        with logger.log_to(folder):
            writer = logger.SummaryWriter("logs/val")
            for step in range(first, first + 200):
                logger.log("loss", step / 4, step)
            logger.log_dict({"a b": 1, "nested": {"x": 2}}, first)
            logger.log_series("series", np.arange(3), [-1, first, 2**40])
            logger.log_histogram("histogram", np.arange(5), first)
            logger.log_text("text", "__init__", first)
            writer.add_scalar("loss", 3, first)
            writer.add_scalars("lines", {"x": 4, "y": 5}, first)
            writer.add_text("note", "**bold**", first)


def leave_marks(folder):
    """A PBT exploit, and a Train run that dies after its checkpoint."""
    import pytest

    from in_memory import Model, Network, Train, Tune
    from ray_multistep_logger import log, log_series, log_text, set_step

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as scratch:
        run = Tune(Network(patch), scratch, trials=2)
        donor, winner = run.trials
        for trial, losses in (donor, [1, 2]), (winner, [-1]):
            run.start(Model, trial)
            log_series("loss", losses)
            run.step()
            run.save()
            run.pause()
        run.exploit(winner, donor)
        run.start(Model, winner)
        log("loss", 3)
        run.step()
        run.end()
        shutil.copytree(
            run.folder.parent,
            folder / "pbt",
            ignore=lambda _, names: [
                name for name in names if name.startswith(("checkpoint", "."))
            ],
        )

        run = Train(Path(scratch, "train"))
        run.start()
        for _ in run.each_rank():
            log_series("counted", [0, 1])
            log_text("text", "first")
            set_step(7)
            run.report({"score": 1}, checkpoint="saved")
            log("counted", -1)
        run.end("failed")
        shutil.copytree(Path(scratch, "train"), folder / "train")


def leave_notes(folder):
    """A failed run with an alert and system metrics, of which a tracker has had a part."""
    import contextlib

    from helpers import wait_for
    from memory_tracker import Memory
    from ray_multistep_logger import flush, log, log_series, log_to, read_scalars
    from ray_multistep_logger.alerts import NotFinite

    options = {"alerts": [NotFinite()], "trackers": [Memory()], "system_metrics": True}
    with contextlib.suppress(KeyError), log_to(folder, **options):
        log_series("loss", [1, 2])
        log("loss", float("nan"))
        wait_for(lambda: flush() or read_scalars(folder)["key"].eq("system/memory_mb").any())
        raise KeyError


def pickle_in_a_trial(folder):
    import ray
    from ray import tune

    from ray_multistep_logger import MultiStepLoggerCallback, SummaryWriter, aggregate, sub_run

    def train(config):
        writer = SummaryWriter("/tmp/multistep-sample/val")
        (folder / "writer_in_trial.pkl").write_bytes(pickle.dumps(writer))
        aggregate("a", "sum")
        (folder / "sub_run.pkl").write_bytes(pickle.dumps(sub_run("fold")))

    ray.init(address="local", num_cpus=1, include_dashboard=False)
    with tempfile.TemporaryDirectory() as storage:
        tune.run(train, storage_path=storage, callbacks=[MultiStepLoggerCallback()], verbose=0)


def main(folder):
    import os

    from offline import stay_on_loopback

    stay_on_loopback()
    os.chdir("/tmp")  # pickles hold absolute paths
    import ray_multistep_logger as logger
    from ray_multistep_logger.alerts import NotFinite, OutOfRange, Stalled
    from ray_multistep_logger.integrations.lightning import MultiStepLightningLogger
    from ray_multistep_logger.integrations.mlflow import MLflowTracker
    from ray_multistep_logger.integrations.wandb import WandbTracker

    log_a_bit_of_everything(folder / "everything")
    leave_marks(folder)
    leave_notes(folder / "noted")
    rules = [NotFinite("a", action="fail"), OutOfRange("b", high=1, points=2), Stalled(5, first=9)]
    watched = {"alerts": rules, "on_alert": print, "system_metrics": 3}
    with mock.patch("socket.gethostname", lambda: "host"):
        trackers = [MLflowTracker("http://127.0.0.1:5000", "sample"), WandbTracker("sample")]
        stored = {
            "writer": logger.SummaryWriter("/tmp/multistep-sample/val"),
            "lightning_logger": MultiStepLightningLogger(),
            "callbacks": (
                logger.MultiStepLoggerCallback(hparams="all"),
                logger.MultiStepTrainCallback(reduce={"a": "sum"}),
            ),
            "with_trackers": logger.MultiStepLoggerCallback(trackers=trackers),
            "with_alerts": (
                logger.MultiStepLoggerCallback(**watched),
                logger.MultiStepTrainCallback(**watched),
            ),
        }
    for name, value in stored.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(value))
    pickle_in_a_trial(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
