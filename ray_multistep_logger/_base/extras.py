"""The error for an optional package that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, who: str = "") -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{who or f'ray_multistep_logger.integrations.{extra}'} lacks a package ({error}). "
            f'Install the `{extra}` extra: in a clone, pip install ".[{extra}]"'
        ) from error
