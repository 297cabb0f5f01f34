"""Turns a missing optional package into an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tickcam.errors import TickcamError


@contextmanager
def requires_extra(extra: str, what: str) -> Iterator[None]:
    """Wrap the imports that `what` needs of an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TickcamError(
            f'{what} needs the package {error.name}. In a clone of tickcam, run: pip install ".[{extra}]"'
        ) from None
