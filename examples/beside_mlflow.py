"""MLflow tracks the results, while TensorBoard has every step too. The order does not matter."""

import os
from pathlib import Path

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback

from ray_multistep_logger import MultiStepLoggerCallback, log


def train(config):
    x = 1.0
    for step in range(1, 31):
        x -= config["lr"] * 2 * x
        log("loss", x * x, step)
        if step % 10 == 0:
            tune.report({"distance": abs(x)})


if __name__ == "__main__":
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # a folder, so that no database is needed
    results = Path("results").absolute()
    mlflow = MLflowLoggerCallback((results / "mlruns").as_uri(), experiment_name="descent")
    callbacks = [mlflow, MultiStepLoggerCallback()]
    tune.run(train, config={"lr": 0.1}, storage_path=str(results), callbacks=callbacks)
