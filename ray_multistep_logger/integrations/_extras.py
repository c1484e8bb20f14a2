"""The error for a framework that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"ray_multistep_logger.integrations.{extra} cannot import its framework ({error}). "
            f'Install the `{extra}` extra: in a clone, pip install ".[{extra}]"'
        ) from error
