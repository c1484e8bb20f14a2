"""`log_to` with a config, checkpoints and a rule that fails, and no Ray."""

import argparse
import math
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import readers
from helpers import line
from in_memory import Model, Tune
from memory_tracker import Memory
from ray_multistep_logger import (
    log,
    log_series,
    log_to,
    mark_checkpoint,
    read_scalars,
    set_step,
    sub_run,
    summarize,
)
from ray_multistep_logger.alerts import NotFinite, RunFailed, Stalled
from readers import assert_all_readers_show, curves


@dataclass
class Config:
    opt: dict
    api_key: str = "x"


@pytest.mark.parametrize("kind", [dict, Config, argparse.Namespace])
def test_a_config_is_stored_as_a_trials_is(tmp_path, kind):
    with log_to(tmp_path, config=kind(opt={"lr": 2}, api_key="x"), trackers=(tracker := Memory())):
        log("a", 1)
    assert readers.hparams(tmp_path) == {"opt/lr": 2}
    assert tracker.run["configs"] == [{"opt/lr": 2}]
    assert list(read_scalars(tmp_path, config=True)["config/opt/lr"]) == [2]
    assert readers.statuses(tmp_path) == ["success"]


def test_curves_steps_and_the_trackers_run_go_on(tmp_path, warned):
    tracker = Memory()
    with pytest.raises(KeyboardInterrupt), log_to(tmp_path, trackers=tracker):
        for step in (0, 10, 20):
            log("eval", step, step)
            log("counted", step / 10)
        with sub_run("fold"):
            set_step(20)
            mark_checkpoint("saved")
            assert curves(tmp_path)["eval"] == line([0, 10, 20])
            log("owned", 20)
        log("counted", -1)
        raise KeyboardInterrupt
    with log_to(tmp_path, resume="saved", trackers=tracker):
        for step in (0, 30):
            log("eval", step, step)
        log("counted", 3)
        with sub_run("fold"):
            log("set", 20)
    assert_all_readers_show(tmp_path, {"eval": line([0, 10, 20, 30]), "counted": line(range(4))})
    assert curves(tmp_path / "fold") == {"owned": line([20]), "set": line([20])}
    assert (tracker.run["status"], len(tracker.run["points"]["multistep/restart"])) == (
        "finished",
        1,
    )
    assert warned() == []


def test_any_mark_can_be_resumed_even_if_its_curves_were_hidden(tmp_path):
    def train(resume, values, name):
        with log_to(tmp_path, resume=resume):
            log_series("a", values)
            mark_checkpoint(name)
            log("a", -1)

    train(None, [0, 1], "early")
    train("early", [2, 3], "late")
    train("early", [7], "other")
    train(None, [9], "fresh")
    train("late", [4], "last")
    assert_all_readers_show(tmp_path, {"a": [*line(range(5)), (5, -1)]})


def test_a_point_before_the_first_step_of_a_hidden_curve_stays(tmp_path):
    """TensorBoard hides points only from the step of a new one on."""
    with log_to(tmp_path):
        log("a", 1, 5)
        mark_checkpoint("first")
    with log_to(tmp_path):
        log_series("a", [2, 2], [0, 7])
    with log_to(tmp_path, resume="first"):
        log("a", 3)
    assert_all_readers_show(tmp_path, {"a": [(0, 2), (5, 1), (6, 3)]})


def test_a_run_that_was_moved_with_its_checkpoints(tmp_path, warned):
    with log_to(tmp_path / "old/run"):
        log("a", 0)
        mark_checkpoint(tmp_path / "old/saved/1")
        log("a", -1)
    new = (tmp_path / "old").rename(tmp_path / "new")
    with log_to(new / "run", resume=new / "saved/1"):
        log("a", 1)
    assert (curves(new / "run"), warned()) == ({"a": line(range(2))}, [])


def test_spellings_of_one_name(tmp_path, monkeypatch, warned):
    monkeypatch.chdir(tmp_path)
    os.symlink("saved/1", "last")
    with log_to("run"):
        log("a", 0)
        mark_checkpoint(Path("saved/1"))
        log("a", 1)
        mark_checkpoint("saved/1")
    for spelling in ("./saved//1/", tmp_path / "saved/1", "last", "saved/1"):
        monkeypatch.chdir("/" if spelling == "saved/1" else tmp_path)
        with log_to(tmp_path / "run", resume=spelling):
            log("a", 2)
    assert (curves(tmp_path / "run"), warned()) == ({"a": line(range(3))}, [])


def test_an_unknown_name_is_a_missing_mark(tmp_path, warned):
    with log_to(tmp_path):
        log("a", 0)
        mark_checkpoint("epoch 1")
    with log_to(tmp_path, resume="epoch 2"):
        log("a", 1)
    assert curves(tmp_path) == {"a": line(range(2))}
    assert "resume='epoch 2' has no mark" in warned()[0]
    assert "which has 'epoch 1'" in warned()[0]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"resume": 5}, TypeError, "resume must be text or a path"),
        ({"resume": ""}, ValueError, "resume must be text or a path"),
        ({"config": [1]}, TypeError, "config must be a mapping"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, options, error, cause):
    with pytest.raises(error, match=cause), log_to(tmp_path / "run", **options):
        pass
    assert not (tmp_path / "run").exists()


def test_in_a_trial_a_mark_does_nothing_and_its_name_is_still_checked(network, tmp_path, warned):
    run = Tune(network, tmp_path)
    run.start(Model)
    mark_checkpoint("saved")
    with pytest.raises(TypeError, match="name must be text or a path, got int 5"):
        mark_checkpoint(5)
    run.end()
    assert (list(tmp_path.rglob("multistep_marks")), warned()) == ([], [])


@pytest.mark.parametrize("then", ["sleeps", "ends", "catches it"])
def test_a_rule_that_fails_raises_in_the_main_thread(tmp_path, limits, then):
    limits(LOCAL_LIVE_INTERVAL=0.1)
    with pytest.raises(RunFailed, match="nan at step 1") as raised:  # noqa: SIM117
        with log_to(tmp_path, alerts=[NotFinite(action="fail")]):
            try:
                log_series("a", [1, math.nan])
                time.sleep(0 if then == "ends" else 60)
            except RunFailed:
                if then != "catches it":
                    raise
    assert (raised.value.alert.key, raised.value.alert.step) == ("a", 1)
    assert list(summarize(tmp_path)["status"]) == ["failed"]


def test_a_rule_cannot_fail_a_block_of_another_thread(tmp_path):
    def enter():
        with pytest.raises(ValueError, match="main thread") as raised:
            log_to(tmp_path, alerts=[Stalled(1, action="fail")]).__enter__()
        errors.append(raised)

    errors = []
    (thread := threading.Thread(target=enter)).start()
    thread.join()
    assert errors
