"""The Tune callback's hooks, called directly with Ray's own trial objects."""

import copy
import math
import pickle
import resource
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from omegaconf import OmegaConf
from ray import tune
from ray.tune.logger import TBXLoggerCallback

import readers
from helpers import line
from in_memory import Tune
from ray_multistep_logger import MultiStepLoggerCallback, log_series
from ray_multistep_logger._files.location import Location
from ray_multistep_logger._hosts.tune import carrier
from readers import curves
from tuning import make_trials


def feed(callback, trial, results):
    """Give the folder that the trial's events are in."""
    hook = {"iteration": 0, "trials": [trial], "trial": trial}
    callback.setup()
    callback.on_trial_start(**hook)
    for iteration, result in enumerate(results, 1):
        callback.on_trial_result(**hook, result={"training_iteration": iteration} | result)
    callback.on_trial_complete(**hook)
    callback.on_experiment_end(trials=[trial])
    return trial.local_path


def test_it_writes_all_that_rays_logger_would(tmp_path, warned):
    rng = np.random.default_rng(0)
    result = {
        "int": 3,
        "float": 0.1,
        "done": False,
        "numpy": {"a": np.float32(1.5), "b": np.int64(2), "c": np.float64(3), "d": np.int32(4)},
        "acc@5 (top)": 1,
        "损失": 2,
        "inf": math.inf,
        "huge": 1e300,
        "text": "x",
        "none": None,
        "tuple": (1, "a"),
        "list": [1, 2.5, -3],
        "empty": [],
        "words": ["a", "b"],
        "matrix": rng.normal(size=(20, 30)),
        "image": rng.random((3, 8, 8)),
        "images": rng.integers(255, size=(2, 3, 8, 8), dtype=np.uint8),
        "video": rng.random((1, 2, 3, 8, 8)),
        "config": {"lr": 1},
        "pid": 1,
        "timestamp": 2,
        "time_total_s": 3,
    }
    results = [result, result | {"new": 1}, result | {"timesteps_total": 100}]

    def written(callback):
        events = readers.events(feed(callback, make_trials(tmp_path)[0], results))
        found = [(v.tag, e.step, v) for e in events for v in e.summary.value]
        return sorted((f for f in found if f[0].startswith("ray/")), key=lambda f: f[:2])

    theirs = written(TBXLoggerCallback())
    assert {value.WhichOneof("value") for _, _, value in theirs} == {
        "simple_value",
        "histo",
        "image",
    }
    assert written(MultiStepLoggerCallback()) == theirs
    words, infinite, vast = warned()
    assert "ray/tune/words" in words
    assert ("is inf at step 1" in infinite, "written as infinity" in vast) == (True, True)


def test_a_reported_nan_is_stored_and_warned_of(tmp_path, warned):
    results = [{"score": 1}, {"score": math.nan}, {"score": math.nan}]
    folder = feed(MultiStepLoggerCallback(), make_trials(tmp_path)[0], results)
    shown = curves(folder, results=True)["ray/tune/score"]
    assert [(step, math.isnan(value)) for step, value in shown] == [(1, 0), (2, 1), (3, 1)]
    [warning] = warned()
    assert "'ray/tune/score' is nan at step 2" in warning


def test_rllibs_nan_stands_for_no_value(tmp_path, warned):
    results = [{"timers": {}, "learners": {"size": size}} for size in (5, math.nan)]
    folder = feed(MultiStepLoggerCallback(), make_trials(tmp_path)[0], results)
    assert curves(folder, results=True) == {"ray/tune/learners/size": [(1, 5)]}
    assert warned() == []


@pytest.mark.parametrize(("prefix", "tag"), [("tune/", "tune/score"), ("", "score")])
def test_result_prefix_and_step_key(tmp_path, warned, prefix, tag):
    callback = MultiStepLoggerCallback(result_prefix=prefix, result_step_key="seen/samples")
    results = [
        {"score": 1, "seen": {"samples": 64}},
        {"score": 2},
        {"score": 3, "seen/samples": 99},
    ]
    assert curves(feed(callback, make_trials(tmp_path)[0], results))[tag] == [(64, 1), (99, 3)]
    [warning] = warned()
    assert "'seen/samples' is None" in warning


def test_any_reported_number_is_plotted_and_no_two_keys_share_a_curve(tmp_path, warned):
    numbers = [torch.tensor(1.5), np.float16(1.5), np.bool_(True), np.uint8(3), 10**400]
    result = {f"n{index}": number for index, number in enumerate(numbers)}
    result |= {"top(1)": 1, "top[1]": 2, "a/b": 3, "a": {"b": 4}}
    result |= {"wide": [-1e30, math.nan, 1e30], "tensor": torch.ones(3), "tuple": (1, 2)}
    folder = feed(
        MultiStepLoggerCallback(result_prefix="r"), make_trials(tmp_path)[0], [result] * 2
    )
    shown = {key: curve[1][1] for key, curve in curves(folder).items()}
    assert [shown.pop(f"r/n{index}") for index in range(5)] == [1.5, 1.5, 1, 3, math.inf]
    assert shown == {"r/top_1_": 1, "r/top[1]": 2, "r/a/b": 3, "r/a/b (2)": 4}
    counts = [
        readers.values(folder, f"r/{key}")[0][1].histo.num for key in ("wide", "tensor", "tuple")
    ]
    assert counts == [2, 3, 2]


def test_a_config_or_result_that_holds_itself_stops_nothing(tmp_path, warned):
    [trial], ring = make_trials(tmp_path), {}
    ring.update(a=ring, b=ring)
    trial.config = ring
    folder = feed(MultiStepLoggerCallback(hparams="all"), trial, [{"ring": ring}, {"score": 1}])
    assert curves(folder, results=True) == {"ray/tune/score": [(2, 1)]}
    assert ["holds itself" in warning for warning in warned()] == [True, True]


@dataclass
class Client:
    api_key: str = "hunter2"


def test_hparams_all_less_credentials(tmp_path, warned):
    shown = {
        "max_tokens": 5,
        "tokenizer": "gpt2",
        "pad_token": "<pad>",
        "per_token": 0.5,
        "key": "loss",
        "use_auth_token": True,
        "url": "https://host:80/a",
    }
    secret = "hunter2"
    config = shown | {
        "wandb": {"api_key": secret, "project": "p"},
        "HF_TOKEN": secret,
        "awsSecretAccessKey": secret,
        "db": {"password": 1234, "url": f"postgres://me:{secret}@host/db"},
        "credentials": {"anything": secret},
        "loggers": [{"token": secret}],
        "client": Client(),
        "seed": 2**60 + 1,
        "clip": math.inf,
        "none": None,
        "numpy": np.float32(0.5),
        "path": Path("a/b"),
    }
    [trial] = make_trials(tmp_path, config=config)
    folder = feed(MultiStepLoggerCallback(hparams="all"), trial, [])
    assert readers.hparams(folder) == shown | {
        "wandb/project": "p",
        "seed": str(2**60 + 1),
        "clip": "inf",
        "none": "None",
        "numpy": 0.5,
        "path": "a/b",
    }
    [warning] = warned()
    assert "'wandb/api_key', 'HF_TOKEN'" in warning
    assert secret not in warning
    assert all(secret.encode() not in event.SerializeToString() for event in readers.events(folder))


def test_hparams_none(tmp_path):
    [trial] = make_trials(tmp_path, config={"a": 1}, evaluated_params={"a": 1})
    folder = feed(MultiStepLoggerCallback(hparams="none"), trial, [{"score": 1}])
    assert [v.tag for e in readers.events(folder) for v in e.summary.value] == ["ray/tune/score"]


def test_300_trials_hold_no_descriptor_and_few_threads(tmp_path):
    trials = make_trials(tmp_path, 300)
    callback = MultiStepLoggerCallback()
    before = psutil.Process().num_fds(), threading.active_count()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[0] + 60, limits[1]))
    try:
        for number, trial in enumerate(trials):
            callback.on_trial_start(0, trials, trial)
            callback.on_trial_result(0, trials, trial, {"training_iteration": 1, "score": number})
            if number % 3:  # the others stay paused
                callback.log_trial_end(trial, failed=number % 3 == 1)
        assert threading.active_count() <= before[1] + 24
        assert pickle.loads(pickle.dumps(callback))._options == callback._options
        callback.on_experiment_end(trials)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert psutil.Process().num_fds() <= before[0]
    assert threading.active_count() <= before[1]
    for number, trial in enumerate(trials):
        assert curves(trial.path, results=True) == {"ray/tune/score": [(1, number)]}
        assert readers.statuses(trial.path) == [[], ["failure"], ["success"]][number % 3]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"hparams": "some"}, ValueError),
        ({"live_interval": 0}, ValueError),
        ({"live_interval": math.nan}, ValueError),
        ({"live_interval": "5"}, TypeError),
        ({"log_dir": 5}, TypeError),
        ({"log_dir": "nothing://here"}, ValueError),
        ({"result_prefix": None}, TypeError),
        ({"result_step_key": 1}, TypeError),
    ],
)
def test_a_wrong_option_names_itself(options, error):
    with pytest.raises(error, match=next(iter(options))):
        MultiStepLoggerCallback(**options)


def test_a_carrier_is_the_date_to_everybody_else():
    result = {"date": "today"}
    carrier.load(result, [("batch",)])
    assert result == {"date": "today"}

    arrived = pickle.loads(pickle.dumps(copy.deepcopy(result)))
    kept_by_a_scheduler = dict(arrived), copy.deepcopy(arrived)
    assert carrier.unload(arrived) == [("batch",)]
    assert type(arrived["date"]) is str
    assert b"multistep" not in pickle.dumps(kept_by_a_scheduler)


def test_a_config_whose_values_cannot_be_read_stops_nothing(tmp_path):
    lazy = OmegaConf.create({"a": 1, "missing": "???", "broken": "${nowhere}"})
    [trial] = make_trials(tmp_path, config={"c": lazy})
    folder = feed(MultiStepLoggerCallback(hparams="all"), trial, [])
    assert readers.hparams(folder) == {"c/a": 1, "c/missing": "?", "c/broken": "?"}


def test_a_key_that_is_logged_and_reported_keeps_its_logged_curve(network, tmp_path, warned):
    class Model(tune.Trainable):
        def step(self):
            log_series("loss", range(self.iteration * 5, self.iteration * 5 + 5))
            return {"loss": -1}

    run = Tune(network, tmp_path, result_prefix="")
    run.start(Model)
    for _ in range(3):
        run.step()
    run.end()
    assert curves(run.folder)["loss"] == line(range(15))
    [warning] = warned()
    assert "'loss' is both logged and reported" in warning


def test_a_fractional_result_step_warns_once(tmp_path, warned):
    results = [{"epoch": 0.25}, {"epoch": 0.5}]
    feed(MultiStepLoggerCallback(result_step_key="epoch"), make_trials(tmp_path)[0], results)
    [warning] = warned()
    assert "0.25 is cut to 0" in warning


def test_a_log_dir_that_no_longer_opens_falls_back(tmp_path, warned, monkeypatch):
    def unreachable(uri):
        raise OSError("cannot resolve the region")

    callback = MultiStepLoggerCallback(log_dir=(tmp_path / "logs").as_uri())
    monkeypatch.setattr(Location, "parse", unreachable)
    folder = feed(callback, make_trials(tmp_path)[0], [{"score": 1}])
    assert curves(folder, results=True) == {"ray/tune/score": [(1, 1)]}
    [warning] = warned()
    assert "cannot open log_dir" in warning
