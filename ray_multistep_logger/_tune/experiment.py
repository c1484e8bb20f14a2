"""The driver's side of one Tune run."""

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _limits, _ray_compat
from .._batch import IN_SETUP, ROW, Column, Origin, join
from .._delivery.receiver import Receiver, Write
from .._events import hparams, summaries
from .._journal.journal import Journal
from .._runs.outputs import Outputs
from .._storage.location import Location, open_log_dir
from .._trouble import Trouble
from . import carrier, results
from .greeting import Greeter
from .staging import leave_out_of_sync


class Options(NamedTuple):
    """Each has a default, for callbacks that were saved before it existed."""

    log_dir: str | None = None
    live_interval: float | None = _limits.LIVE_INTERVAL
    hparams: str = "searched"
    result_prefix: str = "ray/tune"
    result_step_key: str | None = None


@dataclass
class _Trial:
    trial: Any
    journal: Journal
    attempts: int = 0
    started_in: int = -1  # the turn of Tune's loop
    logged: set[str] = field(default_factory=set)  # keys
    first_config: dict[str, hparams.Value] = field(default_factory=dict)
    noted: Any = None  # the checkpoint of the last PBT exploit
    noted_at: int = -1


class Experiment:
    """Every method may be called twice for one event, by two callbacks, and then acts once."""

    def __init__(self, options: Options, first_trial: Any) -> None:
        self._options = options
        self._trouble = Trouble()
        if log_dir := open_log_dir(options.log_dir, self._trouble):
            self._outputs = Outputs(log_dir, self._trouble)
        else:
            storage = first_trial.storage
            root = Location.on(storage.storage_filesystem, storage.experiment_fs_path)
            live_copy = Location(storage.experiment_driver_staging_path)
            leave_out_of_sync(storage.syncer, live_copy.path)
            self._outputs = Outputs(root, self._trouble, live_copy)
        self._receiver = Receiver(first_trial.remote_experiment_path, self._find, self._trouble)
        self._greeter = Greeter(self._receiver)
        self._all_trials: list[Any] = []
        self._trials: dict[str, _Trial] = {}
        self._by_folder: dict[str, _Trial] = {}
        self._unfinished: OrderedDict[str, Any] = OrderedDict()
        self._turn = 0
        self._last_result: dict[str, Any] | None = None

    def start_trial(self, trial: Any) -> None:
        state = self._state(trial)
        if state.started_in == self._turn:
            return
        self._receiver.drain()  # the last attempt's end, and this one's `setup()`
        state.started_in = self._turn
        state.attempts += 1
        resumed_from = _ray_compat.resume_metrics(trial)
        greeting = {
            "mailbox": self._receiver.mailbox,
            "run": trial.relative_logdir,
            "attempt": state.attempts,
            "live_interval": self._options.live_interval,
            "resumes": bool(resumed_from),
        }
        self._greeter.greet(trial, greeting)
        if state.attempts == 1:
            self._begin(state)
        if resumed_from.get("trial_id", trial.trial_id) != trial.trial_id:
            self._note_exploit(state, resumed_from)

    def add_result(self, trial: Any, result: dict[str, Any]) -> None:
        if result is self._last_result:
            return
        self._last_result = result
        state = self._state(trial)
        for packed in carrier.unload(result):
            self._receiver.receive(packed, lambda origin: self._writer(state, origin, rode=True))
        columns = results.result_columns(
            result, self._options.result_prefix, self._options.result_step_key, self._trouble
        )
        if shared := state.logged.intersection(column[1] for column in columns):
            self._trouble.warn_once(
                "shared",
                f"{min(shared)!r} is both logged and reported, on different axes. TensorBoard gets "
                "the logged points only. Set `result_prefix` to see both.",
            )
            columns = [column for column in columns if column[1] not in shared]
        state.journal.write(columns, f"results {state.attempts}", state.attempts)

    def end_trial(self, trial: Any, *, failed: bool) -> None:
        state = self._state(trial)
        if not state.attempts and failed:  # it failed in `setup()`
            state.attempts = 1
            self._begin(state)
        if not self._unfinished.pop(trial.trial_id, None):
            return
        if self._options.hparams != "none":
            _write_row(state, hparams.END, hparams.end(failed=failed))
        if not self._unfinished:
            # No hook runs while the last workers shut down, so replace a dead mailbox now.
            self._receiver.drain()

    def poll(self, trials: list[Any]) -> None:
        self._turn += 1
        self._all_trials = trials
        self._receiver.poll()
        self._greeter.poll()
        # A time budget or a stopper ends all trials at once, with no hook. (Ctrl-C does so after
        # the last poll, and rightly gets no final status: those trials can be restored.)
        while (trial := next(iter(self._unfinished.values()), None)) and trial.is_finished():
            self.end_trial(trial, failed=trial.status == trial.ERROR)

    def sync(self) -> None:
        self._receiver.drain()
        self._outputs.sync()

    def close(self) -> None:
        self._receiver.close()
        self._greeter.poll()
        self._outputs.close()

    def _state(self, trial: Any) -> _Trial:
        if trial.trial_id not in self._trials:
            trial.init_local_path()
            journal = self._outputs.open(trial.relative_logdir)
            self._trials[trial.trial_id] = self._by_folder[trial.relative_logdir] = _Trial(
                trial, journal
            )
        return self._trials[trial.trial_id]

    def _find(self, origin: Origin) -> Write | None:
        state = self._by_folder.get(origin.run)
        if state is None:
            # Still in `setup()`, so among the newest. Or another run's, with the same storage path.
            found = (t for t in reversed(self._all_trials) if t.relative_logdir == origin.run)
            state = next(map(self._state, found), None)
        return self._writer(state, origin, rode=False) if state else None

    def _writer(self, state: _Trial, origin: Origin, *, rode: bool) -> Write | None:
        pending = state.trial.status == state.trial.PENDING
        attempt = origin.attempt or state.attempts + pending
        if origin.attempt == IN_SETUP and not rode:
            if _ray_compat.resume_metrics(state.trial):
                return None  # `setup()` repeating itself before a restore
            if not pending:
                # With `reuse_actors`, Tune may set up an actor and then run the trial on another.
                # What the spare one logs must supersede nothing.
                attempt = IN_SETUP

        def write(columns: list[Column]) -> None:
            # A trial's own HParams row is ours, whatever its framework would put there.
            columns = [column for column in columns if column[:2] != ("", hparams.START)]
            state.logged.update(column[1] for column in columns if not column[0])
            state.journal.write(columns, origin.sender, attempt)

        return write

    def _begin(self, state: _Trial) -> None:
        self._unfinished[state.trial.trial_id] = state.trial
        if self._options.hparams != "none":
            values = results.hparam_values(state.trial, self._options.hparams)
            _write_row(state, hparams.START, hparams.start(values))
            state.first_config = hparams.flatten(state.trial.config)

    def _note_exploit(self, state: _Trial, donor: dict[str, Any]) -> None:
        if state.trial.checkpoint is state.noted:  # a failure has brought the trial back to it
            return
        state.noted = state.trial.checkpoint
        # A step that did not grow would hide the earlier notes.
        state.noted_at = max(donor.get("training_iteration", 0), state.noted_at + 1)
        tag = join(self._options.result_prefix, "pbt_exploit")
        note = results.exploit_note(state.trial, donor, self._options.hparams, state.first_config)
        item = (state.noted_at, time.time(), summaries.text(tag, note))
        state.journal.write([("", tag, "text", item)], "notes", state.attempts)


def _write_row(state: _Trial, tag: str, summary: bytes) -> None:
    state.journal.write([("", tag, ROW, (0, time.time(), summary))], "notes", state.attempts)
