"""Compares our side of each row with another commit's: `against.py COMMIT [GROUP...]`.

Each commit runs its own benchmarks, since those use private names. The two take turns, group by
group, in new processes, and each row's best round counts.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Row
from run import GROUPS, check, show, show_header

ROOT = Path(__file__).parents[1]
ROUNDS = int(os.environ.get("ROUNDS", 3))

# It uses no more of a commit's `run.py` than `main`, and of its `measure.py` than `Row`.
MEASURE = """
import json, sys
import measure, run
rows, cells = [], measure.Row.cells
measure.Row.cells = lambda row: rows.append(row) or cells(row)
run.main([sys.argv[1]])
open(sys.argv[2], "w").write(json.dumps(rows))
"""


def rows_of(tree, group, scratch):
    file = Path(scratch, "rows.json")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([f"{tree}", f"{tree}/benchmarks"])}
    command = [sys.executable, "-c", MEASURE, group, file]
    subprocess.run(command, cwd=scratch, env=environment, stdout=sys.stderr, check=True)
    return {tuple(row[:2]): Row(*row) for row in json.loads(file.read_text())}


def main(commit, *groups):
    check(groups)
    with tempfile.TemporaryDirectory() as other, tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        show_header()
        for group in groups or GROUPS:
            rounds = [[rows_of(t, group, scratch) for t in (ROOT, other)] for _ in range(ROUNDS)]
            ours, theirs = zip(*rounds, strict=True)
            for name in [name for name in ours[0] if name in theirs[0]]:
                best = (min(rows[name].ours for rows in side) for side in (ours, theirs))
                show(Row(name[0], commit, *best, ours[0][name].unit, None, 1.05).cells())


if __name__ == "__main__":
    main(*sys.argv[1:])
