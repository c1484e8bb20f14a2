"""`timed`, on a clock that the test moves."""

import asyncio
import contextlib
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ray import cloudpickle

from helpers import line
from in_memory import Train
from ray_multistep_logger import aggregate, log_to, set_step, sub_run, testing, timed
from ray_multistep_logger._recording import timing
from readers import curves


class Clock(threading.local):
    now = 0.0

    def wait(self, seconds):
        self.now += seconds

    def loader(self, waits):
        for seconds in waits:
            self.wait(seconds)
            yield seconds


@pytest.fixture
def clock(monkeypatch, warned):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    yield clock
    assert warned() == []


@pytest.fixture
def logged():
    with testing.capture() as points:
        yield lambda: [(point.step, point.value) for point in points]


def test_a_block_takes_its_step_as_log_does_and_logs_if_it_raises(clock, logged):
    with timed("t"):
        clock.wait(2)
    with pytest.raises(KeyError), timed("t"):
        clock.wait(3)
        raise KeyError
    with timed("t"):
        set_step(7)
    assert logged() == [(0, 2), (1, 3), (7, 0)]


def test_a_function_that_calls_itself(clock, logged):
    @timed("t")
    def count(down):
        """Its own."""
        clock.wait(1)
        return down and 1 + count(down=down - 1)

    assert (count(2), count.__name__, count.__doc__) == (2, "count", "Its own.")
    assert logged() == [(0, 1), (1, 2), (2, 3)]


def test_a_decorated_function_goes_to_a_worker(logged):
    assert cloudpickle.loads(cloudpickle.dumps(timed("t")(lambda: 3)))() == 3
    assert len(logged()) == 1


def test_async_functions_that_overlap(clock, logged):
    @timed("t")
    async def fetch(seconds):
        clock.wait(seconds)
        await asyncio.sleep(0)
        return seconds

    async def both():
        return await asyncio.gather(fetch(1), fetch(2))

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(both()) == [1, 2]
    assert logged() == [(0, 3), (1, 2)]


def test_threads_share_one_timer_in_sub_runs_of_their_own(clock, tmp_path):
    timer, all_inside = timed("t"), threading.Barrier(3)

    def work(number):
        clock.wait(100 * number)
        with sub_run(str(number)), timer, timer:
            clock.wait(number)
            all_inside.wait()

    with log_to(tmp_path), ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    for number in range(3):
        assert curves(tmp_path / str(number)) == {"t": [(0, number), (1, number)]}


@pytest.mark.parametrize("first", [0, 1, 500])
def test_a_wait_gets_the_step_that_the_loops_body_sets(clock, logged, first):
    for epoch in (0, 3):
        loader = timed("t", clock.loader(range(epoch + 1, epoch + 4)))
        for step, _ in enumerate(loader, first + epoch):
            set_step(step)
            clock.wait(100)
    assert logged() == [(first + index, 1 + index) for index in range(6)]


def test_or_the_step_that_was_set_before_next(clock, logged):
    batches = timed("t", clock.loader([1, 2, 3, 4]))
    for step in (10, 20, 30):
        set_step(step)
        next(batches)
    assert logged() == [(10, 1), (20, 2), (30, 3)]


def test_or_it_counts(clock, logged):
    batches = timed("t", clock.loader([1, 2, 3, 4]))
    assert [next(batches) for _ in range(3)] == [1, 2, 3]
    assert logged() == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(("uses_the_last", "points"), [(True, 3), (False, 2)])
def test_a_loop_that_ends_early_repeats_no_step(clock, logged, uses_the_last, points):
    for step, _ in enumerate(timed("t", clock.loader([1, 2, 3, 4]))):
        if step < 2 or uses_the_last:
            set_step(step)
        if step == 2:
            break
    assert logged() == [(0, 1), (1, 2), (2, 3)][:points]


def test_the_wait_for_an_iterable_that_raises(clock, logged):
    def broken():
        yield from clock.loader([1])
        clock.wait(5)
        raise OSError

    with contextlib.suppress(OSError):
        list(timed("t", broken()))
    assert logged() == [(0, 1), (1, 5)]


def test_an_iterator_that_outlives_its_run_logs_to_no_other(clock):
    with testing.capture():
        next(batches := timed("t", clock.loader([1, 2])))
    with testing.capture() as points:
        del batches
    assert points == []


def test_an_iterable_keeps_its_length_and_can_be_used_again(logged):
    loader = timed("t", "abc")
    assert (len(loader), list(loader), list(loader)) == (3, ["a", "b", "c"], ["a", "b", "c"])
    assert [step for step, _ in logged()] == list(range(6))
    assert not hasattr(timed("t", iter("abc")), "__len__")


def test_a_data_loaders_iterator_is_still_one(logged):
    from torch.utils.data import DataLoader

    batches = timed("t", iter(DataLoader([1, 2, 3])))
    assert (len(batches), next(batches), list(batches), len(logged())) == (3, 1, [2, 3], 3)


def test_asyncio_tasks_share_one_timer(clock, logged):
    async def work(timer, seconds):
        with timer:
            clock.wait(seconds)
            await asyncio.sleep(0)

    async def both(timer):
        await asyncio.gather(work(timer, 1), work(timer, 2))

    asyncio.run(both(timed("t")))
    assert logged() == [(0, 3), (1, 2)]


def test_with_aggregate(clock, logged):
    aggregate("t", "mean", every=2)
    for step, _ in enumerate(timed("t", clock.loader([1, 3, 5, 9, 1]))):
        set_step(step)
    assert logged() == [(1, 2), (3, 7)]


def test_after_a_restart_on_train_each_wait_has_its_own_step(clock, network, tmp_path):
    run = Train(tmp_path)
    for steps in (range(1, 5), range(3, 7)):
        run.start()
        for step in timed("t", clock.loader(steps)):
            set_step(step)
            if step == 2:
                run.report(checkpoint="saved")
                run.hear()
    run.end()
    assert curves(run.folder / "rank_0") == {"t": line([1, 3, 4, 5, 6])}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: timed(print), "a key must be a str"),
        (lambda: timed(" "), "is blank"),
        (lambda: timed("t", 3), "To give a step, call set_step"),
        (lambda: timed("t")(Clock.loader), "loader is a generator"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


def test_a_loop_that_skips_bad_samples_gets_all_the_others(logged):
    items, got = iter(timed("wait", map(int, ["1", "x", "3", "4"]))), []
    for _ in range(4):
        with contextlib.suppress(ValueError):
            got.append(next(items))
    assert got == [1, 3, 4]


def test_an_iterable_keeps_its_attributes(logged):
    class Loader(list):
        epoch = 0

    wrapped = timed("wait", loader := Loader("ab"))
    wrapped.epoch += 1
    assert (loader.epoch, wrapped[1], list(cloudpickle.loads(cloudpickle.dumps(wrapped)))) == (
        1,
        "b",
        ["a", "b"],
    )
