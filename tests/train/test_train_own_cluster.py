"""Train runs that need a process of their own."""

import signal

import pytest

from helpers import run_script, start_script, wait_for
from readers import curves


@pytest.mark.release
def test_train_v1_is_told_what_to_use(tmp_path, monkeypatch):
    source = """
        from pathlib import Path
        import ray, ray.train
        from ray.train.data_parallel_trainer import DataParallelTrainer
        from helpers import save_warnings
        from ray_multistep_logger import MultiStepLoggerCallback, MultiStepTrainCallback, log

        here = Path.cwd()
        ray.init(address="local", num_cpus=2, include_dashboard=False)

        def loop():
            save_warnings(here / "warnings")
            log("a", 0, 0)

        def fit(callback):
            DataParallelTrainer(
                loop,
                scaling_config=ray.train.ScalingConfig(num_workers=1),
                run_config=ray.train.RunConfig(storage_path=str(here), callbacks=[callback]),
            ).fit()

        fit(MultiStepLoggerCallback())
        try:
            fit(MultiStepTrainCallback())
        except ValueError as error:
            (here / "error").write_text(str(error))
    """
    monkeypatch.setenv("RAY_TRAIN_V2_ENABLED", "0")
    run_script(tmp_path, source)
    assert "RAY_TRAIN_V2_ENABLED=1" in (tmp_path / "warnings").read_text()
    assert "RAY_TRAIN_V2_ENABLED=1" in (tmp_path / "error").read_text()


@pytest.mark.release
def test_local_mode_says_what_is_wrong(tmp_path):
    pytest.importorskip("ray.train.v2._internal.execution.local_mode")  # Ray 2.61 has none
    source = """
        import ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
        from ray_multistep_logger import MultiStepTrainCallback, log

        DataParallelTrainer(
            lambda: log("a", 0, 0),
            scaling_config=ray.train.ScalingConfig(num_workers=0),
            run_config=ray.train.RunConfig(callbacks=[MultiStepTrainCallback()]),
        ).fit()
    """
    assert "local mode (num_workers=0) calls no callback" in run_script(tmp_path, source)


@pytest.mark.release
def test_ctrl_c_loses_nothing(tmp_path):
    source = """
        import time
        from pathlib import Path
        import ray, ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
        from ray_multistep_logger import MultiStepTrainCallback, log

        here = Path.cwd()
        ray.init(address="local", num_cpus=1, include_dashboard=False)

        def loop():
            log("a", 1, 1)
            (here / "logged").touch()
            time.sleep(600)

        callbacks = [MultiStepTrainCallback(live_interval=None)]
        config = ray.train.RunConfig(name="run", storage_path=str(here), callbacks=callbacks)
        DataParallelTrainer(loop, run_config=config).fit()
    """
    with start_script(tmp_path, source) as driver:
        try:
            wait_for((tmp_path / "logged").exists, timeout=120)
            driver.send_signal(signal.SIGINT)
            driver.wait(60)
        finally:
            driver.kill()
    assert curves(tmp_path / "run/tensorboard/rank_0") == {"a": [(1, 1)]}
