"""Calls from a signal handler, and Ctrl-C, at any moment."""

import contextlib
import itertools
import random
import signal
import sys

import numpy as np
import pytest
from ray import tune

from in_memory import Tune
from ray_multistep_logger import SummaryWriter, flush, log, log_series, log_to, read_scalars


@contextlib.contextmanager
def signalled(handler, seed, share):
    """Raises a real signal before that share of the lines that the package runs in this thread."""
    rng = random.Random(seed)

    def trace(frame, event, argument):
        if "ray_multistep_logger" not in frame.f_code.co_filename:
            return None
        if event == "line" and rng.random() < share:
            signal.raise_signal(signal.SIGUSR1)
        return trace

    before = signal.signal(signal.SIGUSR1, lambda *_: handler())
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGUSR1, before)


def stored(folder):
    frame = read_scalars(folder, include_superseded=True)
    return {key: list(steps) for key, steps in frame.groupby("key")["step"] if "ray/" not in key}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("where", ["log_to", "trial"])
def test_a_handler_logs_and_flushes(tmp_path, network, warned, where, seed):
    signals, writer = itertools.count(), SummaryWriter()

    def handler():
        log("handler", 1.0, step := next(signals))
        writer.add_scalar("writer", 1.0, step)
        flush()

    def work(first):
        for step in range(first, first + 5):
            log("a", 1.0, step)
            log_series("b", [1, 1], [2 * step, 2 * step + 1])
            flush()

    class Model(tune.Trainable):
        def step(self):
            with signalled(handler, seed + self.iteration, 0.03):
                work(self.iteration * 5)
            return {}

    if where == "log_to":
        with log_to(folder := tmp_path), signalled(handler, seed, 0.03):
            work(0)
            work(5)
    else:
        run = Tune(network, tmp_path)
        run.start(Model)
        run.step()
        run.step()
        run.finish()
        run.end()
        folder = run.folder
    fired = list(range(next(signals)))
    assert len(fired) > 10
    assert stored(folder) == {
        "a": [*range(10)],
        "b": [*range(20)],
        "handler": fired,
        "writer": fired,
    }
    assert warned() == []


@pytest.mark.parametrize("seed", range(15))
def test_ctrl_c_loses_no_point_whose_call_had_returned(tmp_path, limits, seed):
    def interrupt():
        raise KeyboardInterrupt

    limits(SEND_EARLY=50_000)
    returned = 1000
    with pytest.raises(KeyboardInterrupt), log_to(tmp_path):
        log_series("a", np.ones(1000), range(1000))
        with signalled(interrupt, seed, 0.002):
            while True:
                log_series("a", np.ones(1000), range(returned, returned + 1000))
                returned += 1000
    assert stored(tmp_path)["a"] in (list(range(returned)), list(range(returned + 1000)))


def test_no_handler_of_ours_is_installed(tmp_path):
    before = [signal.getsignal(number) for number in signal.valid_signals()]
    with log_to(tmp_path):
        log("a", 1, 1)
        assert [signal.getsignal(number) for number in signal.valid_signals()] == before
