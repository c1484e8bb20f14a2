"""Runs every file in examples/, and the README's example, and reads the curves back."""

import re
from pathlib import Path

import numpy as np
import pytest
import ray

import readers
from helpers import run_script
from readers import curves

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(cluster, tmp_path, monkeypatch):
    """Runs an example on the shared cluster. Gives its output and the folders with events."""
    monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)

    def run(name, edit=lambda source: source):
        output = run_script(tmp_path, edit((ROOT / name).read_text()))
        assert "ray_multistep_logger:" not in output  # no warning of ours
        assert not list(tmp_path.rglob("error.txt")), output  # `Tuner.fit` does not raise
        return output, sorted({file.parent for file in tmp_path.rglob("*tfevents*")})

    return run


def steps(curve):
    return [step for step, _ in curve]


def test_every_example_has_a_test_here():
    source = Path(__file__).read_text()
    assert [f.name for f in (ROOT / "examples").glob("*.py") if f'/{f.name}"' not in source] == []


def test_readme(example):
    def first_block(readme):
        return re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]

    output, _ = example("README.md", first_block)
    [folder] = Path.home().glob("ray_results/Model_*/Model_*")
    assert steps(curves(folder)["train/loss"]) == list(range(5000))
    assert steps(curves(folder)["val/accuracy"]) == list(range(1, 11))
    [printed] = re.findall(r"tensorboard --logdir (\S+)`", output)  # Ray's own advice
    assert curves(Path(printed, folder.name)) == curves(folder)


def test_quickstart(example):
    output, folders = example("examples/quickstart.py")
    assert f"tensorboard --logdir {folders[0].parent}\n" in output
    assert [readers.hparams(folder) for folder in folders] == [
        {"lr": lr} for lr in (0.02, 0.06, 0.2)
    ]
    for folder in folders:
        shown = curves(folder)
        assert {key: steps(curve) for key, curve in shown.items()} == {
            "batch/loss": list(range(1, 2001)),
            "evaluation/loss": list(range(1, 101)),
            "epoch/accuracy": list(range(1, 21)),
        }
        assert shown["epoch/accuracy"][-1][1] > 0.7


def test_torch_trainer(example):
    _, folders = example("examples/train_torch.py")
    assert [folder.name for folder in folders] == ["all_ranks", "rank_0", "rank_1"]
    both, first, second = (np.array(curves(folder)["train/loss"]) for folder in folders)
    assert list(first[:, 0]) == list(range(150))
    assert first[-1, 1] < first[0, 1] / 100
    assert not np.array_equal(first, second)
    np.testing.assert_allclose(both, (first + second) / 2, rtol=1e-6)
    assert steps(curves(folders[2], results=True)["ray/train/loss"]) == [1, 2, 3]
    assert steps(readers.values(folders[2], "weights")) == [0, 1, 2]


def test_python_logging(example):
    _, [folder] = example("examples/python_logging.py")
    assert steps(curves(folder)["loss"]) == list(range(50))
    assert [text for _, text in readers.texts(folder, "logs")] == ["```\nstarting with lr=0.1\n```"]


def test_lightning_beside_tunes_callback(example):
    _, [folder] = example("examples/lightning_tune.py")
    shown = curves(folder, results=True)
    assert steps(shown["loss_step"]) == steps(shown["epoch"]) == list(range(30))
    assert steps(shown["loss_epoch"]) == steps(shown["val_loss"]) == [9, 19, 29]
    assert [v for _, v in shown["ray/tune/val_loss"]] == [v for _, v in shown["val_loss"]]
    assert steps(readers.values(folder, "weights")) == [0, 1, 2]
    assert len(readers.values(folder, "_hparams_/session_start_info")) == 1


def test_transformers(example):
    _, [folder] = example("examples/transformers_tune.py")
    shown = curves(folder)
    assert steps(shown["train/loss"]) == list(range(1, 21))
    assert steps(shown["eval/loss"]) == [10, 20]
    assert shown["train/loss"][-1][1] < shown["train/loss"][0][1]


def test_sb3(example):
    _, [folder] = example("examples/sb3_tune.py")
    assert steps(curves(folder)["rollout/ep_rew_mean"]) == [128, 256, 384, 512]


def test_rllib(example):
    _, [folder] = example("examples/rllib_ppo.py")
    shown = curves(folder, results=True)
    assert steps(shown["ray/tune/env_runners/episode_return_mean"]) == [256, 512, 768]
    assert shown["episode/return"] == shown["episode/length"]  # CartPole pays 1 for each step
    assert len(shown["episode/return"]) == sum(
        n for _, n in shown["ray/tune/env_runners/num_episodes"]
    )
    ends = np.cumsum([length for _, length in shown["episode/length"]])
    assert steps(shown["episode/length"]) == list(ends)


@pytest.mark.parametrize(
    "order", ["[mlflow, MultiStepLoggerCallback()]", "[MultiStepLoggerCallback(), mlflow]"]
)
def test_beside_mlflow(example, tmp_path, order):
    _, [folder] = example(
        "examples/beside_mlflow.py", lambda s: re.sub(r"callbacks = .*", f"callbacks = {order}", s)
    )
    assert steps(curves(folder)["loss"]) == list(range(1, 31))
    [metrics] = tmp_path.glob("results/mlruns/*/*/metrics")
    assert len((metrics / "distance").read_text().splitlines()) == 3
    rays_own = {"done", "pid", "timestamp", "training_iteration", "iterations_since_restore"}
    tracked = {file.name for file in metrics.iterdir() if not file.name.startswith("time_")}
    assert tracked - rays_own <= {"distance", "config", "trial_id"}
    assert not any(b"loss" in f.read_bytes() for f in metrics.parent.rglob("*") if f.is_file())


def test_without_ray(example):
    check = "\nimport sys\nassert 'ray' not in sys.modules"
    _, [folder] = example("examples/without_ray.py", lambda source: source + check)
    assert steps(curves(folder)["loss"]) == list(range(50))
