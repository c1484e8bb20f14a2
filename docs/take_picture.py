"""Takes the manual's pictures, of real runs, and of a real TensorBoard in Chromium."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

import numpy as np
from PIL import Image

from helpers import run_script, wait_for
from offline import stay_on_loopback
from ray_multistep_logger import log_series, log_to, plot_scalars
from servers import TensorBoard

DOCS = Path(__file__).absolute().parent


def screenshot(board, tags, folder):
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not browser:
        sys.exit("Put chromium on PATH, or set CHROMIUM to its path.")
    cards = json.dumps([{"plugin": "scalars", "tag": tag} for tag in tags])
    # WebGL may not have drawn yet when the screenshot is taken, and SVG has.
    query = urllib.parse.urlencode({"pinnedCards": cards, "smoothing": 0, "forceSVG": "true"})
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--hide-scrollbars",
        "--window-size=1500,620",
        "--virtual-time-budget=20000",
        f"--user-data-dir={folder}/profile",
        f"--screenshot={folder}/screenshot.png",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    subprocess.run([browser, *flags, f"{board.url}/?{query}#timeseries"], check=True, timeout=120)
    return Image.open(f"{folder}/screenshot.png")


def quickstart(folder):
    subprocess.run([sys.executable, DOCS.parent / "examples/quickstart.py"], cwd=folder, check=True)
    [experiment] = Path(folder, "results").iterdir()
    with TensorBoard(experiment) as board:
        for trial in experiment.glob("lr=*"):
            wait_for(lambda run=trial.name: len(board.curve(run, "epoch/accuracy")) == 20)
        page = screenshot(board, ["batch/loss", "epoch/accuracy"], folder)
    return page.crop((0, 0, 1248, 606))  # less the settings


def spike(folder):
    steps = np.arange(500_000)
    loss = 1 + 4 * np.exp(-steps / 60_000) + np.random.default_rng(0).normal(0, 0.1, len(steps))
    loss[212_345], loss[401_234] = 12, np.nan
    with log_to(f"{folder}/logs/run"):
        log_series("loss", loss)
    with TensorBoard(f"{folder}/logs") as board:
        wait_for(lambda: [point for point in board.curve("run", "loss") if point[0] == steps[-1]])
        theirs = screenshot(board, ["loss"], folder).crop((318, 165, 780, 505))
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
    for take in (quickstart, spike, paper):
        if take.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                take(folder).save(DOCS / f"{take.__name__}.png", optimize=True)
