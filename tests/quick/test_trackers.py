"""What any tracker is given, thinning, and trackers in trouble."""

import gc
import math
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune

from helpers import line, wait_for
from in_memory import Train, Tune
from ray_multistep_logger import (
    MultiStepLoggerCallback,
    SummaryWriter,
    Tracker,
    flush,
    log,
    log_histogram,
    log_image,
    log_series,
    log_text,
    log_to,
    sub_run,
)
from ray_multistep_logger._backends import tracker as tracker_module
from ray_multistep_logger._backends.thinning import Budget
from ray_multistep_logger._messages import POINT
from readers import curves


class Memory(Tracker):
    def __init__(self, **options):
        super().__init__(**options)
        self.runs, self.broken, self.awake = {}, None, threading.Event()
        self.awake.set()

    def open(self, run):
        return self.runs.setdefault(run.id, {"info": run, "points": {}, "items": [], "configs": []})

    def log_config(self, run, config):
        run["configs"].append(config)

    def log_scalars(self, run, points):
        self.awake.wait()
        if self.broken:
            raise self.broken
        for key, value, step, _ in points:
            run["points"].setdefault(key, []).append((step, value))

    def log_item(self, run, key, kind, value, step):
        if kind == "histogram":
            raise NotImplementedError
        run["items"].append((key, getattr(value, "size", value), step))

    def close(self, run, status):
        run["status"] = status

    def rename(self, key):
        return key.replace("@", "_")

    @property
    def run(self):
        [run] = self.runs.values()
        return run


class Model(tune.Trainable):
    def step(self):
        return {"score": 1}

    def save_checkpoint(self, directory):
        return {"saved": True}

    def load_checkpoint(self, state):
        pass


@pytest.fixture(autouse=True)
def quickly(limits):
    limits(TRACK_EVERY=0.01, RETRY_AFTER=0.005, TRACKER_BACKOFF=0.02, TRACKER_STALL=1)


@given(
    st.lists(st.lists(st.floats(width=32), max_size=150), min_size=1, max_size=6),
    st.integers(60, 600),
    st.lists(st.floats(0, 0.5), min_size=6, max_size=6),
)
def test_thinning(rounds, per_minute, minutes):
    budget, logged, sent, spent = Budget(per_minute), {}, {}, 0
    for number, (values, passed) in enumerate(zip(rounds, minutes, strict=False), 1):
        for key, more in {"dense": values * 9, "middling": values, "sparse": values[:3]}.items():
            curve = logged.setdefault(key, [])
            points = [POINT.pack(0, len(curve) + n, value) for n, value in enumerate(more)]
            curve += points
            if points:
                budget.add(key, b"".join(points))
        for key, points in budget.take(passed, last=number == len(rounds)):
            sent.setdefault(key, []).extend(points["step"].tolist())
            assert points.tobytes() == b"".join(logged[key][step] for step in points["step"])
            spent += len(points)
        assert spent <= per_minute * (sum(minutes[:number]) + (number == len(rounds))) + 1e-6

    assert sent.get("sparse", []) == list(range(len(logged["sparse"])))
    assert spent + budget.thinned == sum(map(len, logged.values()))
    for key, steps in sent.items():
        values = [POINT.unpack(point)[2] for point in logged[key]]
        finite = [value for value in values if math.isfinite(value)]
        assert steps == sorted(set(steps))
        assert steps[-1] == len(values) - 1
        assert {min(finite, default=0), max(finite, default=0)} <= {
            values[s] for s in steps
        } or not finite
        assert {*[s for s, v in enumerate(values) if not math.isfinite(v)][:1]} <= set(steps)


def test_what_a_block_sends(tmp_path, warned):
    tracker = Memory()
    with pytest.raises(RuntimeError), log_to(tmp_path / "name", trackers=[tracker]):
        log("s/a_1", 1, 1)
        with sub_run("s"):
            log("a_1", 2, 2)
            log("a@1", 3, 3)
        log_text("t", "`x`", 4)
        log_image("i", np.zeros((2, 3)), 5)
        log_histogram("h", [1], 6)
        log_histogram("h", [1], 7)
        raise RuntimeError
    assert sorted(tracker.run["points"].values()) == [[(1, 1)], [(2, 2)], [(3, 3)]]
    assert all(re.fullmatch(r"s/a_1(-\w{8})?", key) for key in tracker.run["points"])
    assert tracker.run["items"] == [("t", "`x`", 4), ("i", (3, 2), 5)]
    assert (tracker.run["info"].name, tracker.run["status"]) == ("name", "failed")
    renamed, refused = warned()
    assert "cannot take some names" in renamed
    assert "takes no histogram" in refused


@pytest.mark.parametrize("per_minute", [100, None])
def test_a_dense_key_is_thinned_and_counted(tmp_path, warned, per_minute):
    tracker = Memory(points_per_minute=per_minute)
    with log_to(tmp_path, trackers=[tracker]):
        log_series("a", np.arange(5000) == 1234)
    sent = tracker.run["points"]
    assert (1234, 1) in sent["a"]
    if per_minute:
        assert sent["multistep/points_only_in_event_files"] == [(0, 5000 - len(sent["a"]))]
        assert f"all but {5000 - len(sent['a']):,} points" in warned()[0]
    assert len(sent["a"]) == 5000 if per_minute is None else len(sent["a"]) <= 101
    assert len(warned()) == bool(per_minute)


def test_a_trial_is_one_run_through_restarts_and_no_point_comes_twice(network, tmp_path):
    tracker = Memory()
    run = Tune(network, tmp_path, config={"opt": {"lr": 1}, "api_key": "x"}, trackers=[tracker])
    for attempt in range(3):
        run.start(Model)
        log("a", attempt)
        run.step()
        run.save()
        log("a", -1)
        run.step()
        run.kill()
        if attempt == 1:
            run.restore()
            assert tracker.run["status"] == "interrupted"
    run.finish()
    run.end()
    assert tracker.run["points"]["a"] == [(0, 0), (1, -1), (1, 1), (2, -1), (2, 2), (3, -1)]
    assert tracker.run["points"]["multistep/restart"] == [(1, 1), (2, 1)]
    assert len(tracker.run["points"]["ray/tune/score"]) == 6
    assert tracker.run["configs"][0] == {"opt/lr": 1}
    assert (tracker.run["info"].trial_id, tracker.run["status"]) == (run.trial.trial_id, "finished")


def test_a_train_run_keeps_its_run_when_it_resumes(network, tmp_path):
    tracker, checkpoint = Memory(), None
    for status in ("failed", "finished"):
        run = Train(tmp_path, checkpoint, config={"lr": 1}, trackers=(tracker,), ranks="rank0")
        run.start(2)
        for _ in run.each_rank():
            log("a", 1)
        run.report(checkpoint=(checkpoint := "saved/1"))
        run.end(status)
        assert tracker.run["status"] == status
    assert tracker.run["points"] == {"rank_0/a": [(0, 1), (1, 1)], "multistep/restart": [(1, 1)]}


def test_finished_trials_leave_nothing_behind(network, tmp_path, limits):
    limits(RELEASE_AFTER=0)
    tracker = Memory()
    run = Tune(network, tmp_path, trials=20, trackers=[tracker])
    for trial in run.trials:
        run.start(Model, trial)
        run.step()
        run.finish()
        run.poll()
    [feed] = [o for o in gc.get_objects() if type(o).__name__ == "Feed" and o.tracker is tracker]
    wait_for(lambda: not feed._runs and not feed.size)
    assert [one["status"] for one in tracker.runs.values()] == ["finished"] * 20
    run.end()
    assert not feed._thread.is_alive()


def test_one_that_raises_recovers_and_holds_back_no_other(tmp_path, warned):
    broken, sound = Memory(), Memory()
    broken.api_key, broken.broken = "hunter2", OSError("https://me:pw@host/ refused hunter2")
    with log_to(tmp_path, trackers=[broken, sound]):
        log("a", 0, 0)
        flush()
        wait_for(lambda: warned() and sound.runs and sound.run["points"])
        broken.broken = None
        log("a", 1, 1)
    assert broken.run["points"] == sound.run["points"] == curves(tmp_path) == {"a": line([0, 1])}
    [warning] = warned()
    assert warning.endswith("OSError: https://host/ refused ...")


def test_one_that_hangs_is_bounded_and_counted(tmp_path, warned, limits):
    limits(TRACKER_BYTES=10_000, TRACKER_STALL=0.2)
    tracker = Memory(points_per_minute=None)
    tracker.awake.clear()
    with log_to(tmp_path, trackers=[tracker]):
        for _ in range(10):
            log_series("a", np.ones(200))
            flush()
    tracker.awake.set()
    assert len(curves(tmp_path)["a"]) == 2000
    full, given_up, count = warned()
    assert "cannot keep up" in full
    assert "given up on" in given_up
    assert "2,000 did not reach Memory" in count


class Remote(Tracker):
    def __init__(self):
        self.uri, self.options = "https://me:hunter2@host/", {"api_key": "hunter2", "entity": "us"}

    def log_scalars(self, run, points):
        raise AssertionError


def test_credentials_are_never_pickled_but_stay_in_their_process(monkeypatch):
    pickled = pickle.dumps(MultiStepLoggerCallback(trackers=[Remote()]))
    assert b"hunter2" not in pickled
    assert pickle.loads(pickled)._settings().trackers[0].uri == Remote().uri
    monkeypatch.setattr(tracker_module, "_whole_states", {})
    [elsewhere] = pickle.loads(pickled)._settings().trackers
    assert (elsewhere.uri, elsewhere.options) == ("https://host/", {"entity": "us"})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Memory(points_per_minute=0), "points_per_minute"),
        (lambda: Memory(points_per_minute="9"), "points_per_minute"),
        (lambda: MultiStepLoggerCallback(trackers=["mlflow"]), "Tracker objects"),
        (lambda: MultiStepLoggerCallback(trackers=[Tracker()]), "log_scalars"),
    ],
)
def test_a_wrong_argument_raises_at_once(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_the_tracker_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/trackers.md").read_text()
    [source] = [b for b in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "(Tracker)" in b]
    exec(source, {})
    assert len(source.splitlines()) <= 20
    [file] = tmp_path.glob("*.csv")
    assert [row.split(",")[:3] for row in file.read_text().splitlines()] == [["loss", "0.5", "3"]]


def test_a_blocks_config_is_its_hparams_rows_with_their_own_types(tmp_path):
    tracker = Memory()
    with log_to(tmp_path, trackers=[tracker]):
        SummaryWriter().add_hparams({"batch": 32, "decay": 0.0}, {})
        SummaryWriter("val").add_hparams({"folds": 5}, {}, run_name=".")
    first, second = tracker.run["configs"]
    assert repr(first) == "{'batch': 32, 'decay': 0.0}"
    assert second == first | {"folds": 5}


def test_a_video_is_not_passed_off_as_an_image(tmp_path, warned):
    tracker = Memory()
    with log_to(tmp_path, trackers=[tracker]):
        SummaryWriter().add_video("v", np.zeros((1, 2, 3, 8, 8)), 0)
    assert tracker.run["items"] == []
    [warning] = warned()
    assert "takes no video" in warning
