"""The package as a user gets it: installed in a new environment, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from helpers import pip
from readers import curves

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_quickstart_and_shows_it(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(tmp_path)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip(sys.executable, "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
        [requirement] = tmp_path.glob("dist/*.whl")
        assert "ray_multistep_logger/py.typed" in zipfile.ZipFile(requirement).namelist()

    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    pip("env/bin/python", "install", requirement)
    shutil.copy(ROOT / "examples/quickstart.py", tmp_path)
    subprocess.run([tmp_path / "env/bin/python", "quickstart.py"], check=True)

    assert not list(tmp_path.glob("results/*/*/error.txt"))  # `Tuner.fit` does not raise
    trials = list(tmp_path.glob("results/*/lr=*"))
    assert [len(curves(trial)["batch/loss"]) for trial in trials] == [2000] * 3
    shown = subprocess.check_output(["env/bin/multistep", "show", "results"], text=True)
    assert shown.startswith("3 runs: 3 finished")
    shutil.rmtree("env")
