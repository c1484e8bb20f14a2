"""Runs the quick files in examples/, and the README's example, and reads the curves back."""

import re
from pathlib import Path

import pytest

import readers
from readers import curves, steps

ROOT = Path(__file__).parents[2]


def test_every_example_has_a_test():
    source = "".join(file.read_text() for file in ROOT.glob("tests/*/test_*examples.py"))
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


def test_python_logging(example):
    _, [folder] = example("examples/python_logging.py")
    assert steps(curves(folder)["loss"]) == list(range(50))
    assert [text for _, text in readers.texts(folder, "logs")] == ["```\nstarting with lr=0.1\n```"]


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
