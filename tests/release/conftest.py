"""For the tab's tests: Chromium, and a real TensorBoard with the installed wheel."""

import contextlib
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser import chromium, open_page
from helpers import pip
from servers import TensorBoard
from tab_page import Tab, link

ROOT = Path(__file__).parents[2]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    pip(sys.executable, "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT)
    pip(sys.executable, "install", "--no-deps", f"--target={folder}/lib", *folder.glob("*.whl"))
    return f"PYTHONPATH={folder}/lib"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    def visit(url, **options):
        pages.append(page := stack.enter_context(open_page(browser, **options)))
        return Tab(page, url)

    pages = []
    with contextlib.ExitStack() as stack:
        yield visit
        hosts = {
            url.split("/")[2] for page in pages for url in page.requests_made if "//" in url[:8]
        }
        assert {host.partition(":")[0] for host in hosts} == {"127.0.0.1"}


@pytest.fixture
def serve(installed, visit):
    """Shows a folder of the test's own."""

    def serve(folder, load_fast=True, *variables, **view):
        board = stack.enter_context(
            TensorBoard(folder, load_fast, variables=[installed, *variables])
        )
        tabs.append(tab := visit(link(f"{board.url}/", **view)))
        tab.board = board
        return tab

    tabs = []
    with contextlib.ExitStack() as stack:
        yield serve
        for tab in tabs:
            tab.page.close()
