"""Code that knows only Python's `logging` gets curves, and its messages in the Text tab."""

import logging
from pathlib import Path

from ray import tune

from ray_multistep_logger import LogHandler, MultiStepLoggerCallback

logger = logging.getLogger("descent")


def descend(lr):
    logger.info("starting with lr=%s", lr)
    x = 1.0
    for step in range(50):
        x -= lr * 2 * x
        logger.info("step done", extra={"metrics": {"loss": x * x}, "step": step})
    return x * x


def trial(config):
    logger.setLevel(logging.INFO)
    logger.addHandler(LogHandler(text=True))
    return {"loss": descend(config["lr"])}


if __name__ == "__main__":
    storage = str(Path("results").absolute())
    tune.run(trial, config={"lr": 0.1}, storage_path=storage, callbacks=[MultiStepLoggerCallback()])
