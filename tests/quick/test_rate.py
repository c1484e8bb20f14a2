"""`aggregate(keys, "rate")`, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from in_memory import Model, Train, Tune, in_a_task
from ray_multistep_logger import (
    aggregate,
    flush,
    log,
    log_series,
    log_to,
    read_scalars,
    sub_run,
    testing,
)
from ray_multistep_logger._recording import calls
from readers import curves


@pytest.fixture
def work(monkeypatch):
    """Call it to log some tokens for each of some steps, which take some seconds each."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(calls, "time", lambda: clock.now)

    def work(steps, tokens=10, seconds=2.0, step=None):
        for _ in range(steps):
            clock.now += seconds
            log("tokens", tokens, step)

    return work


@pytest.mark.parametrize("flushes", [False, True])
def test_a_window_begins_at_the_last_point_of_the_one_before(work, tmp_path, flushes):
    with log_to(tmp_path):
        aggregate("tokens", ["rate", "sum"], every=4)
        for seconds in [99] * 4 + [2] * 4 + [1, 1, 1, 5] + [0.5]:
            work(1, seconds=seconds)
            if flushes:
                flush()
    assert curves(tmp_path) == {
        "tokens": [(7, 5), (11, 5), (12, 20)],
        "tokens/sum": [(3, 40), (7, 40), (11, 40), (12, 10)],
    }


def test_windows_that_take_no_time_count_in_the_next_rate(work, tmp_path):
    with testing.capture() as points:
        aggregate("tokens", "rate", every=10)
        for _ in range(4):
            work(1, tokens=1, seconds=0.5)
            log_series("tokens", [1] * 99)
    assert points == [("tokens", 200, step) for step in (109, 209, 309)]


def test_a_step_that_goes_on_after_a_checkpoint_keeps_its_start(network, work, tmp_path):
    run = Tune(network, tmp_path)
    run.start(Model)
    aggregate("tokens", "rate")
    work(1, step=0)
    work(1, step=1)
    run.step()
    run.save()
    work(1, tokens=30, step=1)
    run.finish()
    run.end()
    assert read_scalars(run.folder, keys="tokens")[["step", "value"]].values.tolist() == [[1, 10]]


def test_a_pause_is_in_no_window_and_steps_count_on_past_windows_with_no_point(
    network, work, tmp_path
):
    run = Tune(network, tmp_path)
    for steps in (5, 0, 5, 10):
        run.start(Model)
        aggregate("tokens", "rate", every=5)
        work(min(1, steps), seconds=3600)
        work(steps - 1)
        run.step()
        run.save()
        run.pause()
    run.end()
    assert curves(run.folder) == {"tokens": [(19, 5)]}


def test_in_a_tasks_sub_run(network, work, tmp_path):
    run = Tune(network, tmp_path)
    run.start(Model)
    aggregate("tokens", "rate", every=5)
    for _ in range(2):
        with in_a_task(sub_run("loader")):
            work(10)
    run.finish()
    run.end()
    assert curves(run.folder / "loader") == {"tokens": [(9, 5), (14, 5), (19, 5)]}


def test_the_sum_over_ranks_is_the_jobs_throughput(network, work, tmp_path, warned):
    run = Train(tmp_path, reduce={"tokens": "sum"})
    run.start(ranks=2)
    for rank in run.each_rank():
        aggregate("tokens", "rate", every=3)
        work(9, seconds=1 + rank)
    run.end()
    assert curves(run.folder / "all_ranks") == {"tokens": [(5, 15), (8, 15)]}
    assert warned() == []
