"""Prints one table of our speed against its peers'. Name groups to run only those."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

HEADER = ("Work", "Against", "Ours", "Theirs", "Ratio", "Goal", "Met")
WIDTHS = (60, 35, 9, 9, 15, 8, 3)


def show(cells):
    print("|", " | ".join(map(str.ljust, cells, WIDTHS)), "|", flush=True)


def main(names):
    from offline import stay_on_loopback

    stay_on_loopback()
    import calls
    import in_process
    import reading
    import real_trials
    import wiring

    groups = {
        "trials": real_trials.speed_rows,
        "logging": calls.call_rows,
        "writing": in_process.writing_rows,
        "reading": reading.reading_rows,
        "scaling": in_process.scaling_rows,
        "storage": in_process.storage_rows,
        "memory": real_trials.memory_rows,
        "checkpoints": wiring.checkpoint_rows,
        "tasks": wiring.task_rows,
        "trackers": wiring.tracker_rows,
        "adoption": calls.adoption_rows,
    }
    if unknown := set(names) - set(groups):
        sys.exit(f"no group {', '.join(unknown)}; there are {', '.join(groups)}")
    show(HEADER)
    show(["-" * width for width in WIDTHS])
    for name in names or groups:
        for row in list(groups[name]()):
            show(row.cells())


if __name__ == "__main__":
    main(sys.argv[1:])
