"""A tiny GPT-2 learns to count. It saves nothing, so Ray's own callback would report nothing."""

from pathlib import Path

from ray import tune
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from ray_multistep_logger import MultiStepLoggerCallback
from ray_multistep_logger.integrations.transformers import MultiStepTransformersCallback


def train(config):
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=1)
    )
    rows = [list(range(start, start + 8)) for start in range(24)]
    data = [{"input_ids": row, "labels": row} for row in rows]
    arguments = TrainingArguments(
        output_dir="output",
        learning_rate=config["lr"],
        max_steps=20,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    callbacks = [MultiStepTransformersCallback()]
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks)
    return {"loss": trainer.train().training_loss}


if __name__ == "__main__":
    storage = str(Path("results").absolute())
    tune.run(
        train, config={"lr": 0.01}, storage_path=storage, callbacks=[MultiStepLoggerCallback()]
    )
