"""Stable-Baselines3's charts, against its own count of environment steps."""

from pathlib import Path

from ray import tune
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from ray_multistep_logger import MultiStepLoggerCallback
from ray_multistep_logger.integrations.sb3 import MultiStepOutputFormat


def train(config):
    model = PPO("MlpPolicy", "CartPole-v1", learning_rate=config["lr"], n_steps=128, seed=0)
    model.set_logger(Logger(None, [MultiStepOutputFormat()]))
    for _ in range(2):
        model.learn(256, reset_num_timesteps=False)
        tune.report({"last_return": model.ep_info_buffer[-1]["r"]})


if __name__ == "__main__":
    storage = str(Path("results").absolute())
    tune.run(
        train, config={"lr": 1e-3}, storage_path=storage, callbacks=[MultiStepLoggerCallback()]
    )
