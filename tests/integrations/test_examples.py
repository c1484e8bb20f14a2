"""Runs the quick files in examples/, and the README's example, and reads the curves back."""

import re
from pathlib import Path

import pytest

import readers
from ray_multistep_logger import read_scalars
from readers import curves, steps

ROOT = Path(__file__).parents[2]
RUN_IT = """
import os, ray.tune, ray_multistep_logger as logger
ray.tune.run(train, storage_path=os.getcwd(), callbacks=[logger.MultiStepLoggerCallback()])
"""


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


@pytest.mark.release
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


@pytest.mark.release
def test_python_logging(example):
    _, [folder] = example("examples/python_logging.py")
    assert steps(curves(folder)["loss"]) == list(range(50))
    assert [text for _, text in readers.texts(folder, "logs")] == ["```\nstarting with lr=0.1\n```"]


@pytest.mark.release
def test_beside_mlflow(example, tmp_path):
    import mlflow

    _, folders = example("examples/beside_mlflow.py")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("descent").experiment_id])
    tracked = [client.get_metric_history(run.info.run_id, "loss") for run in runs]
    assert sorted(sorted((m.step, m.value) for m in history) for history in tracked) == sorted(
        curves(folder)["loss"] for folder in folders
    )


@pytest.mark.release
def test_pbt_lineage(example):
    output, folders = example("examples/pbt_lineage.py")
    assert len(re.findall(r"^ +\d+ 0\.\d+$", output.partition("by iteration")[2], re.M)) == 10
    for folder in folders:  # one descent, whoever made each part of it
        loss = read_scalars(folder, keys="loss", lineage=True)
        assert list(loss["step"]) == list(range(100))
        assert loss["value"].is_monotonic_decreasing


@pytest.mark.release
@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Cross-validation", {f"fold {fold}": 20 for fold in range(5)}),
        ("Evaluation in tasks", {".": 50, "evaluation": 5}),
        ("Ray Data", {"preprocessing": 10}),
        ("XGBoost", {".": 20}),
        ("accelerate", {"demo": 20}),
    ],
)
def test_recipes(example, title, expected):
    def recipe(page):
        source = re.search(rf"## {title}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
        return f"{source}\n{RUN_IT}"

    _, folders = example("docs/recipes.md", recipe)
    frame = read_scalars(folders[0])
    assert frame[~frame["key"].str.startswith("ray/")].groupby("run").size().to_dict() == expected


def test_without_ray(example):
    check = "\nimport sys\nassert 'ray' not in sys.modules"
    _, [folder] = example("examples/without_ray.py", lambda source: source + check)
    assert steps(curves(folder)["loss"]) == list(range(50))
