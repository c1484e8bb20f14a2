"""All features at once: TensorBoard must show the history of the surviving model.

The real recorder, sender, receiver and journal run with no cluster, and `history.py` says what has
to come out. Set ORACLE_MINUTES to go on with new seeds for that long.
"""

import contextlib
import copy
import itertools
import os
import pickle
import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from ray import tune

import readers
from helpers import wait_for
from history import ITEMS, WINDOW, History, Point, expected, tolerated
from in_memory import Network, Train, Tune, in_a_task, in_an_actor
from ray_multistep_logger import (
    aggregate,
    flush,
    log,
    log_image,
    log_series,
    log_text,
    log_to,
    mark_checkpoint,
    read_scalars,
    set_step,
    sub_run,
)
from ray_multistep_logger._base import limits as _limits
from ray_multistep_logger._files.location import Location
from ray_multistep_logger._hosts import sub_runs as _sub_runs
from ray_multistep_logger._hosts.plain.workers import Member
from ray_multistep_logger._recording import router
from ray_multistep_logger.alerts import OutOfRange, Stalled

MINUTES = float(os.environ.get("ORACLE_MINUTES", 0))
KEYS = st.sampled_from(["a", "window", "text", "image"])
RULES = [OutOfRange("risky", low=0, points=2), Stalled(600)]
OFTEN = st.sampled_from([False, False, True])


def record(key, value, step):
    if key == "text":
        log_text(key, str(value), step, markdown=True)
    elif key == "image":
        log_image(key, np.zeros((1, value)), step)
    else:
        log(key, value, step)


class Oracle(RuleBasedStateMachine):
    """What trials and ranks have in common. `checks` gets what each folder has to show."""

    def __init__(self, root, checks):
        super().__init__()
        self.folder, self.checks = Path(tempfile.mkdtemp(dir=root)), checks
        self.patch, self.serials = pytest.MonkeyPatch(), itertools.count(1)
        self.network = Network(self.patch)
        self.patch.setattr(_sub_runs, "_idle", [])
        for name in ("RETRY_AFTER", "SEND_PATIENCE"):
            self.patch.setattr(_limits, name, 0.002)
        self.failures = dict.fromkeys(("read", "append", "put"), 0)
        for name in self.failures:
            self.patch.setattr(Location, name, self.failing(name, getattr(Location, name)))
        self.run, self.ranks, self.history, self.leftovers = None, 1, History(), []
        self.stale, self.mailbox_died, self.saved = [], False, {}
        self.alerts, self.expected_alerts, self.bad_in_a_row = [], [], 0
        self.rules = {"alerts": RULES, "on_alert": self.alerts.append}

    def failing(self, name, method):
        def call(*args):
            if self.failures[name] > 0:
                self.failures[name] -= 1
                raise OSError("on purpose")
            return method(*args)

        return call

    def point(self, step):
        serial = next(self.serials)
        return Point(step, serial, serial, self.ranks)

    @rule(calls=st.lists(st.tuples(st.sampled_from(["", "fold"]), KEYS, OFTEN), min_size=1))
    def logs(self, calls):
        for name, key, gives_step in calls[:6]:
            last, set_ = self.history.last_step((name, key)), self.history.set_step
            is_owned = set_ == self.history.owned_step is not None
            gives_step |= set_ is not None and (set_ <= last or (is_owned and key == "window"))
            point = self.point(last + 2 if gives_step else last + 1 if set_ is None else set_)
            self.history.add((name, key), point)
            for rank in self.each_rank():
                with sub_run(name) if name else contextlib.nullcontext():
                    record(key, point.value * (rank + 1), point.step if gives_step else None)
            if (
                is_owned
                and not gives_step
                and last == self.history.saved_steps.get((name, key), -1)
            ):
                [*self.saved.values()][-1].add((name, key), point)
                self.deliver()

    def deliver(self):
        """Send the points before a crash can lose them."""
        self.heal()
        self.flushes(polls=False)
        self.drain()

    @rule(signs=st.lists(st.sampled_from([-1, -1, 1]), min_size=1, max_size=4))
    def may_diverge(self, signs):
        """All ranks do so together."""
        for sign in signs:
            point = self.point(self.history.last_step(("", "risky")) + 1)
            self.history.add(("", "risky"), point := point._replace(value=sign * point.value))
            self.bad_in_a_row = (self.bad_in_a_row + 1) * (sign < 0)
            self.expected_alerts += [point.step] * (self.bad_in_a_row == 2)
            for rank in self.each_rank():
                log("risky", point.value * (rank + 1), point.step)
        self.deliver()

    @rule(ends=st.booleans())
    def sets_the_step(self, ends):
        self.history.set_step = None if ends else 1000 * next(self.serials)
        for _ in self.each_rank():
            set_step(self.history.set_step)

    @rule(key=st.sampled_from(["a", *ITEMS]), gaps=st.sets(st.integers(1, 6)), by_tasks=OFTEN)
    def logs_out_of_order(self, key, gaps, by_tasks):
        """Each rank has an order of its own. A step comes again from the same process or task."""
        curve = (name := "late tasks" if by_tasks else "late", key)
        points = [self.point(self.history.saved_steps.get(curve, -1) + gap) for gap in gaps]
        for point in points:
            self.history.add(curve, point)
        if by_tasks:
            self.heal()
        for rank in self.each_rank():
            for point in random.Random(next(self.serials)).sample(points, len(points)):
                with (
                    in_a_task(sub_run(name), f"{point.step}/{rank}") if by_tasks else sub_run(name)
                ):
                    record(key, point.value * (rank + 1), point.step)
            if key == "a":  # or else a task's point might pass one that waits in the buffer
                self.heal()
            flush()

    @rule(key=KEYS, count=st.integers(1, 5), from_setup=st.booleans())
    def a_task_counts(self, key, count, from_setup):
        self.heal()
        first = self.history.last_step(curve := ("tasks", key)) + 1
        points = [self.point(first + number) for number in range(count)]
        for point in points:
            self.history.add(curve, point)
        for rank in self.each_rank():
            with in_a_task(self.for_tasks(from_setup)):
                for point in points:
                    record(key, point.value * (rank + 1), None)

    @precondition(lambda self: self.stale)
    @rule(pick=st.integers(0), key=KEYS)
    def a_task_outlives_its_attempt(self, pick, key):
        with in_a_task(self.stale[pick % len(self.stale)]):
            record(key, 9999, None)
            log_series("risky", [-1, -1])

    @rule(polls=st.booleans())
    def flushes(self, polls):
        for _ in self.each_rank():
            flush()
        if polls:
            self.poll()

    @rule(stays_down=st.booleans())
    def the_mailbox_dies(self, stays_down):
        """It takes with it what finished tasks have left there, so that is collected first."""
        if _sub_runs._idle:
            self.drain()
        self.network.kill()
        self.network.down = self.mailbox_died = True
        if not stays_down:
            self.network.down = False
            self.drain()

    @rule(call=st.sampled_from(["read", "append", "put"]), times=st.integers(1, 3))
    def the_store_fails(self, call, times):
        self.failures[call] = times

    def heal(self):
        """No sender ends before it has sent again what a dead mailbox held."""
        if self.mailbox_died:
            self.network.down = self.mailbox_died = False
            self.drain()
            self.flushes(polls=False)

    def leave(self):
        self.heal()
        for _ in self.each_rank():
            self.stale += [self.for_tasks(from_setup) for from_setup in (False, True)]

    def resume(self, saved):
        resumed = copy.deepcopy(saved or History())
        self.leftovers += self.history.leftovers(resumed)
        self.history, self.bad_in_a_row, resumed.owned_step = resumed, 0, None

    def check(self, folder, rank, skipped=()):
        self.checks.append(
            check := (
                folder,
                expected(self.history, rank),
                tolerated(self.history, self.leftovers, rank),
                skipped,
            )
        )
        assert_shows(readers.python_server_runs(folder), *check[1:])
        scalars = {
            (name, key): points
            for name in readers.runs(folder)
            for key, points in readers.curves(folder / name, results=True).items()
        }
        assert_shows(scalars, {c: p for c, p in check[1].items() if c[1] not in ITEMS}, check[2])

    def teardown(self):
        try:
            if self.run:
                self.finish()
                assert sorted(alert.step for alert in self.alerts) == sorted(self.expected_alerts)
        finally:
            router.set_run(router.OUTSIDE)
            self.patch.undo()


def assert_shows(shown, wanted, may_stay, skipped=()):
    shown, wanted = (
        {c: p for c, p in one.items() if c[1] not in skipped} for one in (shown, wanted)
    )
    left = {c: [p for p in points if (c, *p) not in may_stay] for c, points in shown.items()}
    assert {curve: points for curve, points in left.items() if points} == wanted


class Model(tune.Trainable):
    def setup(self, config):
        aggregate("window", "sum", every=WINDOW)
        log("baseline", 1, 0)
        self.for_tasks = pickle.dumps(sub_run("tasks"))

    def step(self):
        return {"score": self.score}

    def save_checkpoint(self, directory):
        return {"saved": self.saved}

    def load_checkpoint(self, state):
        self.saved = state["saved"]


class TuneOracle(Oracle):
    """Two trials take turns."""

    @initialize()
    def begin(self):
        self.run = Tune(
            self.network, self.folder, 2, hparams="none", result_prefix="", **self.rules
        )
        self.paused, self.unheard, self.exploited = (History(), [], []), [], False
        self.has_exploited = set()
        self.start(self.run.trial)

    def each_rank(self):
        return [0]

    def for_tasks(self, from_setup):
        return self.run.actor.for_tasks if from_setup else pickle.dumps(sub_run("tasks"))

    def poll(self):
        self.run.poll()

    def drain(self):
        self.run.callback.get_state()

    def start(self, trial):
        self.unheard = []
        self.run.start(Model, trial)
        self.resume(self.saved.get(getattr(self.run.actor, "saved", None)))
        if not self.history.curves:
            self.history.add(("", "baseline"), Point(0, 1, next(self.serials), 1))

    @rule(fate=st.sampled_from(["arrives", "is copied", "is rebuilt", "is late"]))
    def reports(self, fate):
        """A result that is rebuilt from its values has lost what rode in it."""
        self.history.add(("", "score"), point := self.point(self.run.actor.iteration + 1))
        self.run.actor.score = point.value
        result = self.run.actor.train()
        if fate == "is copied":
            result = copy.deepcopy(result)
        only = {"score": result["score"], "training_iteration": result["training_iteration"]}
        rides = {} if fate == "is rebuilt" else {"date": result["date"]}
        self.unheard.append(pickle.dumps(only | rides))
        while fate != "is late" and self.unheard:
            self.run.hear(pickle.loads(self.unheard.pop(0)))

    @rule(fate=st.sampled_from(["arrives", "is copied", "is rebuilt"]), logs=OFTEN)
    def saves(self, fate, logs):
        self.reports(fate)
        if logs:
            self.logs([("", "a", False)])
        self.history.save()
        self.run.actor.saved = next(self.serials)
        self.saved[self.run.actor.saved] = copy.deepcopy(self.history)
        self.run.save()

    @rule(new_driver=st.booleans())
    def crashes(self, new_driver):
        self.leave()
        self.run.kill()
        if new_driver:
            self.run.restore()
        self.start(self.run.trial)

    @rule(exploits=st.booleans())
    def pauses(self, exploits):
        self.saves("arrives", logs=False)
        self.leave()
        self.run.pause()
        [other] = [trial for trial in self.run.trials if trial is not self.run.trial]
        if exploits:
            self.run.exploit(other, self.run.trial)
            self.has_exploited.add(other)
        mine = self.history, self.leftovers, self.stale
        (self.history, self.leftovers, self.stale), self.paused = self.paused, mine
        self.start(other)

    def finish(self):
        self.pauses(exploits=False)
        self.saves("arrives", logs=False)
        self.heal()
        self.run.finish()
        self.run.end()
        self.failures["read"] = 0
        for trial in sorted(self.run.trials, key=lambda trial: trial is not self.run.trial):
            lineage = read_scalars(trial.path, lineage=True)
            shown = {
                ("" if name == "." else name, key): list(
                    zip(rows["step"], rows["value"], strict=True)
                )
                for (name, key), rows in lineage.groupby(["run", "key"])
            }
            wanted = expected(self.history, 0)
            assert shown == {c: points for c, points in wanted.items() if c[1] not in ITEMS}
            if trial not in self.has_exploited:  # or else its own folder has two models' points
                self.check(Path(trial.path), 0)
            self.history, self.leftovers, _ = self.paused


class TrainOracle(Oracle):
    """Train's controller hears of a report when the ranks have logged on."""

    @initialize(ranks=st.integers(1, 3))
    def begin(self, ranks):
        self.run = Train(self.folder, reduce={"*": "sum"}, **self.rules)
        self.start(ranks)

    def each_rank(self):
        return self.run.each_rank()

    def for_tasks(self, from_setup):
        return pickle.dumps(sub_run("tasks"))

    def poll(self):
        self.run.judge()

    drain = poll

    def start(self, ranks):
        self.run.start(ranks)
        self.ranks, self.reported_to = ranks, list(self.network.mailboxes.values())
        self.resume(self.saved.get(self.run.checkpoint))
        for _ in self.each_rank():
            aggregate("window", "sum", every=WINDOW)

    @rule(saves=st.booleans(), is_late=st.booleans())
    def reports(self, saves, is_late):
        curve = ("", "ray/train/score")
        self.history.add(curve, point := self.point(max(0, self.history.last_step(curve)) + 1))
        # Ranks that cannot learn whether one has a checkpoint close their windows.
        before, self.reported_to = self.reported_to, list(self.network.mailboxes.values())
        if not before or before != self.reported_to:
            self.history.close()
            self.history.owned_step = None
        if saves:
            self.history.save()
            self.saved[f"saved/{point.serial}"] = copy.deepcopy(self.history)
        scores = [{"score": point.value * (rank + 1)} for rank in range(self.ranks)]
        self.run.report(scores, checkpoint=saves and f"saved/{point.serial}")
        if not is_late:
            self.run.hear()

    @rule(new_controller=st.booleans(), ranks=st.integers(1, 3))
    def crashes(self, new_controller, ranks):
        self.leave()
        self.run.kill()
        if new_controller:
            self.run.controller.close("interrupted")
            self.run = Train(self.folder, self.run.checkpoint, reduce={"*": "sum"}, **self.rules)
        self.start(ranks)

    def finish(self):
        self.heal()
        self.reports(saves=True, is_late=False)
        self.run.end()
        self.check(self.run.folder / "all_ranks", None)
        for rank in range(3):
            self.check(self.run.folder / f"rank_{rank}", rank)


class BlockOracle(Oracle):
    """A script with an actor is killed, and resumes from any of its marks or from none."""

    is_replayed = False  # a mark's curves had been hidden, and only scalars come back

    @initialize()
    def begin(self, resume=None):
        self.run, self.actor = contextlib.ExitStack(), None
        self.run.enter_context(log_to(self.folder, resume=resume, workers=True, **self.rules))
        self.resume(self.saved.get(resume))
        aggregate("window", "sum", every=WINDOW)

    def each_rank(self):
        return [0]

    def for_tasks(self, from_setup):
        return pickle.dumps(sub_run("tasks"))

    def poll(self):
        flush()

    drain = poll

    @rule(key=st.sampled_from(["a", *ITEMS]), count=st.integers(1, 3), is_restarted=OFTEN)
    def the_actor_counts(self, key, count, is_restarted):
        """Its call is still running, so only a roll call or its pump sends the points."""
        self.heal()
        if is_restarted and self.actor:
            mark_checkpoint("so that nothing is lost")
            self.history.save()
            self.history.owned_step = None
            self.network.kill_process(self.actor)
        if is_restarted or not self.actor:
            self.actor = Member(router.scope().recorder.address().mailbox)
        with in_an_actor(self.actor), sub_run("actor"):
            for _ in range(count):
                point = self.point(self.history.last_step(("actor", key)) + 1)
                self.history.add(("actor", key), point)
                record(key, point.value, None)

    @rule()
    def saves(self):
        self.heal()
        self.history.save()
        self.saved[name := f"saved/{next(self.serials)}"] = copy.deepcopy(self.history)
        mark_checkpoint(name)

    @rule(pick=st.none() | st.integers(0), is_killed=st.booleans())
    def runs_again(self, pick, is_killed):
        self.leave()
        if is_killed:
            recorder = router.scope().recorder
            outlet = recorder._outlet
            recorder.abandon()
            self.network.kill()
            outlet._driver.receiver = None
            outlet._run.journal.forget()  # or closing would write the open windows
            outlet.close()
        self.run.close()
        name = None if pick is None or not self.saved else [*self.saved][pick % len(self.saved)]
        self.is_replayed |= bool(name and self.saved[name].serials() - self.history.serials())
        self.begin(name)

    def heal(self):
        super().heal()
        if self.actor:
            wait_for(lambda: flush() or self.network.is_enrolled(self.actor))

    def finish(self):
        with self.run:  # a block that a failure left open would take the points of later tests
            self.logs([("", "a", False)])
            self.heal()
        self.history.close()
        kept = self.history.serials()
        self.leftovers = [one for one in self.leftovers if one[1].serial not in kept]
        self.check(self.folder, 0, ITEMS * self.is_replayed)


def assert_the_default_server_agrees(root, checks):
    def compare():
        shown = read()
        for folder, *check in checks:
            inside = {
                (str((root / run).relative_to(folder)).strip("."), key): points
                for run, curves in shown.items()
                if (root / run).is_relative_to(folder)
                for key, points in curves.items()
            }
            assert_shows(inside, *check)

    def has_loaded():
        with contextlib.suppress(AssertionError):
            return compare() is None

    with readers.rust_server(root, items=True) as read:
        with contextlib.suppress(TimeoutError):
            wait_for(has_loaded, timeout=30)
        compare()


@pytest.mark.timeout(300 + 60 * MINUTES)
@pytest.mark.parametrize("oracle", [TuneOracle, TrainOracle, BlockOracle])
def test_tensorboard_shows_the_history_of_the_surviving_model(tmp_path, oracle):
    deadline = time.monotonic() + 60 * MINUTES
    for number in itertools.count():
        root, checks = tmp_path / str(number), []
        root.mkdir()
        run_state_machine_as_test(
            seed(number)(lambda root=root, checks=checks: oracle(root, checks)),
            settings=settings(
                max_examples=25,
                stateful_step_count=30,
                suppress_health_check=[HealthCheck.too_slow],
            ),
        )
        assert_the_default_server_agrees(root, checks)
        shutil.rmtree(root)
        if time.monotonic() >= deadline:
            print(f"{number + 1} rounds")
            break
