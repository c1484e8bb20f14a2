"""Reading, plotting and the command."""

import io
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard_data_server import server_binary

import sweeps
from in_process import series_to_file
from measure import KEY, Row, cpu_microseconds, medians
from ray_multistep_logger import flush, log_series, log_to, plot_scalars, read_scalars
from ray_multistep_logger._files.logs import Spill
from ray_multistep_logger._files.reader import Reading
from ray_multistep_logger._reading.curves import Curves
from ray_multistep_logger._reading.runs import StoredRuns
from ray_multistep_logger._reading.sources import find_sources
from ray_multistep_logger._views.charts.stored import stored_trace
from ray_multistep_logger._views.charts.traces import View

PEAK = """
import re, sys
from ray_multistep_logger import read_scalars, summarize

def memory(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

open("/proc/self/clear_refs", "w").write("5")
before = memory("VmRSS")
assert eval(sys.argv[2], globals(), {"folder": sys.argv[1]})
print(memory("VmHWM") - before)
"""


def printed(script, *args, **options):
    return float(subprocess.check_output([sys.executable, "-c", script, *args], **options))


def by_the_rust_loader(folder, points):
    command = [server_binary(), "--logdir", folder, "--host", "127.0.0.1", "--port", "0"]
    command += ["--reload", "once", "--verbose", "--samples-per-plugin", "scalars=all"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as loader:
        assert any(b"Finished load cycle" in line for line in loader.stderr)
        seconds = sum(psutil.Process(loader.pid).cpu_times()[:2])
        loader.kill()
    return seconds * 1e6 / points


def by_read_scalars(folder, points):
    def read():
        assert len(read_scalars(folder)) == points

    return cpu_microseconds(read, points)


def interleaved_rows(points=500_000):
    for work, write in [
        (f"read_scalars of {points:,} points of 50 keys, flushed every 20 steps", sweeps.by_us),
        ("The same, from torch's writer", sweeps.by_torch),
        ("The same, as TensorFlow 2's tensors", sweeps.as_tensorflow),
        ("The same, spread over 200 runs", sweeps.in_many_runs),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            write(folder, points)
            ours, rust = (partial(f, folder, points) for f in (by_read_scalars, by_the_rust_loader))
            yield Row(work, "TensorBoard's Rust loader", *medians(ours, rust, rounds=9), "us", 2)
            if write is sweeps.by_us:
                load = EventAccumulator(folder, {"scalars": 0}).Reload
                times = ours(), cpu_microseconds(load, points)
                yield Row(work, "EventAccumulator", *times, "us", 60)


def one_key_row(points=2 * 10**6):
    with tempfile.TemporaryDirectory() as folder:
        series_to_file(points)(folder)
        ours, rust = (partial(f, folder, points) for f in (by_read_scalars, by_the_rust_loader))
        work = f"read_scalars of one key of {points:,}"
        return Row(work, "TensorBoard's Rust loader", *medians(ours, rust), "us", 1.5)


def milliseconds_to_refresh(folder, points):
    """Until the curve can be drawn again, as `multistep show --watch` does it."""
    with log_to(folder):
        log_series("sparse", range(20))
        sweeps.log_a_loss(points)
        stored = StoredRuns(find_sources(folder), Reading(lambda key: True, Spill()))
        curves = Curves()

        def refresh():
            return stored_trace(curves, stored.refresh().runs["."], KEY, View(start=points))

        def after_new_points():
            log_series(KEY, [0.5] * 1000)
            flush()
            return cpu_microseconds(refresh, 1000)

        refresh()
        return medians(after_new_points, rounds=25)[0]


def long_run_rows():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as short:
        times = milliseconds_to_refresh(folder, 10**7), milliseconds_to_refresh(short, 10**5)
        work = "A refresh after 1,000 new points, in a run of 10,000,000"
        yield Row(work, "in a run of 100,000", *times, "ms", None, 1.5)
        both = lambda: plot_scalars(folder).savefig(io.BytesIO()), partial(read_scalars, folder)
        times = medians(*(partial(cpu_microseconds, work, 10**6) for work in both), rounds=3)
        yield Row("plot_scalars of 10,000,000, to a PNG", "read_scalars", *times, "s", None, 2)
        peak = printed(PEAK, folder, "len(read_scalars(folder, keys='sparse')) == 20")
        yield Row("Memory to read 20 points of 10,000,000", "the limit", peak, 40, "MiB", None, 1)
    for points in 10**7, 3 * 10**7:
        with tempfile.TemporaryDirectory() as folder:
            with log_to(folder):
                sweeps.log_a_loss(points, keys=sweeps.KEYS)
            peak = printed(PEAK, folder, f"summarize(folder)['points'].sum() == {points}")
            yield Row(f"Memory to summarize {points:,}", "the limit", peak, 100, "MiB", None, 1)


def help_row():
    def seconds(*command):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    ours = partial(seconds, os.path.join(os.path.dirname(sys.executable), "multistep"), "--help")
    times = medians(ours, partial(seconds, sys.executable, "-c", "import numpy"), rounds=15)
    return Row("multistep --help", 'python -c "import numpy"', *times, "s", None, 3)


def reading_rows():
    yield from interleaved_rows()
    yield one_key_row()
    yield from long_run_rows()
    yield help_row()
