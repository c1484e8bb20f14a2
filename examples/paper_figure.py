"""Three learning rates with three seeds each, and the figure that a paper needs of them."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from ray import tune

from ray_multistep_logger import MultiStepLoggerCallback, log, plot_scalars
from ray_multistep_logger.alerts import OutOfRange


def train(config):
    """Least squares by SGD. One trial meets a corrupt batch, and diverges."""
    rng, weights = np.random.default_rng(config["seed"]), np.ones(20)
    for step in range(2000):
        x = rng.normal(size=(16, 20))
        if (config["lr"], config["seed"]) == (0.03, 2) and step >= 1200:
            x *= 6
        errors = x @ weights - rng.normal(0, 0.5, 16)
        weights -= config["lr"] * x.T @ errors / 16
        log("train/loss", np.mean(errors**2), step)
        if step % 50 == 0:
            log("val/loss", weights @ weights + 0.25, step)
        if weights @ weights > 1e12:
            raise FloatingPointError("the weights have diverged")
    tune.report({"distance": weights @ weights})


def draw(results):
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
    shared = {"group_by": "lr", "log_scale": True, "raw": False, "ignore_outliers": True}
    plot_scalars(results, "train/loss", ax=left, smoothing=0.95, **shared)
    plot_scalars(results, "val/loss", ax=right, band="range", **shared)
    left.get_legend().remove()
    figure.savefig("figure.pdf")


if __name__ == "__main__":
    callback = MultiStepLoggerCallback(alerts=[OutOfRange("train/loss", high=1000, points=10)])
    space = {"lr": tune.grid_search([0.002, 0.008, 0.03]), "seed": tune.grid_search([0, 1, 2])}
    storage = str(Path("results").absolute())
    run_config = tune.RunConfig("sweep", storage, callbacks=[callback], verbose=0)
    draw(tune.Tuner(train, param_space=space, run_config=run_config).fit())
