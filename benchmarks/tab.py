"""The TensorBoard tab, in a real TensorBoard and Chromium."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

import sweeps
from browser import chromium, open_page
from helpers import wait_for
from measure import KEY, Row, medians
from ray_multistep_logger import log_to
from servers import TensorBoard

# TensorBoard as it is without us, by way of the one function that finds plugins.
START = """
import sys
from tensorboard import default, main

found = default._iter_entry_points
if sys.argv.pop(1) == "without":
    default._iter_entry_points = lambda group: [e for e in found(group) if e.name != "multistep"]
main.run_main()
"""


def write_runs(folder, runs, points):
    for run in range(runs):
        with log_to(f"{folder}/run_{run}"):
            sweeps.log_a_loss(points, run)


def has_read(board):
    return wait_for(lambda: "runs" in board.get("plugin/multistep/runs"), 300)


def seconds_to_our_chart(browser, folder, runs):
    with TensorBoard(folder) as board, open_page(browser) as page:
        start = time.perf_counter()
        page.goto(f"{board.url}/#multistep")
        lines = page.frame_locator("iframe[src*=multistep]").locator("path.js-fill")
        lines.nth(runs - 1).wait_for(state="attached", timeout=300_000)
        return time.perf_counter() - start


def seconds_to_their_points(folder, runs, points):
    """Until their server has sent the chart's points. Their page would still have to draw those."""

    def is_loaded():
        time.sleep(0.2)
        tags = board.get("plugin/timeseries/tags")["scalars"]["runTagInfo"]
        return len(tags) == runs

    with TensorBoard(folder, True, f"--samples_per_plugin=scalars={points}") as board:
        start = time.perf_counter()
        wait_for(is_loaded, 300)
        for run in range(runs):  # one at a time, as all of them at once can fill the memory
            wait_for(lambda run=run: len(board.curve(f"run_{run}", KEY)) == points, 300)
        return time.perf_counter() - start


def first_chart_rows(runs=20, points=500_000):
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        write_runs(folder, runs, points)
        [ours] = medians(partial(seconds_to_our_chart, browser, folder, runs), rounds=3)
        theirs = seconds_to_their_points(folder, runs, points)
        work = f"The first chart of {runs} runs of {points:,} points"
        yield Row(work, "TensorBoard's server, sending them", ours, theirs, "s", 3)

        with TensorBoard(folder, True) as board:
            board.get("plugins_listing")
            before = (process := psutil.Process(board.process.pid)).memory_info().rss
            has_read(board)
            board.get("plugin/multistep/chart", key=KEY, run=[f"run_{run}" for run in range(runs)])
            more = (process.memory_info().rss - before) / (runs * points)
        yield Row(
            "The server's memory, for each of those points", "the limit", more, 32, "B", None, 1
        )


def zoom_rows(sizes=(10**7, 10**5)):
    def zoom(points):
        """To a third of the curve."""
        query = {"key": KEY, "run": f"{points:08}/run_0", "start": points / 3, "stop": points / 1.5}
        start = time.perf_counter()
        answers[points] = len(json.dumps(board.get("plugin/multistep/chart", **query)))
        return 1000 * (time.perf_counter() - start)

    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        for points in sizes:
            write_runs(Path(folder, f"{points:08}"), 1, points)
        with TensorBoard(folder) as board:
            has_read(board)
            wait_for(lambda: len(board.get("plugin/scalars/tags")) == 2)  # their loader is idle
            times = medians(*(partial(zoom, points) for points in sizes), rounds=41)
    yield Row("A zoom on a curve of 10,000,000 points", "on 100,000", *times, "ms", None, 3)
    yield Row("The size of that answer", "on 100,000", *map(answers.get, sizes), "B", None, 1)


def start_row():
    def seconds(how):
        board = TensorBoard(folder)
        board.command = (*board.command[:2], "-c", START, how, *board.command[4:])
        start = time.perf_counter()
        with board:
            assert ("multistep" in board.get("plugins_listing")) == (how == "with")
            return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        times = medians(partial(seconds, "with"), partial(seconds, "without"), rounds=25)
    return Row("TensorBoard's start, with us installed", "without", *times, "s", None, 1.05)


def tab_rows():
    yield from first_chart_rows()
    yield from zoom_rows()
    yield start_row()
