"""Runs whose driver or node is interrupted, each in a process and cluster of its own."""

import contextlib
import signal

import psutil

import readers
from helpers import line, run_script, start_script, wait_for
from readers import assert_all_readers_show, curves

RESUMABLE = """
    import sys, time
    from pathlib import Path
    import ray
    from ray import tune
    from ray_multistep_logger import MultiStepLoggerCallback, log

    here, attempt = Path.cwd(), int(sys.argv[1])

    class Model(tune.Trainable):
        def setup(self, config):
            log("loss", 0, -1)

        def step(self):
            for batch in range(self.iteration * 10, self.iteration * 10 + 10):
                log("loss", attempt, batch)
            if attempt == 1 and self.iteration == 6:
                (here / "waiting").touch()
                while not (here / "go on").exists():
                    time.sleep(0.02)
            return {"score": attempt}

        def save_checkpoint(self, directory):
            return {"saved": True}

        def load_checkpoint(self, state):
            pass

    ray.init(address="local", num_cpus=1, include_dashboard=False)
    if attempt == 1:
        config = tune.RunConfig(
            name="run",
            storage_path=str(here),
            stop={"training_iteration": 8},
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=4),
            callbacks=[MultiStepLoggerCallback(live_interval=float(sys.argv[2]))],
        )
        tune.Tuner(Model, run_config=config).fit()
    else:
        assert not tune.Tuner.restore(str(here / "run"), Model).fit().errors
"""


@contextlib.contextmanager
def first_attempt(tmp_path, live_interval):
    """Yields the driver and the trial's folder, when the trial is in its seventh step."""
    with start_script(tmp_path, RESUMABLE, 1, live_interval) as driver:
        family = []
        try:
            wait_for((tmp_path / "waiting").exists, timeout=120)
            family = psutil.Process(driver.pid).children(recursive=True)
            yield driver, next(tmp_path.glob("run/Model_*"))
        finally:
            driver.kill()
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def test_restore_in_a_new_cluster_after_kill_9(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_GLOBAL_CHECKPOINT_S", "1")
    with first_attempt(tmp_path, live_interval=0.5) as (driver, folder):

        def synced():
            """Freeze the driver to look, so that it is not killed with a file half copied."""
            driver.send_signal(signal.SIGSTOP)
            files = [file for file in (tmp_path / "run").rglob("[!.]*") if file.is_file()]
            if all(file.stat().st_size for file in files) and curves(folder).get("loss", [])[70:]:
                return True
            driver.send_signal(signal.SIGCONT)
            return False

        wait_for(lambda: curves(folder).get("loss", [])[70:] and synced())
    [old_file] = readers.event_files(folder)
    old_bytes = old_file.read_bytes()

    run_script(tmp_path, RESUMABLE, 2)
    assert_all_readers_show(
        folder,
        {
            "loss": [(-1, 0), *line(range(80), lambda batch: 1 if batch < 40 else 2)],
            "ray/tune/score": line(range(1, 9), lambda epoch: 1 if epoch <= 4 else 2),
        },
    )
    assert readers.event_files(folder)[0].read_bytes() == old_bytes
    assert readers.statuses(folder) == ["success"]


def test_ctrl_c_loses_nothing_and_gives_no_final_status(tmp_path):
    with first_attempt(tmp_path, live_interval=1000) as (driver, folder):
        driver.send_signal(signal.SIGINT)
        # Ray's last sync. The step then ends with nobody to take its result.
        wait_for(lambda: len(curves(folder).get("loss", [])) == 61)
        (tmp_path / "go on").touch()
        assert driver.wait(60) == 0
    assert curves(folder)["loss"] == [(-1, 0), *line(range(70), lambda _: 1)]
    assert readers.statuses(folder) == []


def test_a_trial_whose_node_is_killed_goes_on_on_another(tmp_path):
    source = """
        import time
        from pathlib import Path
        import ray
        from ray import tune
        from ray.cluster_utils import Cluster
        from helpers import checkpoint_at, first_time, step_in
        from ray_multistep_logger import MultiStepLoggerCallback, flush, log

        here = Path.cwd()
        cluster = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False}
        )
        ray.init(address=cluster.address)  # first, or the driver may join the node to be killed
        node = cluster.add_node(num_cpus=1)

        def train(config):
            attempt = 1 if first_time(here / "attempt") else 2
            for step in range(step_in(tune.get_checkpoint()) + 1, 21):
                log("a", attempt, step)
                if step == 10:
                    tune.report({"score": 1}, checkpoint=checkpoint_at(here, step, tune.Checkpoint))
                if step == 15 and attempt == 1:
                    flush()
                    (here / "kill the node").touch()
                    time.sleep(600)

        class Killer(tune.Callback):
            def on_step_end(self, **info):
                if (here / "kill the node").exists() and first_time(here / "killed"):
                    cluster.remove_node(node, allow_graceful=False)
                    cluster.add_node(num_cpus=1)

        try:
            callbacks = [MultiStepLoggerCallback(), Killer()]
            tune.run(train, name="run", storage_path=str(here), max_failures=1, callbacks=callbacks)
        finally:
            ray.shutdown()
            cluster.shutdown()
    """
    run_script(tmp_path, source)
    [folder] = tmp_path.glob("run/train_*")
    assert_all_readers_show(folder, {"a": line(range(1, 21), lambda step: 1 if step <= 10 else 2)})
    assert len(readers.values(folder, "a")) == 25
