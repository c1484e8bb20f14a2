"""Every step in MLflow too, beside the event files. Needs `pip install mlflow`, for sqlite."""

from pathlib import Path

from ray import tune

from ray_multistep_logger import MultiStepLoggerCallback, log
from ray_multistep_logger.integrations.mlflow import MLflowTracker


def train(config):
    x = 1.0
    for step in range(1, 301):
        x -= config["lr"] * 2 * x
        log("loss", x * x, step)
        if step % 100 == 0:
            tune.report({"distance": abs(x)})


if __name__ == "__main__":
    tracker = MLflowTracker("sqlite:///mlflow.db", experiment_name="descent")
    tune.run(
        train,
        config={"lr": tune.grid_search([0.003, 0.01])},
        storage_path=str(Path("results").absolute()),
        callbacks=[MultiStepLoggerCallback(trackers=[tracker])],
    )
    print("See the curves with:\n  mlflow ui --backend-store-uri sqlite:///mlflow.db")
