"""Tune a small numpy network, and plot it on three timescales: batch, evaluation and epoch."""

import shlex
from pathlib import Path

import numpy as np
from ray import tune

from ray_multistep_logger import MultiStepLoggerCallback, log

BATCH_SIZE, BATCHES_PER_EPOCH, EVALUATE_EVERY = 32, 100, 20


def spirals(rng, size):
    """Three noisy arms, to be told apart."""
    labels, radius = rng.integers(3, size=size), rng.uniform(0.1, 1, size)
    angle = 2 * np.pi * labels / 3 + 5 * radius + rng.normal(0, 0.4, size)
    return 3 * np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


class Classifier(tune.Trainable):
    def setup(self, config):
        self.rng = np.random.default_rng(0)
        self.validation = spirals(self.rng, 1000)
        self.w1, self.b1 = self.rng.normal(0, 0.5, (2, 64)), self.rng.normal(0, 0.5, 64)
        self.w2 = self.rng.normal(0, 0.1, (64, 3))

    def forward(self, x, labels):
        hidden = np.maximum(x @ self.w1 + self.b1, 0)
        logits = hidden @ self.w2
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        p = odds / odds.sum(axis=1, keepdims=True)
        return hidden, p, -np.log(p[np.arange(len(x)), labels] + 1e-12).mean()

    def learn(self, x, labels):
        hidden, p, loss = self.forward(x, labels)
        d_logits = (p - np.eye(3)[labels]) * self.config["lr"] / len(x)
        d_hidden = d_logits @ self.w2.T * (hidden > 0)
        self.w2 -= hidden.T @ d_logits
        self.w1 -= x.T @ d_hidden
        self.b1 -= d_hidden.sum(axis=0)
        return loss

    def step(self):
        first = self.iteration * BATCHES_PER_EPOCH + 1
        for batch in range(first, first + BATCHES_PER_EPOCH):
            log("batch/loss", self.learn(*spirals(self.rng, BATCH_SIZE)), batch)
            if batch % EVALUATE_EVERY == 0:
                log("evaluation/loss", self.forward(*self.validation)[2], batch // EVALUATE_EVERY)

        _, p, _ = self.forward(*self.validation)
        accuracy = (p.argmax(axis=1) == self.validation[1]).mean()
        log("epoch/accuracy", accuracy, self.iteration + 1)
        return {"accuracy": accuracy}


if __name__ == "__main__":
    results = tune.Tuner(
        Classifier,
        param_space={"lr": tune.grid_search([0.02, 0.06, 0.2])},
        tune_config=tune.TuneConfig(trial_dirname_creator=lambda t: f"lr={t.config['lr']}"),
        run_config=tune.RunConfig(
            storage_path=str(Path("results").absolute()),
            stop={"training_iteration": 20},
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),  # nothing to save
            callbacks=[MultiStepLoggerCallback()],
        ),
    ).fit()
    if results.errors:
        raise results.errors[0]
    folder = shlex.quote(results.experiment_path)
    print("\nTo see the curves, run this and open http://localhost:6006/#multistep")
    print(f"  tensorboard --logdir {folder}")
    print(f"To rank the trials in this terminal:\n  multistep show {folder} --max epoch/accuracy")
