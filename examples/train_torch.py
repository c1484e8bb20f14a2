"""Two Ray Train workers fit a line. Each rank gets a run, and `all_ranks` has their mean."""

from pathlib import Path

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, prepare_model

from ray_multistep_logger import MultiStepTrainCallback, SummaryWriter, log

writer = SummaryWriter()  # made on the driver, and captured by the function below


def train():
    torch.manual_seed(ray.train.get_context().get_world_rank())
    model = prepare_model(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for epoch in range(3):
        for batch in range(epoch * 50, (epoch + 1) * 50):
            x = torch.randn(16, 8)
            loss = torch.nn.functional.mse_loss(model(x), x.sum(dim=1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            log("train/loss", loss, batch)
        writer.add_histogram("weights", next(model.parameters()), epoch)
        ray.train.report({"loss": loss.item()})


if __name__ == "__main__":
    result = TorchTrainer(
        train,
        torch_config=TorchConfig(backend="gloo"),
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(
            storage_path=str(Path("results").absolute()),
            callbacks=[MultiStepTrainCallback(reduce={"train/loss": "mean"})],
        ),
    ).fit()
    print(f"tensorboard --logdir {result.path}/tensorboard")
