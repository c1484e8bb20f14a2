"""Compares our side of each row with another commit's: `against.py COMMIT [GROUP...]`.

Each commit runs its own benchmarks in a process of its own, since those use private names. The two
take turns round by round, so that a noisy moment hits them alike.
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

# Of a commit's benchmarks it needs only `run.main`, `measure.medians` and `measure.Row`.
MEASURE = """
import contextlib, json, os, sys
import measure
group, file, mine, theirs = *sys.argv[1:3], *map(int, sys.argv[3:])
rows, cells, medians, driver = [], measure.Row.cells, measure.medians, os.getpid()

def in_turn(first, *others, **options):
    def after_theirs():
        with contextlib.suppress(BrokenPipeError):  # the other has finished
            os.write(theirs, b".")
        os.read(mine, 1)
        return first()

    # Ray's workers do not have the pipes. They measure within their driver's turn.
    return medians(after_theirs if os.getpid() == driver else first, *others, **options)

measure.medians, measure.Row.cells = in_turn, lambda row: rows.append(row) or cells(row)
os.read(mine, 1)
import run
run.main([group])
open(file, "w").write(json.dumps(rows))
"""


def rows_of(trees, group, scratch):
    """A byte in its pipe gives a process the turn, and so does the other's end."""
    pipes, started = [os.pipe(), os.pipe()], []
    os.write(pipes[0][1], b".")
    for tree, (mine, _), (_, theirs) in zip(trees, pipes, pipes[::-1], strict=True):
        file = Path(scratch, f"{len(started)}.json")
        command = [sys.executable, "-c", MEASURE, group, file, str(mine), str(theirs)]
        environment = os.environ | {"PYTHONPATH": f"{tree}{os.pathsep}{tree}/benchmarks"}
        options = {"cwd": scratch, "env": environment, "pass_fds": (mine, theirs)}
        started.append((subprocess.Popen(command, stdout=sys.stderr, **options), file))
    for end in (*pipes[0], *pipes[1]):
        os.close(end)
    if any([process.wait() for process, _ in started]):  # noqa: C419 (wait for both)
        sys.exit(f"the group {group} has failed")
    return [{tuple(r[:2]): Row(*r) for r in json.loads(file.read_text())} for _, file in started]


def main(commit, *groups):
    check(groups)
    with tempfile.TemporaryDirectory() as other, tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        show_header()
        for group in groups or GROUPS:
            ours, theirs = rows_of([ROOT, other], group, scratch)
            for name in [name for name in ours if name in theirs]:
                row = ours[name]
                show(
                    Row(row.work, commit, row.ours, theirs[name].ours, row.unit, None, 1.05).cells()
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
