"""Every error that a user can cause, and the one warning class."""

import difflib
from collections.abc import Iterable


class TickcamError(Exception):
    """The base of every error that a user can cause. Its text names the cause and the fix."""


class InputError(TickcamError, ValueError):
    """An argument, a rig or a model that cannot work. As a ValueError, msgspec adds its place in a file."""


class SceneError(TickcamError):
    """A splat file or an asset that is missing, damaged or past a limit."""


class SimulationError(TickcamError):
    """The physics state cannot be rendered."""


class WorkerError(TickcamError):
    """A render worker failed, hung, was refused or could not be reached."""


class BackendError(TickcamError):
    """A back end cannot work on this machine. The text says what is missing."""


class GpuMemoryError(BackendError):
    """The GPU has no room for a scene or a frame."""


class ProtocolError(TickcamError):
    """A peer sent bytes that break the protocol."""


class TickcamWarning(UserWarning):
    """The run goes on, but its data may not be what the user expects."""


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a sentence that lists the valid names, or the nearest ones where there are many."""
    names = [each for each in known if each]
    if not names:
        return "There are none to choose from."
    if len(names) <= 8:
        return f"Choose from {', '.join(map(repr, names))}."
    nearest = difflib.get_close_matches(str(name), names, n=5, cutoff=0)
    return f"The nearest names are {', '.join(map(repr, nearest))}."


def printable(text: object) -> str:
    """Escape control characters, which a terminal would interpret."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
