"""Reading and plotting."""

import io
import subprocess
import sys
import tempfile
from functools import partial

from tbparse import SummaryReader
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from in_process import series_to_file
from measure import KEY, Row, cpu_microseconds, medians
from ray_multistep_logger import log_series, log_to, plot_scalars, read_scalars

PEAK = """
import re, sys
from ray_multistep_logger import read_scalars

def memory(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

open("/proc/self/clear_refs", "w").write("5")
before = memory("VmRSS")
assert len(read_scalars(sys.argv[1], keys="sparse")) == 20
print(memory("VmHWM") - before)
"""


def memory_row(folder, points):
    with log_to(folder):
        log_series("sparse", range(20))
    peak = float(subprocess.check_output([sys.executable, "-c", PEAK, folder]))
    return Row(f"Memory to read 20 points of {points:,}", "the limit", peak, 40, "MiB", None, 1)


def reading_rows(points=2 * 10**6):
    with tempfile.TemporaryDirectory() as folder:
        series_to_file(points)(folder)

        def accumulate():
            assert len(EventAccumulator(folder, {"scalars": 0}).Reload().Scalars(KEY)) == points

        [ours] = medians(partial(cpu_microseconds, partial(read_scalars, folder), points))
        for name, peer in [
            ("EventAccumulator", accumulate),
            ("tbparse", partial(SummaryReader, folder)),
        ]:
            yield Row(
                f"read_scalars of {points:,}", name, ours, cpu_microseconds(peer, points), "us", 60
            )
        yield memory_row(folder, points)

    with tempfile.TemporaryDirectory() as folder:
        series_to_file(10**7)(folder)
        both = lambda: plot_scalars(folder).savefig(io.BytesIO()), partial(read_scalars, folder)
        times = medians(*(partial(cpu_microseconds, work, 10**6) for work in both), rounds=3)
        yield Row("plot_scalars of 10,000,000, to a PNG", "read_scalars", *times, "s", None, 2)
        yield memory_row(folder, 10**7)
