"""RLlib's usual charts, and a point for every episode."""

from pathlib import Path

from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from ray_multistep_logger import MultiStepLoggerCallback
from ray_multistep_logger.integrations.rllib import MultiStepRLlibCallback

if __name__ == "__main__":
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=256, num_epochs=2)
        .callbacks(MultiStepRLlibCallback)
    )
    tune.run(
        "PPO",
        config=config,
        stop={"training_iteration": 3},
        storage_path=str(Path("results").absolute()),
        callbacks=[MultiStepLoggerCallback(result_step_key="num_env_steps_sampled_lifetime")],
    )
