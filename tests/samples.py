"""Makes a release's samples: `python tests/samples.py tests/data/<version>`, on that release.

Only what 0.1 offers is used, so that the same input can be given to any release.
"""

import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np


def log_a_bit_of_everything(folder):
    """Two blocks, the second of which goes back."""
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


def pickle_in_a_trial(folder):
    import ray
    from ray import tune

    from ray_multistep_logger import MultiStepLoggerCallback, SummaryWriter

    def train(config):
        writer = SummaryWriter("/tmp/multistep-sample/val")
        (folder / "writer_in_trial.pkl").write_bytes(pickle.dumps(writer))

    ray.init(address="local", num_cpus=1, include_dashboard=False)
    with tempfile.TemporaryDirectory() as storage:
        tune.run(train, storage_path=storage, callbacks=[MultiStepLoggerCallback()], verbose=0)


def main(folder):
    import os

    from offline import stay_on_loopback

    stay_on_loopback()
    os.chdir("/tmp")  # pickles hold absolute paths
    import ray_multistep_logger as logger
    from ray_multistep_logger.integrations.lightning import MultiStepLightningLogger

    log_a_bit_of_everything(folder / "everything")
    with mock.patch("socket.gethostname", lambda: "host"):
        stored = {
            "writer": logger.SummaryWriter("/tmp/multistep-sample/val"),
            "lightning_logger": MultiStepLightningLogger(),
            "callbacks": (
                logger.MultiStepLoggerCallback(hparams="all"),
                logger.MultiStepTrainCallback(reduce={"a": "sum"}),
            ),
        }
    for name, value in stored.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(value))
    pickle_in_a_trial(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
