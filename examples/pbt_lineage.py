"""Population based training: the history and the schedule of the weights that won."""

from pathlib import Path

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

from ray_multistep_logger import MultiStepLoggerCallback, log, read_scalars


class Descent(tune.Trainable):
    x = 1.0

    def step(self):
        for _ in range(10):
            self.x -= self.config["lr"] * 2 * self.x
            log("loss", self.x**2)  # the step counts itself, and follows the checkpoint
        return {"distance": abs(self.x)}

    def save_checkpoint(self, directory):
        return {"x": self.x}

    def load_checkpoint(self, state):
        self.x = state["x"]

    def reset_config(self, config):
        self.x = 1.0  # or a new trial in a reused actor would start from another's weights
        return True


if __name__ == "__main__":
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"lr": tune.loguniform(0.001, 0.03)},
        synch=True,
    )
    results = tune.Tuner(
        Descent,
        param_space={"lr": tune.grid_search([0.001, 0.003, 0.01])},
        tune_config=tune.TuneConfig(
            metric="distance", mode="min", scheduler=scheduler, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path("results").absolute()),
            stop={"training_iteration": 10},
            callbacks=[MultiStepLoggerCallback()],
            verbose=0,
        ),
    ).fit()

    winner = read_scalars(results.get_best_result(), lineage=True)
    loss = winner[winner["key"] == "loss"]
    print("Who trained the winner's weights, from which step on:")
    turns = loss[loss["logged_by"] != loss["logged_by"].shift()]
    print(turns[["logged_by", "step"]].to_string(index=False))
    print("Its learning rate, by iteration:")
    print(winner[winner["key"] == "ray/tune/config/lr"][["step", "value"]].to_string(index=False))
