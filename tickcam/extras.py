"""The one error for a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

from tickcam.errors import TickcamError


def missing_extra_message(extra: str, what: str, package: str | None) -> str:
    """Say that `what` needs a package, and how to install the extra that has it."""
    return f'{what} needs the package {package}. In a clone of tickcam, run: pip install ".[{extra}]"'


@contextmanager
def requires_extra(extra: str, what: str, error: type[TickcamError] = TickcamError) -> Iterator[None]:
    """Wrap the imports that `what` needs of an extra, and raise `error` if one is not installed."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise error(missing_extra_message(extra, what, missing.name)) from None
