"""All that delivery asks of Ray. Tests put one that lives in memory in `current`.

Nothing here starts a cluster, as Ray's own calls would, or imports Ray where it is not in use.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .mailbox import MultiStepMailbox


class RayTransport:
    def is_running(self) -> bool:
        return _running() is not None

    def before_shutdown(self, job: Callable[[], object]) -> Callable[[], None]:
        """Have `ray.shutdown()` do a job first, until the function that this gives is called."""
        ray = sys.modules["ray"]
        if not hasattr(original := ray.shutdown, "jobs"):

            @functools.wraps(original)
            def shutdown(*args: Any, **kwargs: Any) -> Any:
                for one in list(vars(shutdown)["jobs"]):
                    one()
                return original(*args, **kwargs)

            vars(shutdown)["jobs"], vars(ray)["shutdown"] = [], shutdown
        ray.shutdown.jobs.append(job)
        return functools.partial(ray.shutdown.jobs.remove, job)

    def node(self) -> str:
        return str(sys.modules["ray"].get_runtime_context().get_node_id())

    def run_on(self, node: str, function: Callable[..., Any], *args: Any) -> Any:
        """Give a ticket for `result`."""
        return sys.modules["ray"].remote(function).options(**_on(node)).remote(*args)

    def create(self, name: str, settings: tuple[Any, ...]) -> Any:
        """Start a mailbox on this node. Give None if there is no cluster, or the name is taken."""
        if not (ray := _running()):
            return None
        mailboxes = ray.remote(MultiStepMailbox)
        with suppress(ValueError, ray.exceptions.RayError):
            return mailboxes.options(name=name, **_on(self.node())).remote(settings)
        return None

    def find(self, name: str) -> Any:
        if ray := _running():
            with suppress(ValueError, ray.exceptions.RayError):
                return ray.get_actor(name)
        return None

    def exists(self, name: str) -> bool:
        """Unlike `find`, this is never answered from a cache."""
        return bool(ray := _running()) and name in ray.util.list_named_actors()

    def call(self, mailbox: Any, method: str, *args: Any) -> Any:
        """Give a ticket for `result`."""
        return getattr(mailbox, method).remote(*args) if _running() else None

    def result(self, ticket: Any, timeout: float) -> Any:
        """Raise `TimeoutError` if there is none yet, and `ConnectionError` if none will come."""
        if not (ray := _running()):
            raise ConnectionError("Ray was shut down")
        try:
            return ray.get(ticket, timeout=max(0, timeout))
        except ray.exceptions.GetTimeoutError:
            raise TimeoutError from None
        except (ValueError, ray.exceptions.RayError) as error:
            raise ConnectionError(type(error).__name__) from None

    def kill(self, mailbox: Any) -> None:
        if ray := _running():
            with suppress(ray.exceptions.RayError):
                ray.kill(mailbox)


def _on(node: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _running() -> Any:
    ray = sys.modules.get("ray")
    return ray if ray and ray.is_initialized() else None


current = RayTransport()
