"""Takes the manual's pictures, of real runs, and of a real TensorBoard in Chromium."""

import io
import json
import sys
import tempfile
import urllib.parse
from pathlib import Path

import numpy as np
from PIL import Image

import sweep
from browser import chromium, open_page
from helpers import run_script, wait_for
from offline import stay_on_loopback
from ray_multistep_logger import log_series, log_to, plot_scalars
from servers import TensorBoard

DOCS = Path(__file__).absolute().parent


def screenshot(url, prepare, **options):
    with chromium() as browser, open_page(browser, **options) as page:
        page.goto(url)
        element = prepare(page) or page
        page.wait_for_timeout(3000)  # nothing says when all is drawn
        return Image.open(io.BytesIO(element.screenshot()))


def tab(folder):
    def choose(page):
        frame = page.frame_locator("iframe[src*=multistep]")
        frame.get_by_role("button", name=sweep.label(2)).click()
        for trial in (1, 3, sweep.SPIKED, sweep.DIVERGED):
            frame.get_by_label(f"Draw {sweep.label(trial)}").check()
        frame.get_by_label("Sort by").select_option("key:val/loss")
        frame.get_by_label("Checkpoints").check()

    sweep.write_sweep(folder := f"{folder}/sweep")
    with TensorBoard(folder) as board:
        return screenshot(
            f"{board.url}/#multistep", choose, viewport={"width": 1500, "height": 860}
        )


def spike(folder):
    steps = np.arange(500_000)
    loss = 1 + 4 * np.exp(-steps / 60_000) + np.random.default_rng(0).normal(0, 0.1, len(steps))
    loss[212_345], loss[401_234] = 12, np.nan
    with log_to(f"{folder}/logs/run"):
        log_series("loss", loss)
    cards = json.dumps([{"plugin": "scalars", "tag": "loss"}])
    query = urllib.parse.urlencode({"pinnedCards": cards, "smoothing": 0, "forceSVG": "true"})
    with TensorBoard(f"{folder}/logs") as board:
        wait_for(lambda: [point for point in board.curve("run", "loss") if point[0] == steps[-1]])
        url = f"{board.url}/?{query}#timeseries"
        theirs = screenshot(url, lambda page: page.locator("card-view").first)
    plot_scalars(f"{folder}/logs").savefig(f"{folder}/ours.png", dpi=100)
    ours = Image.open(f"{folder}/ours.png")
    both = Image.new("RGB", (theirs.width + 30 + ours.width, ours.height), "white")
    both.paste(theirs, (0, 0))
    both.paste(ours, (theirs.width + 30, 0))
    return both


def paper(folder):
    source = (DOCS.parent / "examples/paper_figure.py").read_text()
    run_script(folder, source.replace('"figure.pdf"', '"figure.png", dpi=110'))
    return Image.open(f"{folder}/figure.png").copy()


if __name__ == "__main__":
    stay_on_loopback()
    for take in (tab, spike, paper):
        if take.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                take(folder).save(DOCS / f"{take.__name__}.png", optimize=True)
