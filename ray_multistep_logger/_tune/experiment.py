"""The driver's side of one Tune run."""

import posixpath
import time
from collections import OrderedDict, deque
from functools import partial
from typing import Any

from .. import _limits, _ray_compat
from .._batch import MARK, Origin, Packed
from .._delivery.receiver import Receiver, Write
from .._events.folder import SUFFIX
from .._runs.outputs import Outputs
from .._storage.location import Location, open_log_dir
from .._trouble import Trouble, warn
from . import carrier
from .greeting import Greeter
from .options import Options
from .postponed import Postponed
from .trial_run import TrialRun

# Ray's sync cuts each stored file to nothing before it copies the staging folder's over it.
_LIVE_COPIES = [f"*tfevents*{SUFFIX}", "*/projector_config.pbtxt"]
_LIVE_COPIES += [f"*/*[0-9]/*/{name}" for name in ("tensors.tsv", "metadata.tsv", "sprite.png")]


class Experiment:
    """Every method may be called twice for one event, by two callbacks, and then acts once."""

    def __init__(self, options: Options, first_trial: Any) -> None:
        self._options = options
        self._trouble = Trouble()
        self._outputs = self._open(first_trial)
        self._postponed = Postponed()
        self._receiver = Receiver(
            _ray_compat.paths_of_trial(first_trial).experiment, self._find, self._trouble
        )
        self._greeter = Greeter(self._receiver)
        self._all_trials: list[Any] = []
        self._runs: dict[str, TrialRun] = {}  # by folder
        self._unfinished: OrderedDict[str, Any] = OrderedDict()
        self._finished: deque[tuple[float, TrialRun]] = deque()  # each with when to release it
        self._turn = 0
        self._last_result: dict[str, Any] | None = None
        given = {kind.__name__ for c in _ray_compat.tune_callbacks() for kind in type(c).__mro__}
        for tracker in options.trackers:
            if tracker.replaces in given:
                warn(
                    f"{type(tracker).__name__} gives all that Ray's {tracker.replaces} does, and "
                    f"with both, each trial has two runs. Remove {tracker.replaces} from callbacks."
                )

    def start_trial(self, trial: Any) -> None:
        run = self._run(trial)
        if run.started_in == self._turn:
            return
        run.started_in = self._turn
        self._postponed.catch_up()
        self._receiver.drain()  # the last attempt's end, and this one's `setup()`
        if saved := _ray_compat.latest_checkpoint(trial):
            folder, name, _ = saved
            donor = self._runs.get(folder)
            if donor and donor.trial.is_saving and not donor.has_mark(name):
                donor.add_checkpoint(name)  # PBT has handed it on before Tune has told us of it
        resume = run.start()
        self._unfinished[trial.trial_id] = trial
        greeting = {
            "mailbox": self._receiver.mailbox,
            "run": _ray_compat.folder_of(trial),
            "attempt": run.attempts,
            "live_interval": self._options.live_interval,
            "resumes": resume is not None,
            "resume": resume,
        }
        self._greeter.greet(trial, greeting)

    def add_result(self, trial: Any, result: dict[str, Any]) -> None:
        if result is self._last_result:
            return
        self._last_result, run = result, self._run(trial)
        batches = carrier.unload(result)
        if any(map(_has_mark, batches)):  # what other processes logged before it must come first
            self._receiver.drain()
        with self._postponed.holding():
            for packed in batches:
                self._receiver.receive(packed, partial(run.writer, rode=True))
            run.add_result(result)

    def add_checkpoint(self, trial: Any, path: str) -> None:
        self._run(trial).add_checkpoint(posixpath.basename(path.rstrip("/")))

    def end_trial(self, trial: Any, *, failed: bool) -> None:
        run = self._run(trial)
        if not run.attempts and failed:  # it failed in `setup()`
            run.start()
        elif not self._unfinished.pop(trial.trial_id, None):
            return
        run.finish(failed=failed)
        self._finished.append((time.monotonic() + _limits.RELEASE_AFTER, run))
        if not self._unfinished:
            # No hook runs while the last workers shut down, so replace a dead mailbox now.
            self._receiver.drain()

    def poll(self, trials: list[Any]) -> None:
        self._postponed.catch_up()
        self._turn += 1
        self._all_trials = trials
        self._receiver.poll()
        self._greeter.poll()
        # A time budget or a stopper ends all trials at once, with no hook. (Ctrl-C does so after
        # the last poll, and rightly gets no final status: those trials can be restored.)
        while (trial := next(iter(self._unfinished.values()), None)) and trial.is_finished():
            self.end_trial(trial, failed=trial.status == trial.ERROR)
        while self._finished and self._finished[0][0] <= time.monotonic():
            self._finished.popleft()[1].release()

    def sync(self) -> None:
        self._postponed.catch_up()
        self._receiver.drain()
        self._outputs.sync()

    def close(self) -> None:
        self._postponed.catch_up()
        self._receiver.close()
        self._greeter.poll()
        self._outputs.close()

    def _open(self, trial: Any) -> Outputs:
        paths = _ray_compat.paths_of_trial(trial)
        root = Location.on(paths.filesystem, paths.experiment)
        options = self._options
        open_outputs = partial(
            Outputs, live_interval=options.live_interval, marks=root, trackers=options.trackers
        )
        if log_dir := open_log_dir(self._options.log_dir, self._trouble):
            outputs = open_outputs(log_dir, self._trouble)
        else:
            live_copy = Location(_ray_compat.staging_folder(trial, _LIVE_COPIES))
            outputs = open_outputs(root, self._trouble, live_copy=live_copy)
        outputs.point_to(self._options.log_dir if log_dir else None)
        return outputs

    def _run(self, trial: Any) -> TrialRun:
        if _ray_compat.folder_of(trial) not in self._runs:
            run = TrialRun(trial, self._outputs, self._options, self._postponed, self._trouble)
            self._runs[_ray_compat.folder_of(trial)] = run
        return self._runs[_ray_compat.folder_of(trial)]

    def _find(self, origin: Origin) -> Write | None:
        run = self._runs.get(origin.run)
        if run is None:
            # Still in `setup()`, so among the newest. Or another run's, with the same storage path.
            found = (
                t for t in reversed(self._all_trials) if _ray_compat.folder_of(t) == origin.run
            )
            run = next(map(self._run, found), None)
        return run.writer(origin, rode=False) if run else None


def _has_mark(packed: Packed) -> bool:
    """A mark is always the last column of its batch."""
    columns = packed[-1]
    return bool(columns) and MARK in columns[-1][2:3]
