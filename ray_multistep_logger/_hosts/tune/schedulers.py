"""What Ray's schedulers need in order to go on, when all trials wait for one that has failed."""

from typing import Any

_MODULE = "ray.tune.schedulers"
NAMES = (
    f"{_MODULE}:PopulationBasedTraining.__init__ uses _next_perturbation_sync",
    f"{_MODULE}:HyperBandScheduler.__init__ uses _trial_info",
    f"{_MODULE}:HyperBandScheduler._process_bracket",
    f"{_MODULE}:ResourceChangingScheduler.__init__ uses _base_scheduler",
)


def wake(controller: Any, paused: list[Any]) -> None:
    """Do what the failed trial's result would have led to. Otherwise this changes nothing."""
    scheduler = controller._scheduler_alg
    while hasattr(scheduler, "_base_scheduler"):
        scheduler = scheduler._base_scheduler
    if getattr(scheduler, "_synch", False):
        _skip_perturbation(scheduler, paused)
    elif hasattr(scheduler, "_process_bracket"):
        for bracket in {scheduler._trial_info[trial][0] for trial in paused}:
            if bracket.cur_iter_done():
                scheduler._process_bracket(controller, bracket)


def _skip_perturbation(pbt: Any, paused: list[Any]) -> None:
    states = [pbt._trial_state[trial] for trial in paused]
    if all(state.last_train_time >= pbt._next_perturbation_sync for state in states):
        for state in states:
            state.last_perturbation_time = state.last_train_time
        latest = max(state.last_train_time for state in states)
        pbt._next_perturbation_sync = latest + pbt._perturbation_interval
