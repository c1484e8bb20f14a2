"""The driver's side of one trial: its attempts, results and checkpoints."""

import time
from typing import Any

from ..._base import hparams, summaries
from ..._base.folders import join
from ..._base.messages import ROW, Item, Message, Points, Reservation, Resume, StoreNow, Update
from ..._base.trouble import Trouble
from ..._delivery.batch import Origin
from ..._runs.alerts.watch import NO_GOOD_CHECKPOINT
from ..._runs.driver import Outputs
from ..._runs.journal.marks import Mark
from ..._runs.options import Options
from ..._runs.run import without_row
from ..._runs.trackers.tracker import RunInfo, id_of_trial
from . import configs, ray_api, ray_controller
from .results import Results

_RESULTS, _WORKER = _STREAMS = "results", "worker"


class TrialRun:
    def __init__(self, trial: Any, outputs: Outputs, options: Options, trouble: Trouble) -> None:
        self.trial = trial
        self.starts = 0
        self.is_starting = True  # Tune has not started it yet, or is doing so now
        self.started_in = -1  # the turn of Tune's loop
        self.has_just_saved = False  # no result has come since its last checkpoint
        self.unconfirmed = 0  # bytes in results, since the last receipt that went to the actor
        self._outputs = outputs
        self._options = options
        paths = ray_api.paths_of_trial(trial)
        experiment, self._folder = paths.experiment_name, paths.trial_folder
        info = RunInfo(
            id_of_trial(experiment, trial.trial_id), str(trial), experiment, trial.trial_id
        )
        self._run = outputs.open(info, self._folder)
        self.journal, self.watch = self._run.journal, self._run.watch
        self._config = configs.Config(trial, options.hparams, trouble)
        self._results = Results(options.result_prefix, options.result_step_key, trouble)
        self._noted: tuple[Any, int] = (None, -1)  # the last PBT exploit's checkpoint and step
        self._checkpoint = ""  # the attempt's latest
        self.actor: str | None = None  # that Tune last started the trial on
        self._resumed = False
        self._inherited: tuple[Any, int] = (None, 0)  # the last donor's checkpoint, and since when
        self._train_has_saved = False  # a Train run in the trial, since an alert's bad point
        self.reservation: Any = None  # the placement group of a Train run in the trial
        self.begun_in_setup = False  # the attempt has begun, and Tune has yet to start it
        self._waiting: list[tuple[Origin, list[Message]]] = []  # from tasks of a `setup()`

    def start(self) -> Resume | None:
        saved = ray_api.latest_checkpoint(self.trial)
        mark = self._begin(saved) if saved or not self.begun_in_setup else None
        self.starts, self.is_starting = self.starts + 1, False
        self.actor, self._resumed = ray_api.actor_id_of(self.trial), saved is not None
        self._checkpoint, self.begun_in_setup = "", False
        self.watch.restart_clock([_WORKER])
        self._run.set_status("running")
        if self._options.system_every:
            self._run.take_readings()
        self._config.read()
        self._run.configure(self._config.settings)
        if self._options.trackers:
            hparams.warn_hidden(self._config.hidden)
        if saved or self.starts > 1 or self.trial.last_result.get("training_iteration"):
            self._run.show_restart(saved.metrics.get("training_iteration", 0) if saved else 0)
        if self.starts == 1 and self._options.hparams != "none":
            self._write_row(hparams.START, hparams.start(self._config.row()))
        if saved and saved.trial_folder != self._folder:
            self._note_exploit(saved.metrics)
        if saved:  # `setup()` has repeated itself, and so have its tasks
            self._waiting.clear()
        self.write_waiting()
        return mark.for_senders() if mark else None

    def write_waiting(self) -> None:
        """A trial that Tune has never started has no actor to tell its tasks from others by."""
        for origin, messages in self._waiting:
            is_ours = not (self.actor or ray_api.latest_checkpoint(self.trial))
            self._write(
                origin._replace(attempt=self.journal.attempt) if is_ours else origin, messages
            )
        self._waiting.clear()

    def to_points(self, result: dict[str, Any]) -> list[Points]:
        return self._results.points(result, self._config.changing)

    def add_result(self, points: list[Points]) -> None:
        self.watch.clock.note_progress()
        self.journal.write(list(map(self._results.without_logged, points)), _RESULTS)

    def add_checkpoint(self, name: str) -> None:
        if name == self._checkpoint:  # PBT asks a function for its last one again
            return
        self._checkpoint, self.has_just_saved = name, True
        self.watch.clock.note_progress()
        self.journal.marks.reach(_RESULTS, name, name)
        if (kept := ray_api.kept_checkpoints(self.trial)) is not None:
            # Tune has not counted this one yet, so the one before stays a little longer.
            self._run.mark_files.keep_only([name, *kept])

    def hand_on(self, checkpoint: str) -> None:
        """A trial resumes one of our checkpoints, which PBT may do before Tune tells us of it."""
        if self.journal.marks.reached_by(checkpoint) == {_WORKER}:
            self.add_checkpoint(checkpoint)
        self.journal.marks.store_unfinished()

    def receive(self, origin: Origin, messages: list[Message]) -> None:
        """Only what comes from a `setup()` has no attempt yet, and has its actor's id instead."""
        is_coming = self.trial.status == self.trial.PENDING or self.is_starting
        if origin.in_setup and is_coming:
            if ray_api.latest_checkpoint(self.trial):
                return  # `setup()` repeats itself before a restore
            if not self.begun_in_setup:
                self._begin(None)
                self.begun_in_setup = True
            self._write(origin._replace(attempt=self.journal.attempt), messages)
        elif origin.in_setup:
            # With `reuse_actors`, Tune may set up an actor and then run the trial on another.
            if origin.attempt == self.actor and not self._resumed:
                self._write(origin, messages)
        elif is_coming and isinstance(origin.attempt, str) and origin.attempt != self.actor:
            self._waiting.append((origin, messages))
        else:
            self._write(origin, messages)

    def rewind(self) -> str | None:
        """Have the next attempt resume a checkpoint from before the alert, or say why it cannot."""
        if self._train_has_saved:
            return (
                "It fails, and is not retried, because its Train run would resume a checkpoint "
                "from after the first bad point. Give the rule to MultiStepTrainCallback instead."
            )
        inherited, since = self._inherited
        kept = {saved.name: saved for saved in ray_controller.own_checkpoints(self.trial)}
        good = [kept[name] for name in self._run.good_checkpoints(list(kept), since)]
        if not good and inherited and ray_controller.is_stored(inherited):
            mark = self._outputs.mark_files(inherited.trial_folder).find(inherited.name)
            good = [inherited] * (mark is None or self.watch.is_good(mark))
        if good:
            ray_controller.rewind_trial(self.trial, good)
        return NO_GOOD_CHECKPOINT if not good and ray_api.latest_checkpoint(self.trial) else None

    def finish(self, *, failed: bool) -> None:
        if self._options.hparams != "none":
            self._write_row(hparams.END, hparams.end(failed=failed))
        self._run.finish("failed" if failed else "finished")

    def note_pause(self) -> None:
        """No hook tells of a pause. A trial that waits to be retried counts as paused too."""
        if self.trial.status in (self.trial.PAUSED, self.trial.PENDING):
            self._run.set_status("paused")

    def interrupt(self) -> None:
        self._run.finish("interrupted")

    def release(self) -> None:
        self._run.release()
        self._results.forget()

    def _begin(self, saved: ray_api.Saved | None) -> Mark | None:
        note: dict[str, Any] = {"trial": self.trial.trial_id, "from": None}
        mark, own = None, saved is not None and saved.trial_folder == self._folder
        if saved:
            donor = None if own else self._outputs.mark_files(saved.trial_folder)
            mark = self._run.find_mark(saved.name, donor)
            note |= {"from": saved.trial_folder, "mark": mark.at or None}
        self.watch.begin([_WORKER])
        self.journal.start(_STREAMS, mark, own=own, note=note)
        self._train_has_saved = False
        if saved and not own:
            self._inherited = saved, self.journal.attempt
        return mark

    def _write(self, origin: Origin, messages: list[Message]) -> None:
        attempt = (
            self.journal.attempt if self.actor and origin.attempt == self.actor else origin.attempt
        )
        # A trial's own HParams row is ours, whatever its framework would put there.
        for update in self.journal.write(without_row(messages), _WORKER, origin.sender, attempt):
            if not update.sub_run:
                self._results.logged.update(update.new)
        for message in messages:
            if isinstance(message, Reservation):
                self.reservation = message.group
            elif isinstance(message, StoreNow):
                self._train_has_saved = self.watch.has_bad_points()
                self._outputs.sync()

    def _write_row(self, tag: str, summary: bytes) -> None:
        self.journal.emit([Update.of_item("", tag, ROW, Item(0, time.time(), summary))])

    def _note_exploit(self, donor: dict[str, Any]) -> None:
        checkpoint, step = self._noted
        if self.trial.checkpoint is checkpoint:  # a failure has brought the trial back to it
            return
        step = max(donor.get("training_iteration", 0), step + 1)  # or it hides the earlier notes
        self._noted = self.trial.checkpoint, step
        tag = join(self._options.result_prefix, "pbt_exploit")
        item = Item(step, time.time(), summaries.text(tag, self._config.exploit_note(donor)))
        self.journal.emit([Update.of_item("", tag, "text", item)])
