"""The driver's side of one trial: its attempts, results and checkpoints."""

import hashlib
import time
from typing import Any

from .. import _limits, _ray_compat
from .._backends.tracker import RunInfo
from .._batch import IN_SETUP, MARK, RELAYED, ROW, Column, Origin, Resume, join
from .._delivery.receiver import Write
from .._events import hparams, summaries
from .._journal.marks import Mark
from .._runs.outputs import Outputs
from .._runs.run import Checkpoint
from .._trouble import Trouble
from . import configs
from .options import Options
from .postponed import Postponed
from .results import Results


class TrialRun:
    def __init__(
        self, trial: Any, outputs: Outputs, options: Options, postponed: Postponed, trouble: Trouble
    ) -> None:
        self.trial = trial
        self.attempts = 0
        self.started_in = -1  # the turn of Tune's loop
        self._outputs = outputs
        self._options = options
        self._postponed = postponed
        self._trouble = trouble
        paths = _ray_compat.paths_of_trial(trial)
        experiment, self._folder = paths.experiment_name, paths.trial_folder
        digest = hashlib.sha256(repr((experiment, trial.trial_id)).encode()).hexdigest()
        info = RunInfo(digest[:24], str(trial), experiment, trial.trial_id)
        self._run = outputs.open(info, self._folder, through=postponed.in_front_of)
        self._config = configs.Config(trial, options.hparams, trouble)
        self._results = Results(options.result_prefix, options.result_step_key, trouble)
        self._noted: tuple[Any, int] = (None, -1)  # the last PBT exploit's checkpoint and step
        # A checkpoint's mark is taken when Tune tells of it. If the worker had points on their way
        # then, it says when they have all come, which may be earlier or later.
        self._checkpoint = ""
        self._from_worker: tuple[int, Mark] | None = None
        self._from_tune: dict[int, tuple[str, Mark]] = {}  # by iteration

    def start(self) -> Resume | None:
        self.attempts += 1
        self._checkpoint, self._from_worker, self._from_tune = "", None, {}
        note: dict[str, Any] = {"trial": self.trial.trial_id, "from": None}
        checkpoint = None
        if saved := _ray_compat.latest_checkpoint(self.trial):
            note["from"], name, _ = saved
            checkpoint = Checkpoint(self._outputs.shelf(note["from"]), name)
        resume = self._run.start(checkpoint, note)
        self._config.read()
        self._run.configure(self._config.values)
        if self._options.trackers:
            hparams.warn_hidden(self._config.hidden)
        if saved or self.attempts > 1 or self.trial.last_result.get("training_iteration"):
            self._run.show_restart(saved.metrics.get("training_iteration", 0) if saved else 0)
        if self.attempts == 1 and self._options.hparams != "none":
            self._write_row(hparams.START, hparams.start(self._config.row()))
        if saved and saved.trial_folder != self._folder:
            self._note_exploit(saved.metrics)
        return resume

    def add_result(self, result: dict[str, Any]) -> None:
        columns = self._results.columns(result, self._config.changing)
        self._run.journal.write(columns, f"results {self.attempts}", self.attempts)

    def add_checkpoint(self, name: str) -> None:
        if name == self._checkpoint:  # PBT asks a function for its last one again
            return
        self._checkpoint, iteration = name, self.trial.last_result.get("training_iteration", 0)
        if self._from_worker and self._from_worker[0] == iteration:
            mark = self._from_worker[1]
        else:
            mark = self._run.journal.mark()
            self._from_tune[iteration] = (name, mark.only("", self._results.tags))
            if len(self._from_tune) > _limits.MARKS_AWAITED:
                del self._from_tune[next(iter(self._from_tune))]
        self._run.shelf.put(name, mark)
        if (kept := _ray_compat.kept_checkpoints(self.trial)) is not None:
            # Tune has not counted this one yet, so the one before stays a little longer.
            self._run.shelf.keep_only([name, *kept])

    def has_mark(self, checkpoint: str) -> bool:
        return self._run.shelf.find(checkpoint) is not None

    def finish(self, *, failed: bool) -> None:
        self._run.finish("failed" if failed else "finished")
        if self._options.hparams != "none":
            self._write_row(hparams.END, hparams.end(failed=failed))

    def release(self) -> None:
        self._run.release()
        self._results.forget()
        self._from_worker, self._from_tune = None, {}

    def writer(self, origin: Origin, *, rode: bool) -> Write | None:
        pending = self.trial.status == self.trial.PENDING
        attempt = origin.attempt or self.attempts + pending
        if origin.attempt == IN_SETUP and not rode:
            if _ray_compat.latest_checkpoint(self.trial):
                return None  # `setup()` repeating itself before a restore
            if not pending:
                # With `reuse_actors`, Tune may set up an actor and then run the trial on another.
                # What the spare one logs must supersede nothing.
                attempt = IN_SETUP
        return lambda columns: self._write(columns, origin.sender, attempt)

    def _write(self, columns: list[Column], sender: str, attempt: int) -> None:
        # A trial's own HParams row is ours, whatever its framework would put there.
        columns = [column for column in columns if column[0] or column[1] not in hparams.ROW_TAGS]
        self._results.logged.update(column[1] for column in columns if not column[0])
        self._run.journal.write(columns, sender, attempt)
        for _, _, kind, data in columns:
            if kind == RELAYED:
                self._run.journal.relay(data, attempt)
            elif kind == MARK and data is None:  # a Train run inside has a checkpoint
                self._postponed.catch_up()
                self._outputs.sync()
            elif kind == MARK and attempt == self.attempts:
                self._mark(data)

    def _mark(self, iteration: int) -> None:
        mark = self._run.journal.mark()
        if awaited := self._from_tune.pop(iteration, None):
            name, results = awaited  # later ones may have overtaken the worker's word
            logged = mark.select(
                lambda sub_run, key: bool(sub_run) or key not in self._results.tags
            )
            self._run.shelf.put(name, logged.updated(results))
        else:
            self._from_worker = (iteration, mark)

    def _write_row(self, tag: str, summary: bytes) -> None:
        self._run.journal.relay([("", tag, ROW, [(0, time.time(), summary)], None, False)])

    def _note_exploit(self, donor: dict[str, Any]) -> None:
        checkpoint, step = self._noted
        if self.trial.checkpoint is checkpoint:  # a failure has brought the trial back to it
            return
        step = max(donor.get("training_iteration", 0), step + 1)  # or it hides the earlier notes
        self._noted = self.trial.checkpoint, step
        tag = join(self._options.result_prefix, "pbt_exploit")
        item = (step, time.time(), summaries.text(tag, self._config.exploit_note(donor)))
        self._run.journal.relay([("", tag, "text", [item], None, False)])
