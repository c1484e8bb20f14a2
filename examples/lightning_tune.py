"""A LightningModule's `self.log`, at Lightning's own steps, beside Ray's callback."""

from pathlib import Path

import lightning.pytorch as pl
import torch
from ray import tune
from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback
from torch.utils.data import DataLoader

from ray_multistep_logger import MultiStepLoggerCallback
from ray_multistep_logger.integrations.lightning import MultiStepLightningLogger


class Model(pl.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.linear = torch.nn.Linear(4, 1)

    def loss(self, x):
        return torch.nn.functional.mse_loss(self.linear(x), x.sum(dim=1, keepdim=True))

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def on_train_epoch_end(self):
        self.logger.experiment.add_histogram("weights", self.linear.weight, self.current_epoch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


def train(config):
    trainer = pl.Trainer(
        max_epochs=3,
        logger=MultiStepLightningLogger(),
        log_every_n_steps=1,
        callbacks=[TuneReportCheckpointCallback(["val_loss"])],
        enable_progress_bar=False,
    )
    data = DataLoader(torch.randn(160, 4), batch_size=16)
    trainer.fit(Model(config["lr"]), data, data)


if __name__ == "__main__":
    storage = str(Path("results").absolute())
    tune.run(train, config={"lr": 0.1}, storage_path=storage, callbacks=[MultiStepLoggerCallback()])
