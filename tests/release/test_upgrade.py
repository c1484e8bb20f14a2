"""Runs that release 0.1.0 started and checkpointed, resumed by today's code."""

import os
import subprocess
from pathlib import Path

import pytest

from helpers import line, our_warnings, run_script
from readers import assert_all_readers_show

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "82756ef"

SCRIPT = """
    import os, sys
    from pathlib import Path
    import ray, ray.train
    from ray import tune
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from helpers import checkpoint_at, step_in
    import ray_multistep_logger
    from ray_multistep_logger import MultiStepLoggerCallback, MultiStepTrainCallback, log

    here, library, attempt = Path.cwd(), sys.argv[1], int(sys.argv[2])
    ray.init(address="local", num_cpus=2, include_dashboard=False)

    def train(config=None):
        assert (here in Path(ray_multistep_logger.__file__).parents) == (attempt == 1)
        api = tune if library == "tune" else ray.train
        for step in range(step_in(api.get_checkpoint()) + 1, 41):
            log("loss", attempt, step)
            if step % 10 == 0:
                saved = checkpoint_at(here, step, api.Checkpoint) if step == 20 else None
                api.report({"score": attempt}, checkpoint=saved)
            if step == 35 and attempt == 1:
                raise RuntimeError("on purpose")

    where = {"name": "run", "storage_path": str(here)}
    if library == "train":
        config = ray.train.RunConfig(callbacks=[MultiStepTrainCallback()], **where)
        try:
            DataParallelTrainer(train, run_config=config).fit()
        except ray.train.TrainingFailedError:
            assert attempt == 1
    elif attempt == 1:
        config = tune.RunConfig(callbacks=[MultiStepLoggerCallback()], **where)
        assert tune.Tuner(train, run_config=config).fit().errors
    else:
        assert not tune.Tuner.restore(str(here / "run"), train, resume_errored=True).fit().errors
"""


@pytest.mark.parametrize(
    ("library", "folder"), [("tune", "train_*"), ("train", "tensorboard/rank_0")]
)
def test_a_run_of_the_first_release_resumes_with_whole_curves(tmp_path, library, folder):
    old = tmp_path / "old"
    old.mkdir()
    archive = ["git", "-C", ROOT, "archive", FIRST_RELEASE, "ray_multistep_logger"]
    subprocess.run(["tar", "-x", "-C", old], input=subprocess.check_output(archive), check=True)

    path = os.pathsep.join([str(old), os.environ["PYTHONPATH"]])
    run_script(tmp_path, SCRIPT, library, 1, env=os.environ | {"PYTHONPATH": path})
    assert our_warnings(run_script(tmp_path, SCRIPT, library, 2)) == []

    [events] = (tmp_path / "run").glob(folder)
    expected = {
        "loss": line(range(1, 41), lambda step: 1 if step <= 20 else 2),
        f"ray/{library}/score": [(1, 1), (2, 1), (3, 2), (4, 2)],
    }
    assert_all_readers_show(events, expected)
