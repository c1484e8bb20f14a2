"""An RLlib callback."""

from functools import partial
from typing import Any

from .._base.extras import needs_extra
from .._base.messages import Resume
from .._delivery.mailbox import Address
from .._delivery.sender import Sender
from .._recording import router
from .._recording.calls import flush, log_dict
from .._recording.recorder import NOT_RESUMED

with needs_extra("rllib"):
    from ray.rllib.callbacks.callbacks import RLlibCallback

__all__ = ["MultiStepRLlibCallback"]

_TOTAL = "num_env_steps_sampled_lifetime"
_sender: Sender | None = None  # in a remote EnvRunner or Learner


class MultiStepRLlibCallback(RLlibCallback):
    """Pass to `config.callbacks(...)`, in a Tune run that has `MultiStepLoggerCallback`.

    `log` then works in remote EnvRunners and Learners, each in a sub-run of its own:
    `env_runner_1`, `evaluation_runner_1`, `learner_0` and so on. Every episode also gives a point
    of `episode/return` and `episode/length`, on the axis of environment steps. Needs RLlib's new
    API stack.
    """

    # Class attributes: a user's subclass need not call our constructor.
    _address: Address | None = None
    _last_step = 0

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        if not algorithm.config.enable_env_runner_and_connector_v2:
            raise ValueError(
                "MultiStepRLlibCallback needs RLlib's new API stack, which this config turns off. "
                "Leave the callback out: MultiStepLoggerCallback alone still plots the results."
            )
        self._connect(algorithm)

    def on_checkpoint_loaded(self, *, algorithm: Any, **kwargs: Any) -> None:
        self._connect(algorithm)

    def on_env_runners_recreated(self, *, algorithm: Any, **kwargs: Any) -> None:
        self._connect(algorithm)

    def on_train_result(self, *, algorithm: Any, **kwargs: Any) -> None:
        if router.scope().recorder.address() != self._address:  # it is final only after `setup()`
            self._connect(algorithm)
        elif _has_remote_learners(algorithm):  # they have no hook of their own
            algorithm.learner_group.foreach_learner(lambda learner: flush())

    def on_sample_end(self, *, env_runner: Any = None, **kwargs: Any) -> None:
        if env_runner is not None and env_runner.worker_index:  # RLlib may stop it at any time
            flush()

    def on_episode_end(
        self, *, episode: Any, env_runner: Any, prev_episode_chunks: Any = None, **kwargs: Any
    ) -> None:
        chunks = [*(prev_episode_chunks or ()), episode]
        # RLlib tells each runner the algorithm's total once an iteration, also after a restore.
        # Counting on from there by this episode's steps keeps two episodes from sharing a step.
        is_metric = not hasattr(env_runner, _TOTAL)  # before Ray 2.53
        total = env_runner.metrics.peek(_TOTAL) if is_metric else getattr(env_runner, _TOTAL)
        self._last_step = max(self._last_step, int(total or 0)) + max(1, len(episode))
        values = {
            "return": sum(chunk.get_return() for chunk in chunks),
            # Not the chunks' lengths: a local Learner pads the earlier ones with a step.
            "length": episode.env_t if hasattr(episode, "env_t") else episode.t,
        }
        prefix = "evaluation/episode" if env_runner.config.in_evaluation else "episode"
        log_dict({prefix: values}, self._last_step)

    def _connect(self, algorithm: Any) -> None:
        recorder = router.scope().recorder
        self._address = recorder.address()
        if self._address is None:
            return
        groups = {
            "env_runner": algorithm.env_runner_group,
            "evaluation_runner": algorithm.eval_env_runner_group,
        }
        for name, group in groups.items():
            if group is not None:
                join = partial(_join_runner, self._address, recorder.resumed, name)
                group.foreach_env_runner(join, local_env_runner=False)
        if _has_remote_learners(algorithm):
            algorithm.learner_group.foreach_learner(
                partial(_join_learner, self._address, recorder.resumed)
            )


def _has_remote_learners(algorithm: Any) -> bool:
    return algorithm.learner_group is not None and bool(algorithm.learner_group.is_remote)


def _join_runner(address: Address, resume: Resume, name: str, runner: Any) -> None:
    _join(address, resume, f"{name}_{runner.worker_index}")


def _join_learner(address: Address, resume: Resume, learner: Any) -> None:
    import torch.distributed as distributed

    _join(
        address, resume, f"learner_{distributed.get_rank() if distributed.is_initialized() else 0}"
    )


def _join(address: Address, resume: Resume, sub_run: str) -> None:
    global _sender
    if _sender is None:
        _sender = Sender(address, sub_run=sub_run)
        router.set_run(_sender.recorder)
    else:
        _sender.redirect(address)
        _sender.recorder.flush()
    if resume != NOT_RESUMED and _sender.recorder.resumed == NOT_RESUMED:
        _sender.recorder.resume(resume.inside(sub_run))
