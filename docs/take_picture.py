"""Takes the README's picture: runs the quickstart, and opens its TensorBoard in Chromium."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

from PIL import Image

from helpers import wait_for
from offline import stay_on_loopback
from servers import TensorBoard

DOCS = Path(__file__).absolute().parent
PICTURE = DOCS / "quickstart.png"
PINNED = ["batch/loss", "epoch/accuracy"]


def screenshot(browser, url, profile):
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
        f"--user-data-dir={profile}",
        f"--screenshot={PICTURE}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    subprocess.run([browser, *flags, url], check=True, timeout=120)
    Image.open(PICTURE).crop((0, 0, 1248, 606)).save(PICTURE, optimize=True)  # less the settings


def main():
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not browser:
        sys.exit("Put chromium on PATH, or set CHROMIUM to its path.")
    stay_on_loopback()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, DOCS.parent / "examples/quickstart.py"], cwd=folder, check=True
        )
        [experiment] = Path(folder, "results").iterdir()
        with TensorBoard(experiment) as board:
            for trial in experiment.glob("lr=*"):
                wait_for(lambda run=trial.name: len(board.curve(run, "epoch/accuracy")) == 20)
            cards = json.dumps([{"plugin": "scalars", "tag": tag} for tag in PINNED])
            # WebGL may not have drawn yet when the screenshot is taken, and SVG has.
            query = urllib.parse.urlencode(
                {"pinnedCards": cards, "smoothing": 0, "forceSVG": "true"}
            )
            screenshot(browser, f"{board.url}/?{query}#timeseries", Path(folder, "profile"))


if __name__ == "__main__":
    main()
