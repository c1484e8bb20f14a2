"""The package's folders show the way of a point."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_it_has_at_most_twelve_private_entries():
    entries = (ROOT / "ray_multistep_logger").glob("_[!_]*")
    assert len(list(entries)) <= 12


def test_imports_go_one_way():
    pytest.importorskip("importlinter")
    source = "from importlinter.cli import lint_imports; exit(lint_imports(no_cache=True))"
    done = subprocess.run([sys.executable, "-c", source], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
